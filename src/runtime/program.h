// A compiled graph.
#pragma once

#include <atomic>
#include <functional>

#include "graph/graph.h"

namespace tercel {

class Provider;

/// What one step cost in one run.
struct StepProfile {
  /// The kernel, such as "Conv 3x3 winograd".
  std::string kernel;
  std::string node;
  /// The file's nodes that it came from.
  std::vector<std::string> origins;
  std::string output;
  int64_t start_nanoseconds = 0;
  int64_t nanoseconds = 0;
  /// Counting a multiply-add as two, as the plain algorithm would do them.
  double operations = 0;
  /// Read and written, weights included.
  double bytes = 0;
};

struct RunControl {
  /// Polled between steps; the run ends with ErrorCode::Cancelled once it is true.
  const std::atomic<bool>* cancel = nullptr;
  /// If set, called about every 50 ms on the calling thread; it may throw to end the run.
  std::function<void()> heartbeat;
  /// If set, receives an entry for each step that does work.
  std::vector<StepProfile>* profile = nullptr;
};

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
  /// An entry of `outputs` that is None receives a dense value that shares memory with nothing else. One that
  /// is a tensor, of any strides, is filled instead, and must have the result's type and shape.
  void run(std::span<const Value> inputs, std::span<Value> outputs, const RunControl& control = {}) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tercel
