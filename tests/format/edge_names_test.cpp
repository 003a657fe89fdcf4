// Rewrites leave edges in states that no file has, which Python cannot reach.
#include "format/edge_names.h"

#include <gtest/gtest.h>

namespace tercel {
namespace {

TEST(EdgeNames, OutputsKeepTheirDeclaredNamesAndTheRestDiffer) {
  Graph graph;
  Edge* x = graph.add_edge("x");
  graph.set_inputs({x});
  std::vector<Edge*> made;
  for (const char* name : {"", "value_0", "x", "y", "inner"}) {
    graph.add_node("Neg", {x}, {made.emplace_back(graph.add_edge(name))});
  }
  graph.set_outputs({made[4], made[4], x});
  graph.declared_outputs = {{"y", {}}, {"twin", {}}, {"passed", {}}};

  const EdgeNames names(graph);
  EXPECT_EQ(names.outputs(), (std::vector<std::string>{"y", "twin", "passed"}));
  EXPECT_EQ(names.of(x), "x");
  EXPECT_EQ(names.of(made[4]), "y");
  EXPECT_EQ(names.of(made[1]), "value_0");
  std::unordered_set<std::string> seen = {"", "twin", "passed"};
  for (const Edge& edge : graph.edges()) EXPECT_TRUE(seen.insert(names.of(&edge)).second) << names.of(&edge);
}

}  // namespace
}  // namespace tercel
