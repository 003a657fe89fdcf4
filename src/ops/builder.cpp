#include "ops/builder.h"

#include "ops/infer.h"
#include "ops/table.h"

namespace tercel {

Node& Builder::node(std::string_view name, std::vector<Edge*> inputs, Attributes attributes, int outputs) {
  const OpDef* op = &require_operator(name);
  while (!inputs.empty() && !inputs.back()) inputs.pop_back();
  std::vector<Edge*> results(outputs);
  for (Edge*& result : results) result = graph.add_edge();
  Node& added = graph.add_node(std::string(op->name), std::move(inputs), std::move(results), before_);
  added.domain = op->domain;
  added.op = op;
  added.attributes = std::move(attributes);
  if (before_) added.name = before_->name;
  infer_types(added);
  return added;
}

Edge* Builder::operator()(std::string_view name, std::vector<Edge*> inputs, Attributes attributes) {
  return node(name, std::move(inputs), std::move(attributes)).output();
}

Edge* Builder::scalar(double value, Edge* like) {
  if (like->type.dtype == DType::Undefined)
    return (*this)("CastLike", {constant(Tensor::scalar(value)), like});
  return constant(tercel::cast(Tensor::scalar(value), like->type.dtype));
}

Edge* Builder::cast(Edge* edge, DType dtype) {
  return edge->type.dtype == dtype ? edge : (*this)("Cast", {edge}, {{"to", static_cast<int64_t>(dtype)}});
}

}  // namespace tercel
