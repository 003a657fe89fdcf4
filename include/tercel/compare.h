// Running two models, precisions or providers on the same inputs.
#pragma once

#include "tercel/inputs.h"
#include "tercel/progress.h"

namespace tercel {

struct Contender {
  std::string path;
  SessionOptions options = {};
};

struct Difference {
  std::string tensor;
  /// The first model's node that makes it.
  std::string node;
  /// The L2 distance relative to the first model's norm, and the largest distance of two elements. Both are
  /// infinite if shapes or texts differ, or if only one side has a NaN or an infinity.
  double error = 0, largest = 0;
};

struct CompareReport {
  /// Whether every output is within the tolerance.
  bool agree = true;
  /// Paired by name or, where the second model lacks the name, by position.
  std::vector<Difference> outputs;
  /// Each tensor of the main graph that both models name, in the first one's order. They come from another
  /// run, in which fewer nodes can be fused.
  std::vector<Difference> tensors;
  /// The first of `tensors` that is beyond the tolerance.
  std::optional<Difference> parting;
};

TERCEL_API CompareReport compare_models(const Contender& first, const Contender& second, const Inputs& inputs,
                                        double tolerance = 1e-4, const Progress& progress = {});
TERCEL_API std::string to_json(const CompareReport& report);

}  // namespace tercel
