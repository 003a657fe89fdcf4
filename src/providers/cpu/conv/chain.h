// A chain of convolutions that run together, a band of lines at a time, so that the tensors between them stay
// in the cache.
#pragma once

#include "providers/cpu/conv/conv.h"

namespace tercel::cpu {

/// A kernel that can also compute a range of lines of a 2-D output. It must have a geometry.
class ChainStage : public ConvKernel {
 public:
  using ConvKernel::ConvKernel;

  virtual bool can_chain() const { return true; }
  /// False if it reads input lines beyond those that its output lines need, and so must be the first stage.
  virtual bool can_follow() const { return true; }

  /// Computes some output lines of one image, with their epilogue, on this thread. `image` points at input
  /// line 0, but only the lines that are needed must exist. Output line y starts at row
  /// `first_row + y * width`.
  using Lines =
      std::function<void(const float* image, Range lines, const EpilogueArgs& args, int64_t first_row)>;
  /// `input` gives the layout, and must outlive the result. It has no data if it is a band in the cache.
  virtual Lines bind_lines(const Tensor& input, const Window& window) const = 0;
};

inline constexpr size_t kMostStages = 3;

/// `epilogue` is that of the last stage. The others have only an activation.
std::shared_ptr<const Kernel> make_chain(std::vector<std::shared_ptr<const ChainStage>> stages,
                                         const Epilogue& epilogue);

}  // namespace tercel::cpu
