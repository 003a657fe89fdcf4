// GEMMs with block-quantized weights, which stay quantized in memory. Each group of a column has its own
// scale.
//
// A panel is two vectors of columns, stored group by group. A group holds the 32-bit words of its codes, one
// vector of each in turn, then its scales, then its zero points if there are any. The codes are unsigned, and
// the first is in a word's lowest bits. To the GEMM driver a whole group is one word, and the matrix's
// `parameters` are its BlockLayout.
#pragma once

#include "providers/cpu/gemm/format.simd.h"

namespace tercel::cpu {

inline constexpr int kBlockVectors = 2;
/// The most codes in a group. A group's size is a power of two, and at least 16.
inline constexpr int kLargestGroup = 128;

struct BlockLayout {
  /// 4 or 8.
  int bits;
  int64_t group_size;
  int64_t groups;
  /// How many vectors a group's scales and zero points take. 1 means that they are exact as bfloat16, and
  /// that those of the panel's second vector are in the high halves. With no zero points, each is half the
  /// range of the codes.
  int scale_vectors;
  int zero_vectors;
  /// If set, a table of the values that the 4-bit codes stand for. Only the `decoded` format supports it.
  const float* levels = nullptr;
  /// If set, a panel's two vectors are the same columns of two matrices. The result is the first product,
  /// activated, times the second. It needs RowForm::Int8.
  bool is_gated = false;

  int64_t group_vectors() const {
    return kBlockVectors * group_size * bits / 32 + scale_vectors + zero_vectors;
  }
};

/// What the rows become before they are multiplied. The integers have a scale for each group.
enum class RowForm : uint8_t {
  Floats,
  Int8,
  /// Three digits of int8, so the largest elements of a group keep about the precision of float32.
  Int24,
};

inline constexpr int kInt24Digits = 3;

/// In a row of integers, this comes before the codes of each digit of each group.
struct GroupHeader {
  float scale;
  /// What the integer sums start from. That centres the weights' codes if they have no zero points.
  int32_t start;
  /// Minus the sum of the group, for a zero point to multiply.
  float minus_sum;
  /// What int16 sums are multiplied by as they are widened, in both halves. `minus_sum` includes it. If a
  /// row of one digit has multiples above 1, all its groups have the same `scale`, a power of two.
  int32_t multiple;
};

struct BlockKernels {
  static constexpr bool kUsesIntegerDot = true;

  /// Indexed by the RowForm, and by whether the codes have 8 bits. They do not know a group's size, so their
  /// `row_word_bytes` only counts the digits, and is zero for floats.
  WeightFormat formats[3][2];
  /// For a layout that is gated.
  WeightFormat gated[2];
  /// It decodes each panel to floats, for the plain micro-kernel.
  WeightFormat decoded;
};

}  // namespace tercel::cpu
