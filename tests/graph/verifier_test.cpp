#include "graph/verifier.h"

#include <gtest/gtest.h>

namespace tercel {
namespace {

/// y = Neg(Add(x, w))
struct Verifier : testing::Test {
  Verifier() {
    graph.set_inputs({x});
    graph.set_outputs({y});
    verify(graph);
  }

  void expect_fault(std::string_view words) const {
    try {
      verify(graph);
      ADD_FAILURE() << "missed: " << words;
    } catch (const Error& error) {
      EXPECT_NE(std::string_view(error.what()).find(words), std::string_view::npos) << error.what();
    }
  }

  Graph graph;
  Edge* x = graph.add_edge("x");
  Edge* w = graph.add_constant(Tensor::scalar(1.0F), "w");
  Edge* sum = graph.add_edge("sum");
  Edge* y = graph.add_edge("y");
  Node& add = graph.add_node("Add", {x, w}, {sum});
  Node& neg = graph.add_node("Neg", {sum}, {y});
};

TEST_F(Verifier, FindsWrongOrder) {
  graph.move(neg, &add);
  expect_fault("before anything makes it");
}

TEST_F(Verifier, FindsStaleUsers) {
  neg.inputs[0] = x;
  expect_fault("wrong about its users");
}

TEST_F(Verifier, FindsTwoProducers) {
  graph.add_node("Abs", {x}, {sum});
  expect_fault("exists already");
}

TEST_F(Verifier, FindsForeignEdges) {
  Graph other;
  Graph::set_input(neg, 0, other.add_edge());
  expect_fault("not in its graph");
}

TEST_F(Verifier, FindsMistypedConstants) {
  w->type.dtype = DType::Int64;
  expect_fault("but has the type");
}

TEST_F(Verifier, FindsMissingCaptures) {
  add.attributes.set("body", std::make_shared<Graph>());
  add.captures = 1;
  expect_fault("lacks inputs");
}

}  // namespace
}  // namespace tercel
