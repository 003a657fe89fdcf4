// The two steps that a decoder takes before attention.
//
// tercel.RotaryEmbedding(X, cos, sin, positions) has the inputs and attributes of ONNX's RotaryEmbedding.
//
// tercel.AppendCache(new, past, positions, length) gives `past`, [B, H, P, D], extended with zeros to
// `length` rows if it has fewer, with the rows of `new`, [B, H, S, D], written over it at `positions`. Either
// `past` or `length` may be left out. So a kernel whose output is the memory of `past` need only write the
// new rows.
//
// On both, the attribute `positions` says what that input holds.
#pragma once

#include "ops/op.h"

namespace tercel {

enum class Positions : uint8_t {
  /// One for each token, [B, S] or [1, S]. For RotaryEmbedding a vector of one element is taken as Starts.
  Tokens,
  /// That of the first token; one in all, or one for each batch entry.
  Starts,
  /// As Starts, but that after the last token. If it is less than S, the tokens start at 0.
  Ends,
};

Positions positions_of(const Attributes& attributes);
Attribute positions_attribute(Positions positions);

/// Which elements of X turn together, and by which row of the tables.
struct RotaryLayout {
  RotaryLayout(const Attributes& attributes, const Shape& x, const Shape& table);

  struct Strides {
    int64_t batch, head, token;
    int64_t at(int64_t b, int64_t h, int64_t t) const { return b * batch + h * head + t * token; }
  };
  /// Of the input or the output, whose last axis has no gaps.
  Strides strides_of(const Tensor& tensor) const;
  /// The row of the tables for one token; fails if there is none. `given` is the optional input, or null.
  int64_t table_row(const Tensor* given, int64_t batch, int64_t token) const;

  int64_t heads, tokens, head_size;
  /// The first 2 * pairs elements of each head turn.
  int64_t pairs;
  /// Whether pair i is elements 2i and 2i + 1, rather than i and i + pairs.
  bool interleaved;
  Positions positions;
  /// The size of the tables' axis 0.
  int64_t table_rows;
};

enum CacheInput : uint8_t { kCacheNew, kCachePast, kCachePositions, kCacheLength };

/// Where the `rows` new rows of one batch entry go; fails unless they fit in `capacity`.
int64_t cache_start(Positions positions, const Tensor& given, int64_t batch, int64_t rows, int64_t capacity);

}  // namespace tercel
