#include "core/strided.h"

#include <cstdlib>
#include <cstring>

#include "core/parallel.h"

namespace tercel {
namespace {

constexpr int64_t kCopyGrain = 16384;

/// Moves N bytes as one element, at any alignment.
template <size_t N>
struct Bytes {
  char bytes[N];
};

/// Transposes in registers a square block of elements, 16 bytes to a side.
template <class Element, int... kLane>
void transpose_block(const void* from, int64_t from_stride, void* to, int64_t to_stride,
                     std::integer_sequence<int, kLane...> /*lanes*/) {
  constexpr int kSide = sizeof...(kLane);
  typedef Element Lanes
      __attribute__((vector_size(16)));  // NOLINT(modernize-use-using): GCC needs this form.
  Lanes rows[kSide];
  (std::memcpy(&rows[kLane], static_cast<const char*>(from) + kLane * from_stride * sizeof(Element), 16),
   ...);
  const auto zip = [](Lanes a, Lanes b, int half) {
    return half == 0 ? __builtin_shufflevector(a, b, (kLane / 2 + kLane % 2 * kSide)...)
                     : __builtin_shufflevector(a, b, (kSide / 2 + kLane / 2 + kLane % 2 * kSide)...);
  };
  _Pragma("GCC unroll 4") for (int round = 1; round < kSide; round *= 2) {
    const Lanes zipped[] = {zip(rows[kLane / 2], rows[kLane / 2 + kSide / 2], kLane % 2)...};
    ((rows[kLane] = zipped[kLane]), ...);
  }
  (std::memcpy(static_cast<char*>(to) + kLane * to_stride * sizeof(Element), &rows[kLane], 16), ...);
}

/// to[i * to_stride + j] = from[j * from_stride + i]
template <class T>
void transpose_tile(const T* from, int64_t from_stride, T* to, int64_t to_stride, int64_t rows,
                    int64_t columns) {
  int64_t i = 0;
  if constexpr (std::is_same_v<T, Bytes<4>> || std::is_same_v<T, Bytes<1>>) {
    constexpr int kSide = 16 / sizeof(T);
    for (; i + kSide <= rows; i += kSide) {
      int64_t j = 0;
      for (; j + kSide <= columns; j += kSide) {
        transpose_block<std::conditional_t<sizeof(T) == 1, uint8_t, uint32_t>>(
            from + j * from_stride + i, from_stride, to + i * to_stride + j, to_stride,
            std::make_integer_sequence<int, kSide>{});
      }
      for (; j < columns; ++j) {
        for (int64_t k = i; k < i + kSide; ++k) to[k * to_stride + j] = from[j * from_stride + k];
      }
    }
  }
  for (; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) to[i * to_stride + j] = from[j * from_stride + i];
  }
}

/// The source runs along axis `across` and the destination along the last, so tiles keep both in cache.
template <class T>
void copy_transposed(const StridedLoop& loop, int across, const T* from, T* to) {
  constexpr int64_t kTileElements = sizeof(T) == 1 ? 8192 : 2048;
  constexpr int64_t kSide = sizeof(T) == 1 ? 16 : 4;
  const int last = loop.rank() - 1;
  const int64_t rows = loop.shape()[across];
  const int64_t columns = loop.shape()[last];
  const int64_t tile_rows = std::min(rows, round_up(kTileElements / std::min(columns, 8 * kSide), kSide));
  const int64_t tile_columns = std::min(columns, round_up(kTileElements / tile_rows, kSide));
  const int64_t row_tiles = ceil_div(rows, tile_rows);
  const int64_t column_tiles = ceil_div(columns, tile_columns);
  const int64_t tiles = loop.size() / (rows * columns) * row_tiles * column_tiles;
  parallel_for(tiles, ceil_div(kCopyGrain, tile_rows * tile_columns), [&](int64_t begin, int64_t end) {
    for (int64_t tile = begin; tile < end; ++tile) {
      // Neighbouring tiles lie along the shorter side, so that a thread takes a band of the longer one.
      const int64_t within = tile % (row_tiles * column_tiles);
      const int64_t i = (rows > columns ? within / column_tiles : within % row_tiles) * tile_rows;
      const int64_t j = (rows > columns ? within % column_tiles : within / row_tiles) * tile_columns;
      const T* source = from + j * loop.step(1) + i;
      T* target = to + i * loop.stride(0, across) + j;
      int64_t outer = tile / (row_tiles * column_tiles);
      for (int axis = last - 1; axis >= 0; --axis) {
        if (axis == across) continue;
        target += outer % loop.shape()[axis] * loop.stride(0, axis);
        source += outer % loop.shape()[axis] * loop.stride(1, axis);
        outer /= loop.shape()[axis];
      }
      transpose_tile(source, loop.step(1), target, loop.stride(0, across), std::min(tile_rows, rows - i),
                     std::min(tile_columns, columns - j));
    }
  });
}

/// Alternates two runs of the source, as a shuffle of channels does.
template <class T>
void copy_interleaved(const StridedLoop& loop, const T* from, T* to) {
  Shape strides[2];
  for (int axis = 0; axis + 1 < loop.rank(); ++axis) {
    for (const int operand : {0, 1}) strides[operand].push_back(loop.stride(operand, axis));
  }
  StridedLoop({loop.shape().begin(), loop.shape().end() - 1}, strides)
      .for_rows([=, gap = loop.step(1)](const int64_t* offsets, int64_t count) {
        T* __restrict target = to + offsets[0];
        const T* __restrict first = from + offsets[1];
        const T* __restrict second = first + gap;
        for (int64_t i = 0; i < count; ++i) {
          target[2 * i] = first[i];
          target[2 * i + 1] = second[i];
        }
      });
}

template <class T>
void copy_as(const StridedLoop& loop, const void* from_bytes, void* to_bytes) {
  const T* from = static_cast<const T*>(from_bytes);
  T* to = static_cast<T*>(to_bytes);
  const int64_t to_step = loop.step(0);
  const int64_t from_step = loop.step(1);
  if (const int row = loop.rank() - 2; row >= 0 && to_step == 1 && loop.shape().back() == 2 &&
                                       loop.stride(0, row) == 2 && loop.stride(1, row) == 1) {
    return copy_interleaved(loop, from, to);
  }
  if (to_step == 1 && from_step > 1) {
    for (int axis = loop.rank() - 2; axis >= 0; --axis) {
      if (loop.stride(1, axis) == 1) return copy_transposed(loop, axis, from, to);
    }
  }
  loop.for_rows([=](const int64_t* offsets, int64_t count) {
    T* target = to + offsets[0];
    const T* source = from + offsets[1];
    if (to_step == 1 && from_step == 1) {
      std::copy_n(source, count, target);
    } else if (to_step == 1 && from_step == 0) {
      std::fill_n(target, count, T(*source));
    } else {
      for (int64_t i = 0; i < count; ++i) target[i * to_step] = source[i * from_step];
    }
  });
}

}  // namespace

