// The pixels that a GridSample reads.
#pragma once

#include "ops/op.h"

namespace tercel {

struct GridSampler {
  explicit GridSampler(const Attributes& attributes);

  enum class Padding : uint8_t { Zeros, Border, Reflection };
  Padding padding;
  bool aligns_corners;
  /// Along each axis.
  int taps;
};

template <class T>
struct SampleTap {
  /// In pixels, in row-major order.
  int64_t offset;
  T weight;
};

/// Appends the pixels that the sample at `point` reads. A point lists the axes from last to first.
template <class T>
void add_taps(const GridSampler& sampler, std::span<const int64_t> sizes, const T* point,
              std::vector<SampleTap<T>>& taps);

}  // namespace tercel
