#include "ops/infer.h"

#include "graph/nesting.h"

namespace tercel {
namespace {

class EdgeInputs final : public InferContext::Inputs {
 public:
  explicit EdgeInputs(const Node& node) : node_(node) {}

  const Type& type(int index) const override { return node_.inputs[index]->type; }

  const Tensor* constant(int index) const override { return constant_of(node_.inputs[index]); }

  const Dims* elements(int index) const override {
    const Edge& edge = *node_.inputs[index];
    return edge.elements ? &*edge.elements : nullptr;
  }

 private:
  const Node& node_;
};

void check_limits(const Type& type) {
  int depth = 0;
  for (const Type* inner = type.element.get(); inner; inner = inner->element.get()) ++depth;
  TERCEL_CHECK(depth <= kMaxNesting, ErrorCode::Unsupported, "types nest deeper than the limit of {}",
               kMaxNesting);
  if (!type.shape) return;
  TERCEL_CHECK(type.rank() <= kMaxRank, ErrorCode::Unsupported, "rank {} is above the limit of {}",
               type.rank(), kMaxRank);
  for (const Dim& dim : *type.shape) {
    TERCEL_CHECK(!dim.is_known() || dim.value() >= 0, "the output would be {}, with a negative size", type);
  }
}

}  // namespace

void apply_rule(InferContext& context) {
  if (!context.node.op->infer) return;
  try {
    context.node.op->infer(context);
  } catch (const InferContext::NotKnown&) {
    return;
  }
  for (const Type& type : context.outputs) check_limits(type);
}

void infer_types(Node& node) {
  const EdgeInputs inputs(node);
  InferContext context(node, inputs, false);
  try {
    apply_rule(context);
  } catch (const Error& error) {
    rethrow_at(node, error);
  }
  context.output_elements.resize(node.outputs.size());
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (!node.outputs[i]) continue;
    node.outputs[i]->type = std::move(context.outputs[i]);
    node.outputs[i]->elements = std::move(context.output_elements[i]);
  }
}

void infer_types(Graph& graph) {
  for (Node& node : graph.nodes()) infer_types(node);
}

}  // namespace tercel
