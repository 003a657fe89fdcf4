// Loop helpers that the neural network kernels share.
#pragma once

#include <cmath>
#include <limits>
#include <utility>

#include "core/parallel.h"
#include "ops/op.h"

namespace tercel {

/// parallel_for over items that each take about `cost` simple operations.
inline void parallel_items(int64_t count, int64_t cost, FunctionRef<void(int64_t)> item) {
  constexpr int64_t kWorthAThread = 1 << 15;
  parallel_for(count, kWorthAThread / std::max<int64_t>(cost, 1) + 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) item(i);
  });
}

/// The sum of term(0) to term(count - 1), kept in several lanes so that the compiler may vectorize it.
template <class Term>
double sum_of(int64_t count, const Term& term) {
  constexpr int kLanes = 8;
  double lanes[kLanes] = {};
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    for (int lane = 0; lane < kLanes; ++lane) lanes[lane] += term(i + lane);
  }
  double sum = 0;
  for (; i < count; ++i) sum += term(i);
  for (const double lane : lanes) sum += lane;
  return sum;
}

/// The largest of `count` values that lie `stride` apart, passing over NaN; minus infinity if there is none.
template <class T>
T largest_of(const T* values, int64_t count, int64_t stride = 1) {
  constexpr int kLanes = 8;
  T lanes[kLanes];
  std::fill_n(lanes, kLanes, -std::numeric_limits<T>::infinity());
  int64_t i = 0;
  for (; stride == 1 && i + kLanes <= count; i += kLanes) {
    for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = std::max(lanes[lane], values[i + lane]);
  }
  for (; i < count; ++i) lanes[0] = std::max(lanes[0], values[i * stride]);
  return *std::max_element(lanes, lanes + kLanes);
}

/// Calls line(offset, length, stride) for each line of a dense tensor along the axes [begin, end).
inline void for_lines(const Shape& shape, int begin, int end,
                      FunctionRef<void(int64_t, int64_t, int64_t)> line) {
  const int64_t length = element_count(shape, begin, end);
  const int64_t stride = element_count(shape, end, static_cast<int>(shape.size()));
  parallel_items(element_count(shape, 0, begin) * stride, 4 * length,
                 [&](int64_t i) { line(i / stride * length * stride + i % stride, length, stride); });
}

/// The number of elements in one channel of one item of an [N, C, spatial...] tensor.
inline int64_t plane_size(const Tensor& tensor) {
  return element_count(tensor.shape(), std::min(2, tensor.rank()), tensor.rank());
}

/// An OpDef::run that picks the kernel by the type of output 0, which Widen::Floats leaves at one of two.
template <void (*kOnFloats)(RunContext&), void (*kOnDoubles)(RunContext&)>
void by_float_type(RunContext& context) {
  (context.output().dtype() == DType::Float64 ? kOnDoubles : kOnFloats)(context);
}

/// Fails unless those of these inputs that are present hold floats.
inline void require_floats(const InferContext& context, std::initializer_list<int> indices) {
  for (const int index : indices) {
    TERCEL_CHECK(
        !context.has(index) || context.dtype(index) == DType::Undefined || is_float(context.dtype(index)),
        "expected floating-point elements, but {}", context.describe(index));
  }
}

/// Fails unless the input, if present, has this shape.
inline void require_shape(const InferContext& context, int index, const Dims& wanted) {
  if (!context.has(index)) return;
  const Dims shape = context.shape(index, static_cast<int>(wanted.size()));
  for (size_t i = 0; i < wanted.size(); ++i) {
    TERCEL_CHECK(!differ(shape[i], wanted[i]), "expected the shape {}, but {}", wanted,
                 context.describe(index));
  }
}

/// The shape of input 0, which must start with a batch and a channel axis.
inline const Dims& channels_first_shape(const InferContext& context) {
  TERCEL_CHECK(context.rank(0) >= 2, "expected a batch and a channel axis, but {}", context.describe(0));
  return context.shape(0);
}

}  // namespace tercel
