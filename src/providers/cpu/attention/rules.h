// The lowering rules for language models: see LoweringRule.
#pragma once

#include <bit>

#include "ops/attention/core.h"
#include "providers/cpu/attention/decoding.simd.h"
#include "providers/cpu/lowering.h"

namespace tercel::cpu {

/// A weighted sum of values is divided by this until it is normalized, so that it cannot overflow.
inline float headroom_for(int64_t keys) {
  return static_cast<float>(std::bit_ceil(static_cast<uint64_t>(keys)));
}

/// tercel.RotaryEmbedding, tercel.AppendCache and tercel.SlideCache.
bool lower_decoding(const Lowering& lowering, Node& node);
bool lower_cache_attention(const Lowering& lowering, Node& node);

/// The rows from `first` on of one head of a cache, [B, H, T, D], whose last axis is contiguous.
CacheRows cache_rows(const Tensor& cache, int64_t batch, int64_t head, int64_t first);

/// Binds a tercel.Attention or CacheAttention whose output has this shape, if it has few enough queries; else
/// does nothing and returns an empty Work.
Work bind_few_queries(BindContext& context, const AttentionOptions& options, const Shape& shape);

}  // namespace tercel::cpu
