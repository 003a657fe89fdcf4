// A compiled graph.
#pragma once

#include "graph/graph.h"
#include "tercel/run_options.h"

namespace tercel {

class Provider;

using RunControl = RunOptions;

struct ProgramOptions {
  /// In order of preference. A node that none of them takes runs on the reference path.
  std::vector<std::shared_ptr<const Provider>> providers;
  /// Leaves weights that need no packing in the mapped file, which must then not change.
  bool keep_weights_mapped = false;
};

/// Immutable once built; any number of threads may run it at once. It uses the threads of the caller's
/// ThreadScope.
class Program {
 public:
  /// `graph` comes from import_graph().
  Program(Graph graph, const ProgramOptions& options);
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program();

  /// `inputs` match the graph's, are of their declared types, and may be borrowed and strided.
  ///
  /// An entry of `outputs` that is None receives a dense tensor that shares memory with nothing else, or a
  /// sequence or map, which may share. One that is a tensor, of any strides, is filled instead, and must have
  /// the result's type and shape.
  void run(std::span<const Value> inputs, std::span<Value> outputs, const RunControl& control = {}) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tercel
