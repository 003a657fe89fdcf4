// Attention for a block of queries, with one query in each lane of a few vectors. Keys and values are then
// only broadcast, so they need no transposing, and the softmax needs no sums across lanes.
#pragma once

#include "providers/cpu/gemm/epilogue.simd.h"

namespace tercel::cpu {

/// With three vectors, 16 registers have room for four rows of sums, and 32 registers for eight.
inline constexpr int kQueryVectors = 3;
inline constexpr int kMostBlockQueries = kQueryVectors * 16;
/// Copied keys are followed by this many rows of zeros.
inline constexpr int kMostTileKeys = 8;
inline constexpr int kMostChunkKeys = 256;

/// The keys [begin, end) that each query of a block sees. Neither bound decreases from one query to the next.
struct BlockWindows {
  int64_t count;
  int64_t begin[kMostBlockQueries], end[kMostBlockQueries];
};

/// A bias or a mask, with a row for each query of a block. It is absent if `rows.data` is null.
struct ScoreTerm {
  Pitched<const float> rows;
  /// If not null, the score that is used wherever the term is 0. Otherwise the term is added to the scores.
  const float* fill = nullptr;
};

/// What a mask does to each key, over all the queries of a block. Heads that share a mask share this.
struct KeySurvey {
  /// The mask's largest value for the key, relative to its largest for any key of the same query. A key whose
  /// slack is very negative gets no weight.
  float* slack = nullptr;
  /// What the mask adds to the key's score, if that is the same for all queries, and otherwise NaN.
  float* common = nullptr;
};

/// One head's keys and values, as copy_rows() leaves them.
struct HeadCopy {
  Pitched<float> keys, values;
  /// Their largest magnitudes.
  float key_peak, value_peak;
  /// The int16 scale of each key, and the scale of each column of rounded or paired values. For paired keys,
  /// `key_units` instead holds one or two sums of the products within each key's pairs.
  float *key_units, *value_units;
  bool has_rounded_keys, has_rounded_values, has_paired_values;
  /// The largest norm of a key if they are paired, and else 0.
  float paired_norm;
  /// For paired values, the sums of the products within pairs of keys: two rows at most for each chunk.
  float* value_pairs;
};

/// Rows to prefetch. They are too short and too far apart for the hardware prefetcher.
struct UpcomingRows {
  Pitched<const float> rows;
  int64_t count = 0, length = 0;
};

struct QueryBlock {
  Pitched<const float> queries;
  Pitched<float> output;
  const BlockWindows& windows;
  const HeadCopy& head;
  int64_t depth, width;
  /// The most keys whose scores are held at once, a multiple of kMostTileKeys.
  int64_t chunk;
  float scale, softcap, sink;
  /// The values were divided by this.
  float headroom;
  bool zero_masked_rows, zero_nan_rows;
  ScoreTerm bias, mask;
  /// The survey of the mask, if there is one.
  KeySurvey survey;
  /// The next rows of Q, K, V and Y.
  UpcomingRows upcoming[4];
};

struct PromptKernels {
  static constexpr bool kUsesIntegerDot = true;
  /// Copies rows times `factor`, with zeros up to a whole cache line. Returns the largest magnitude, or NaN.
  float (*copy_rows)(Pitched<const float> from, int64_t rows, int64_t length, float factor,
                     Pitched<float> to);
  /// These round a copy to int16 in place, with two depths or two keys to a word. Its squares must fit
  /// float32. Rounded values must be read in chunks that start at an even key.
  void (*round_keys)(Pitched<float> keys, int64_t count, int64_t depth, float* units);
  void (*round_values)(Pitched<float> values, int64_t count, int64_t width, int64_t chunk, float* units);
  /// Prepares keys for paired products, and returns their largest norm. It is null where pairing does not
  /// pay.
  float (*pair_keys)(Pitched<float> keys, int64_t count, int64_t depth, float* sums);
  /// Scales values for paired products. If they would lose accuracy, it leaves them and returns false.
  bool (*pair_values)(Pitched<float> values, int64_t count, int64_t width, int64_t chunk, float* units,
                      float* sums);
  /// Only blocks of this many vectors are paired.
  int paired_vectors;
  void (*survey)(const ScoreTerm& mask, const BlockWindows& windows, KeySurvey survey);
  /// `room` is aligned, and holds depth + 2 * width + chunk + 64 floats for each of kMostBlockQueries.
  void (*attend)(const QueryBlock& block, float* room);
};

}  // namespace tercel::cpu
