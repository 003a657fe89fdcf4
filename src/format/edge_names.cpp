#include "format/edge_names.h"

namespace tercel {

EdgeNames::EdgeNames(const Graph& graph, const Node* owner, const EdgeNames* outer)
    : outer_(outer), inputs_(graph.inputs()), next_number_(outer ? outer->next_number_ : 0) {
  if (owner) {
    inputs_ = inputs_.first(inputs_.size() - owner->captures);
    for (int i = 0; i < owner->captures; ++i) {
      names_[graph.inputs()[inputs_.size() + i]] = outer->of(owner->inputs[owner->input_count() + i]);
    }
  }
  for (const Edge* input : inputs_) names_[input] = claim(input->name);

  for (size_t i = 0; i < graph.outputs().size(); ++i) {
    const Edge* edge = graph.outputs()[i];
    const std::string& declared =
        i < graph.declared_outputs.size() ? graph.declared_outputs[i].name : edge->name;
    const auto named = names_.find(edge);
    // A subgraph may not give an outer value as its output directly.
    const bool has_it = named != names_.end() && named->second == declared && taken_.contains(declared);
    outputs_.push_back(has_it ? declared : claim(declared));
    names_.emplace(edge, outputs_.back());
  }

  // The edges that can keep their names go first, so that no new name displaces one.
  for (const bool renaming : {false, true}) {
    for (const Edge& edge : graph.edges()) {
      if (names_.contains(&edge) || (!edge.producer && !edge.constant)) continue;
      if (renaming || !is_taken(edge.name)) names_[&edge] = claim(edge.name);
    }
  }
}

bool EdgeNames::is_taken(const std::string& name) const {
  return name.empty() || taken_.contains(name) || (outer_ && outer_->is_taken(name));
}

std::string EdgeNames::claim(const std::string& wanted) {
  std::string name = wanted;
  while (is_taken(name)) name = format("{}_{}", wanted.empty() ? "value" : wanted, next_number_++);
  taken_.insert(name);
  return name;
}

}  // namespace tercel