StridedLoop::StridedLoop(const Shape& shape, std::span<const Shape> operand_strides)
    : operands_(static_cast<int>(operand_strides.size())), size_(element_count(shape)) {
  TERCEL_CHECK(shape.size() <= kMaxRank, ErrorCode::Unsupported, "a rank above {} is not supported",
               kMaxRank);
  int axes[kMaxRank];
  int count = 0;
  for (int axis = 0; axis < static_cast<int>(shape.size()); ++axis) {
    if (shape[axis] == 1) continue;
    int place = count++;
    for (; place > 0 && std::abs(operand_strides[0][axes[place - 1]]) < std::abs(operand_strides[0][axis]);
         --place) {
      axes[place] = axes[place - 1];
    }
    axes[place] = axis;
  }
  shape_.reserve(count + 1);
  strides_.assign(static_cast<size_t>(std::max(count, 1)) * kMaxOperands, 1);
  for (const int axis : std::span(axes, count)) {
    bool merges = !shape_.empty();
    for (int i = 0; merges && i < operands_; ++i) merges = step(i) == operand_strides[i][axis] * shape[axis];
    if (!merges) shape_.push_back(1);
    shape_.back() *= shape[axis];
    for (int i = 0; i < operands_; ++i) strides_[(rank() - 1) * kMaxOperands + i] = operand_strides[i][axis];
  }
  if (shape_.empty()) shape_.push_back(1);
}

