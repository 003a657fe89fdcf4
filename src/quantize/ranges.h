// Choosing the range of an activation.
#pragma once

#include "core/check.h"

namespace tercel {

/// Always includes zero.
struct Range {
  float low = 0, high = 0;
};

/// What calibration has found of a tensor.
struct Statistics {
  Range range;
  /// The mean and the largest value at each index of the last axis; empty unless that axis has one size
  /// throughout.
  std::vector<float> channel_means, channel_peaks;
};

/// The values that a tensor takes over the samples. The bins are the leading bits of a float, so they need no
/// range to be known first.
class Histogram {
 public:
  /// Fails on NaN and the infinities.
  void add(const Tensor& values);
  Statistics statistics(bool symmetric) const;

 private:
  static constexpr int kDroppedBits = 19;

  void add_channels(const Tensor& values);
  /// The range for 8 bits with the least squared error: clipping rare extremes gives the rest finer steps.
  Range best_range(bool symmetric) const;

  Range extremes_;
  int samples_ = 0;
  std::vector<float> channel_means_, channel_peaks_;
  std::vector<float> counts_ = std::vector<float>(size_t{1} << (32 - kDroppedBits));
};

}  // namespace tercel
