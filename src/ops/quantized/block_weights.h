// Weights that are quantized in blocks along each column, as com.microsoft.MatMulNBits holds them.
#pragma once

#include "ops/op.h"

namespace tercel {

enum BlockInput : uint8_t { kBlockA, kBlockCodes, kBlockScales, kBlockZeroPoints, kBlockGroups, kBlockBias };

/// Code `index` of a row of codes of 2, 4 or 8 bits, the low bits of each byte first.
inline int packed_code(const uint8_t* row, int64_t index, int bits) {
  return row[index * bits / 8] >> (index * bits % 8) & ((1 << bits) - 1);
}

/// The attributes of a MatMulNBits, checked.
struct BlockFormat {
  explicit BlockFormat(const Attributes& attributes);

  int64_t blocks() const { return ceil_div(depth, block_size); }
  int64_t column_bytes() const { return blocks() * block_size * bits / 8; }
  /// Of the zero points of one column, if they are packed as the codes are.
  int64_t zero_point_bytes() const { return ceil_div(blocks() * bits, 8); }
  /// `zero_points` is that input, as uint8 or float32, or null.
  float zero_point(const Tensor* zero_points, int64_t column, int64_t block) const;

  int64_t depth, columns, block_size;
  int bits;
};

}  // namespace tercel