void StridedLoop::for_rows(int64_t begin, int64_t end, Row row) const {
  if (begin >= end) return;
  const int last = rank() - 1;
  int64_t index[kMaxRank];
  int64_t offsets[kMaxOperands] = {};
  const auto move = [&](int axis, int64_t distance) {
    index[axis] += distance;
    for (int i = 0; i < operands_; ++i) offsets[i] += distance * stride(i, axis);
  };
  int64_t rest = begin;
  for (int axis = last; axis >= 0; --axis) {
    index[axis] = 0;
    if (rest == 0) continue;
    move(axis, rest % shape_[axis]);
    rest /= shape_[axis];
  }
  while (true) {
    const int64_t count = std::min(shape_[last] - index[last], end - begin);
    row(offsets, count);
    begin += count;
    if (begin == end) return;
    if (index[last] != 0) move(last, -index[last]);
    int axis = last - 1;
    for (; index[axis] + 1 == shape_[axis]; --axis) move(axis, -index[axis]);
    move(axis, 1);
  }
}

void StridedLoop::for_rows(Row row) const {
  parallel_for(size_, kCopyGrain, [&](int64_t begin, int64_t end) { for_rows(begin, end, row); });
}

void copy(const StridedLoop& loop, DType dtype, const void* from, void* to) {
  if (loop.size() == 0) return;
  if (dtype == DType::String) return copy_as<std::string>(loop, from, to);
  switch (size_of(dtype)) {
    case 1: return copy_as<Bytes<1>>(loop, from, to);
    case 2: return copy_as<Bytes<2>>(loop, from, to);
    case 4: return copy_as<Bytes<4>>(loop, from, to);
    case 8: return copy_as<Bytes<8>>(loop, from, to);
    default: return copy_as<Bytes<16>>(loop, from, to);
  }
}

void copy(const Tensor& from, const Tensor& to) {
  TERCEL_CHECK(from.dtype() == to.dtype(), "expected {} elements, but got {}", to.dtype(), from);
  if (to.is_dense() && from.is_dense() && to.size() <= kCopyGrain && to.dtype() != DType::String &&
      from.shape() == to.shape()) {
    if (to.size() > 0) std::memcpy(to.raw(), from.raw(), to.bytes());
    return;
  }
  const Shape strides[] = {to.strides(), broadcast_strides(from, to.shape())};
  copy(StridedLoop(to.shape(), strides), to.dtype(), from.raw(), to.raw());
}

Tensor narrow(const Tensor& tensor, int axis, int64_t start, int64_t length) {
  TERCEL_CHECK(start >= 0 && length >= 0 && length <= tensor.dim(axis) - start,
               "{} elements from {} do not fit in axis {} of {}", length, start, axis, tensor);
  Shape shape = tensor.shape();
  shape[axis] = length;
  return tensor.view(std::move(shape), tensor.strides(), start * tensor.stride(axis));
}

Tensor permute(const Tensor& tensor, const Shape& order) {
  Shape shape;
  Shape strides;
  for (const int64_t axis : order) {
    shape.push_back(tensor.shape()[axis]);
    strides.push_back(tensor.strides()[axis]);
  }
  return tensor.view(std::move(shape), std::move(strides));
}

}  // namespace tercel
