#include "providers/cpu/kernels/convert.h"

#include "core/cast_number.h"
#include "providers/cpu/simd/transpose.h"

namespace tercel::cpu {
namespace {

#if defined(__F16C__) || defined(__aarch64__)

using Halves = uint16_t __attribute__((vector_size(kVectorBytes / 2)));

#ifdef __aarch64__
TERCEL_INLINE Floats to_floats(Halves x) { return vcvt_f32_f16(bits_as<float16x4_t>(x)); }
TERCEL_INLINE Halves to_halves(Floats x) { return bits_as<Halves>(vcvt_f16_f32(x)); }
#else
using NativeHalves = long long __attribute__((vector_size(sizeof(Halves))));
TERCEL_INLINE Floats to_floats(Halves x) { return TERCEL_X86(cvtph_ps)(bits_as<NativeHalves>(x)); }
TERCEL_INLINE Halves to_halves(Floats x) { return bits_as<Halves>(TERCEL_X86(cvtps_ph)(x, 0)); }
#endif

bool widen_halves(const uint16_t* from, float* to, int64_t length) {
  for_vectors(length, [&](int64_t i, auto count) __attribute__((always_inline)) {
    Halves halves = {};
    std::memcpy(&halves, from + i, count * sizeof *from);
    store_some(to + i, to_floats(halves), count);
  });
  return true;
}

bool narrow_to_halves(const float* from, uint16_t* to, int64_t length) {
  for_vectors(length, [&](int64_t i, auto count) __attribute__((always_inline)) {
    const Halves halves = to_halves(load_some(from + i, count));
    std::memcpy(to + i, &halves, count * sizeof *to);
  });
  return true;
}

#endif

template <class From, class To>
bool convert_numbers(const void* from, void* to, int64_t count) {
  const auto* __restrict source = static_cast<const From*>(from);
  auto* __restrict target = static_cast<To*>(to);
  for (int64_t i = 0; i < count; ++i) target[i] = cast_number<To>(source[i]);
  return true;
}

/// A caller's bool may hold any byte.
struct Truth {
  uint8_t byte;
  explicit operator float() const { return byte != 0 ? 1.0F : 0.0F; }
};

bool convert(const void* from, DType from_type, void* to, DType to_type, int64_t count) {
  const bool widens = to_type == DType::Float32;
  const auto as = [&]<class T>(T) {
    return (widens ? convert_numbers<T, float> : convert_numbers<float, T>)(from, to, count);
  };
  switch (widens ? from_type : to_type) {
    case DType::Bool:
      return widens ? convert_numbers<Truth, float>(from, to, count)
                    : convert_numbers<float, bool>(from, to, count);
    case DType::UInt8: return as(uint8_t{});
    case DType::Int8: return as(int8_t{});
    case DType::Int16: return as(int16_t{});
    case DType::Int32: return as(int32_t{});
    case DType::Int64: return as(int64_t{});
    case DType::Float64: return as(double{});
#if defined(__F16C__) || defined(__aarch64__)
    case DType::Float16:
      return widens ? widen_halves(static_cast<const uint16_t*>(from), static_cast<float*>(to), count)
                    : narrow_to_halves(static_cast<const float*>(from), static_cast<uint16_t*>(to), count);
#endif
    default: return false;
  }
}

/// Lanes kFirst, kFirst + kStep and so on of four vectors in a row.
template <int kStep, int kFirst, class Part, int... kLane>
TERCEL_INLINE Floats every(const Part& part, std::integer_sequence<int, kLane...> /*lanes*/) {
  const Floats low = __builtin_shufflevector(part(0), part(1), (kFirst + kLane * kStep) % (2 * kLanes)...);
  const Floats high = __builtin_shufflevector(part(2), part(3), (kFirst + kLane * kStep) % (2 * kLanes)...);
  return __builtin_shufflevector(low, high, kLane + (kFirst + kLane * kStep) / (2 * kLanes) * kLanes...);
}

/// Separates kRuns interleaved runs, such as the colours of a picture, as far as they fill whole vectors.
template <int kRuns>
int64_t separate(const float* from, float* to, int64_t gap, int64_t count) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const auto part = [&](int index) { return load(from + i * kRuns + min(index, kRuns - 1) * kLanes); };
    [&]<int... kRun>(std::integer_sequence<int, kRun...>) {
      (store(to + kRun * gap + i, every<kRuns, kRun>(part, std::make_integer_sequence<int, kLanes>{})), ...);
    }(std::make_integer_sequence<int, kRuns>{});
  }
  return i;
}

void transpose_words(const void* from_bytes, int64_t from_stride, void* to_bytes, int64_t to_stride,
                     int64_t rows, int64_t columns) {
  const auto* from = static_cast<const float*>(from_bytes);
  auto* to = static_cast<float*>(to_bytes);
  if (rows == from_stride && rows <= 4) {
    const int64_t done = (rows == 2   ? separate<2>
                          : rows == 3 ? separate<3>
                                      : separate<4>)(from, to, to_stride, columns);
    from += done * from_stride;
    to += done;
    columns -= done;
  }
  for_vectors(rows, [&](int64_t i, auto height) __attribute__((always_inline)) {
    for_vectors(columns, [&](int64_t j, auto width) __attribute__((always_inline)) {
      Floats block[kLanes];
      TERCEL_UNROLL for (int k = 0; k < kLanes; ++k) block[k] =
          k < width ? load_some(from + (j + k) * from_stride + i, height) : Floats{};
      transpose(block);
      TERCEL_UNROLL for (int k = 0; k < kLanes; ++k) {
        if (k < height) store_some(to + (i + k) * to_stride + j, block[k], width);
      }
    });
  });
}

}  // namespace

template <>
const ConvertKernels& compiled<ConvertKernels, kIsa>() {
  static constexpr ConvertKernels table = {convert, kLanes > 4 ? transpose_words : nullptr};
  return table;
}

}  // namespace tercel::cpu
