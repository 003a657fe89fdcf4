#include "ops/math/slices.h"

#include "core/copy_run.h"
#include "ops/math/axes.h"
#include "ops/math/elementwise.h"

namespace tercel {

void gather_slices(const Tensor& data, const Slices& slices, const Tensor& output) {
  if (output.size() == 0) return;
  const int64_t* offsets = slices.offsets.data<int64_t>();
  const int64_t length = slices.length;
  dispatch_movable(data.dtype(), [&]<class T>(const T&) {
    const auto* from = static_cast<const T*>(data.raw());
    auto* to = static_cast<T*>(output.raw());
    parallel_for(slices.offsets.size(), ceil_div(16384, length), [=](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) copy_run(from + offsets[i], length, to + i * length);
    });
  });
}

void scatter_slices(const Tensor& updates, const Slices& slices, const Tensor& output) {
  if (updates.size() == 0) return;
  dispatch_movable(updates.dtype(), [&]<class T>(const T&) {
    const auto* from = static_cast<const T*>(updates.raw());
    auto* to = static_cast<T*>(output.raw());
    for (const int64_t offset : slices.offsets.span<int64_t>()) {
      copy_run(from, slices.length, to + offset);
      from += slices.length;
    }
  });
}

Slices slices_along(const Shape& shape, int axis, const Shape& positions) {
  const Slab slab = Slab::of(shape, axis);
  const int64_t outer = slab.inner == 0 || positions.empty() ? 0 : slab.outer;
  Slices slices = {Tensor::empty(DType::Int64, {outer, std::ssize(positions)}), slab.inner};
  int64_t* offset = slices.offsets.data<int64_t>();
  for (int64_t i = 0; i < outer; ++i) {
    for (const int64_t position : positions) *offset++ = (i * slab.length + position) * slab.inner;
  }
  return slices;
}

}  // namespace tercel
