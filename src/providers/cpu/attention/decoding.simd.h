// A decoder's work on one token: rotary positions, and attention for a few queries over a long cache.
#pragma once

#include <cstddef>

#include "providers/cpu/gemm/epilogue.simd.h"

namespace tercel::cpu {

/// Keys are summed in spans of at most this many, whatever the number of threads.
inline constexpr int64_t kSpanKeys = 256;

/// A span is processed in blocks of at most this many keys, which is a whole number of vectors.
inline constexpr int64_t kBlockKeys = 16;

/// Keys or values as a cache stores them: see tercel.CacheAttention.
struct CacheRows {
  enum class Element : uint8_t { Float32, Float16, Int8, Int4 };

  /// The pitch is in bytes.
  Pitched<const std::byte> bytes;
  Element element;
  /// The number of values in a row.
  int64_t length;
};

/// One query's part in a span of keys.
struct SpanQuery {
  const float* query;
  /// An optional bias, with an entry for each key of the span.
  const float* bias;
  /// The keys of the span that it sees.
  int64_t begin, end;
  /// The results: the greatest score, and the sums of e^(score - most), alone and times each key's value.
  float most, total;
  float* sums;
  /// How many spans, from this one on, the results stand for.
  int64_t merged = 1;
};

/// Neighbouring spans, with at most kSpanKeys keys in all. Reading them together keeps the prefetches
/// flowing.
struct KeySpans {
  CacheRows keys, values;
  /// The total number of keys, and the number in each span but the last, which is a multiple of kBlockKeys.
  int64_t count, length;
  /// A row for each span, whose pitch is the number of queries.
  Pitched<SpanQuery> queries;
  float scale, softcap;
  /// The queries' `sums` come out divided by this power of two.
  float headroom;
  /// Room for kSpanKeys floats for each query, and for kBlockKeys rows as floats.
  float *weights, *block;
};

struct DecodingKernels {
  /// Rotates the first `pairs` pairs of a head: see RotaryLayout.
  void (*rotate)(const float* x, const float* cosines, const float* sines, int64_t pairs, bool interleaved,
                 float* y);
  /// Converts rows that are not float32.
  void (*widen)(const CacheRows& rows, int64_t count, Pitched<float> to);
  /// Reads each key and value once for all the queries.
  void (*attend_spans)(const KeySpans& spans);
  /// Merges the results of `other` into `into`.
  void (*merge)(SpanQuery& into, const SpanQuery& other, int64_t width);
};

}  // namespace tercel::cpu
