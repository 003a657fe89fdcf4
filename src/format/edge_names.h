// Turning edges into a file's names.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "graph/graph.h"

namespace tercel {

/// A name for each edge of one graph: its own, unless that is empty or taken here or in an enclosing graph.
class EdgeNames {
 public:
  /// For a subgraph, `owner` is the node that has it, and `outer` names that node's graph.
  explicit EdgeNames(const Graph& graph, const Node* owner = nullptr, const EdgeNames* outer = nullptr);

  /// Empty for null.
  const std::string& of(const Edge* edge) const { return names_.at(edge); }
  /// Without the captures.
  std::span<Edge* const> inputs() const { return inputs_; }
  /// Where one differs from the name of the output's edge, an Identity node must join them.
  const std::vector<std::string>& outputs() const { return outputs_; }

 private:
  bool is_taken(const std::string& name) const;
  std::string claim(const std::string& wanted);

  const EdgeNames* outer_;
  std::span<Edge* const> inputs_;
  std::vector<std::string> outputs_;
  std::unordered_map<const Edge*, std::string> names_ = {{nullptr, ""}};
  std::unordered_set<std::string> taken_;
  int64_t next_number_ = 0;
};

}  // namespace tercel
