#pragma once

#include "ops/op.h"

namespace tercel {

/// Adds nodes in front of one place in a graph, in their newest opset, inferring types as it goes.
class Builder {
 public:
  /// New nodes take the name of `before`, so that errors point into the user's file. Null adds at the end.
  Builder(Graph& graph, Node* before) : graph(graph), before_(before) {}

  Graph& graph;

  /// `name` is "Add", or "com.microsoft.Gelu" for another domain.
  Node& node(std::string_view name, std::vector<Edge*> inputs, Attributes attributes = {}, int outputs = 1);
  Edge* operator()(std::string_view name, std::vector<Edge*> inputs, Attributes attributes = {});

  Edge* constant(Tensor tensor) { return graph.add_constant(std::move(tensor)); }
  /// An int64 vector.
  Edge* integers(const Shape& values) { return constant(Tensor::of(values)); }
  /// An int64 scalar.
  Edge* integer(int64_t value) { return constant(Tensor::scalar(value)); }
  /// A scalar of the element type of `like`.
  Edge* scalar(double value, Edge* like);
  /// `edge` itself if it has that element type already.
  Edge* cast(Edge* edge, DType dtype);

 private:
  Node* before_;
};

}  // namespace tercel
