#include <numeric>

#include "providers/cpu/attention/head_copy.simd.h"
#include "providers/cpu/simd/softmax.h"
#include "providers/cpu/simd/transpose.h"

namespace tercel::cpu {
namespace {

static_assert(kQueryVectors * kLanes <= kMostBlockQueries);
constexpr float kNan = __builtin_nanf("");
/// exp(-104) underflows to zero in float32.
constexpr float kUnderflow = 104;
/// A paired score has the rounding error of a plain score as large as the product of the two norms. Trained
/// models have scores of this size, so up to it pairing adds no larger errors than they already have.
constexpr float kMostPairedScore = 100;

/// The number to subtract from the scores before exp(). While all of them are -infinity, any will do.
TERCEL_INLINE Floats shift_for(Floats peak) { return peak == -kInfinity ? Floats{} : peak; }

void survey(const ScoreTerm& mask, const BlockWindows& windows, KeySurvey survey) {
  const auto added = [&](Floats term) {
    return !mask.fill ? term : term == 0 ? splat(*mask.fill) : Floats{};
  };
  float shifts[kMostBlockQueries];
  for (int64_t query = 0; query < windows.count; ++query) {
    Floats peak = splat(-kInfinity);
    for_vectors(windows.end[query] - windows.begin[query], [&](int64_t i, auto count) {
      const Floats terms = added(load_some(mask.rows.at(query, windows.begin[query] + i), count));
      peak = lane_indices() < static_cast<int32_t>(count) ? max(terms, peak) : peak;
    });
    shifts[query] = shift_for(splat(max_of_lanes(peak)))[0];
  }
  const int64_t first = windows.begin[0];
  for_vectors(windows.end[windows.count - 1] - first, [&](int64_t i, auto count) {
    const Floats common = mask.fill ? Floats{} : load_some(mask.rows.at(0, first + i), count);
    Floats slack = splat(-kInfinity);
    Ints varies = {}, is_odd = {};
    for (int64_t query = 0; query < windows.count; ++query) {
      const Floats terms = load_some(mask.rows.at(query, first + i), count);
      const Floats shifted = added(terms) - shifts[query];
      slack = max(shifted, slack);
      is_odd |= is_nan(shifted);
      varies |= mask.fill ? terms == 0 : terms != common;
    }
    store_some(survey.slack + first + i, is_odd ? Floats{} : slack, count);
    store_some(survey.common + first + i, varies ? splat(kNan) : common, count);
  });
}

/// How a tile multiplies: in float32, in int16, or by paired products (gemm/formats/pairing.simd.h).
enum class Product : uint8_t { Plain, Rounded, Paired };

/// An online softmax over chunks of keys. Each row of its arrays holds kVectors vectors of queries.
template <int kVectors>
class Attender {
 public:
  using Row = Floats[kVectors];

  Attender(const QueryBlock& block, float* room)
      : block_(block),
        windows_(block.windows),
        width_(whole_lines(block.width)),
        queries_(reinterpret_cast<Row*>(room)),
        scores_(queries_ + block.depth + kLine) {
    running_.sums = scores_ + block.chunk + kLine;
    earlier_.sums = running_.sums + width_;
    TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) {
      running_.peak[v] = splat(block.sink);
      running_.total[v] = splat(block.sink == -kInfinity ? 0.0F : 1.0F);
    }
  }

  void run() {
    const float scale = block_.scale / (block_.softcap > 0 ? block_.softcap : 1);
    for_columns(block_.queries, 0, block_.depth,
                [&](int64_t d, int v, Floats column) { queries_[d][v] = column * scale; });
    const int64_t last = windows_.end[windows_.count - 1];
    for (const UpcomingRows& next : block_.upcoming) most_upcoming_ = max(most_upcoming_, next.count);
    fetch_step_ = 1 + most_upcoming_ * kRows / (last - windows_.begin[0] + kRows);
    const float* slack = block_.survey.slack;
    const float least = may_remove_keys() ? -deciding_gap() : kNan;
    if (block_.head.has_rounded_keys) round_queries();
    if constexpr (kInPairs) is_paired_ = block_.head.paired_norm > 0 && pair_queries();
    if (!(least > -kInfinity)) {
      take(windows_.begin[0], last);
    } else {
      // A gap of less than a tile of keys is not worth skipping.
      for (int64_t key = windows_.begin[0]; key < last; ++key) {
        if (slack[key] < least) continue;
        const int64_t begin = key;
        int64_t end = key + 1;
        for (; key + 1 < last && key + 1 < end + kRows; ++key) end = slack[key + 1] < least ? end : key + 2;
        take(begin, end);
      }
    }
    if (chunks_ == 0) std::memset(running_.sums, 0, width_ * sizeof(Row));
    if (has_earlier_) set_aside();
    finish(has_earlier_ ? earlier_ : running_);
  }

 private:
  /// The rows of a tile of sums: keys in Q * K^T, and columns of V in the weighted sum.
  static constexpr int kRows = min(kRegisters * 3 / 4 / kVectors, kMostTileKeys);
  static constexpr bool kInPairs = kPairs && kVectors == kPairedVectors;
  /// Sums are set aside after this many chunks, so that their error does not grow with the number of keys.
  static constexpr int64_t kMostChunks = 64;

  struct Totals {
    /// The highest score so far. The weights in the sums are relative to it.
    Row peak;
    /// The sum of the weights, and the sums of the weighted values.
    Row total;
    Row* sums;
  };

  /// Calls body(column, vector, values) for a matrix that has a row for each query, and for up to a vector of
  /// columns beyond its end. Idle lanes repeat the last query.
  template <class Body>
  TERCEL_INLINE void for_columns(Pitched<const float> rows, int64_t first, int64_t length,
                                 const Body& body) const {
    for (int v = 0; v < kVectors; ++v) {
      const int64_t last = windows_.count - 1 - v * kLanes;
      for_vectors(length, [&](int64_t i, auto count) __attribute__((always_inline)) {
        Floats square[kLanes];
        const float* row = rows.at(v * kLanes, first + i);
        TERCEL_UNROLL for (int r = 0; r < kLanes; ++r) {
          square[r] = load_some(row, count);
          row += r < last ? rows.pitch : 0;
        }
        transpose(square);
        TERCEL_UNROLL for (int c = 0; c < kLanes; ++c) body(i + c, v, square[c]);
      });
    }
  }

  template <class Body>
  TERCEL_INLINE static void each(int64_t rows, const Body& body) {
    for (int64_t r = 0; r < rows; ++r) {
      TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) body(r, v);
    }
  }

  /// The micro-kernel. It calls `use` with the sums over i of scalars[r * row_step + i * step] *
  /// vectors[i][v]. With kRounded, each operand is a word of two int16.
  template <bool kRounded, int kCount, class Use>
  TERCEL_INLINE static void multiply(const float* scalars, int64_t row_step, int64_t step, const Row* vectors,
                                     int64_t count, const Use& use) {
    std::conditional_t<kRounded, Ints, Floats> sums[kCount][kVectors] = {};
    const Row* const end = vectors + count;
    _Pragma("GCC unroll 1") do {
      TERCEL_UNROLL for (int r = 0; r < kCount; ++r) {
        const Ints scalar = splat(load<int32_t>(scalars + r * row_step));
        TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) {
          if constexpr (kRounded) {
            sums[r][v] = dot_int16(sums[r][v], bits_as<Int16s>(scalar), bits_as<Int16s>((*vectors)[v]));
          } else {
            sums[r][v] = fma(bits_as<Floats>(scalar), (*vectors)[v], sums[r][v]);
          }
        }
#ifdef __x86_64__
        // Keeps the next broadcast from moving up, for which 16 registers have no room.
        if constexpr (kRegisters == 16 && kVectors == 3) {
          asm("" : "+r"(scalars), "+x"(sums[r][0]), "+x"(sums[r][1]), "+x"(sums[r][2]));
          // int16 products need one more register, so there the vectors are loaded again for each row.
          if constexpr (kRounded) asm("" : "+r"(vectors));
        }
#endif
      }
      scalars += step;
    }
    while (++vectors != end);
    use([&](int r, int v)
            __attribute__((always_inline)) { return __builtin_convertvector(sums[r][v], Floats); });
  }

  /// The same by paired products, for kCount rows. `start(r, v)` is minus the sum of the products within
  /// pairs.
  template <int kCount>
  TERCEL_INLINE static void multiply_pairs(const float* scalars, int64_t row_step, int64_t step,
                                           const Row* vectors, int64_t count, const auto& start,
                                           const auto& use) {
    using Math = Paired<FloatMath, kVectors>;
    Floats sums[kCount][kVectors];
    const std::byte* rows[kCount];
    TERCEL_UNROLL for (int r = 0; r < kCount; ++r) {
      rows[r] = reinterpret_cast<const std::byte*>(scalars + r * row_step);
      TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] =
          is_paired(kVectors, v, 0) ? start(r, v) : Floats{};
    }
    const auto* panel = reinterpret_cast<const std::byte*>(vectors);
    _Pragma("GCC unroll 1") for (int64_t i = 0; i < count; i += Math::kStep)
        Math::step(sums, rows, 4 * step * i, panel, 4 * step);
    use([&](int r, int v) __attribute__((always_inline)) { return sums[r][v]; });
  }

  /// Scales each query to about the norm of the keys. Returns false if pairing would not be accurate enough.
  bool pair_queries() {
    Row squares = {};
    each(block_.depth,
         [&](int64_t d, int v) { squares[v] = fma(queries_[d][v], queries_[d][v], squares[v]); });
    for (int v = 0; v < kVectors; ++v) {
      const Floats norm = sqrt(squares[v] + kLeastSquare);
      if (any(~(norm * block_.head.paired_norm * max(block_.softcap, 1.0F) < kMostPairedScore))) return false;
      // A power of two scales without rounding.
      query_units_[v] = nearest_power(norm / block_.head.paired_norm);
    }
    Row factors, starts = {};
    TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) factors[v] = 1 / query_units_[v];
    Row* queries = queries_;
    each((block_.depth + 1) / 2, [&](int64_t pair, int v) {
      const Floats product = (queries[2 * pair][v] *= factors[v]) * (queries[2 * pair + 1][v] *= factors[v]);
      if (is_paired(kVectors, v, pair)) starts[v] -= product;
    });
    std::memcpy(query_starts_, starts, sizeof starts);
    return true;
  }

  void round_queries() {
    for (int v = 0; v < kVectors; ++v) {
      Floats peak = splat(kLeastSquare), squares = splat(kLeastSquare);
      for (int64_t d = 0; d < block_.depth; ++d) peak = max(abs(queries_[d][v]), peak);
      const Floats shrink = 1 / peak;
      for (int64_t d = 0; d < block_.depth; ++d)
        squares += queries_[d][v] * shrink * (queries_[d][v] * shrink);
      const Floats factor = kShortNorm / sqrt(squares);
      query_units_[v] = peak / factor;
      const auto scaled = [&](int64_t d) {
        return d < block_.depth ? queries_[d][v] * shrink * factor : Floats{};
      };
      for (int64_t d = 0; d < block_.depth; d += 2)
        queries_[d / 2][v] = to_int16_words(scaled(d), scaled(d + 1));
    }
  }

  bool may_remove_keys() const {
    if (!block_.survey.slack) return false;
    Floats least = {};
    for_vectors(windows_.end[windows_.count - 1] - windows_.begin[0], [&](int64_t i, auto count) {
      least = min(load_some(block_.survey.slack + windows_.begin[0] + i, count), least);
    });
    return any(least < -kUnderflow);
  }

  /// A key that the mask puts this far below another has a weight of zero, whatever their scores are. The gap
  /// is not finite if the scores cannot be bounded, or if a value is infinite or NaN, which zero would not
  /// hide.
  float deciding_gap() const {
    if (block_.bias.rows.data || !(block_.head.value_peak < kInfinity)) return kInfinity;
    Row sums = {};
    each(block_.depth, [&](int64_t d, int v) { sums[v] += abs(queries_[d][v]); });
    Ints most = {};
    TERCEL_UNROLL for (const Floats sum : sums) most = max(most, bits_as<Ints>(abs(sum)));
    const float bound = bits_as<float>(max_of_lanes(most)) * block_.head.key_peak * max(block_.softcap, 1.0F);
    // Two scores differ by twice the bound at most, with its rounding.
    return 2.01F * bound + kUnderflow;
  }

  void take(int64_t begin, int64_t end) {
    for (const int64_t chunk = chunk_for(end - begin, block_.chunk); begin < end; begin += chunk) {
      const int64_t count = min(chunk, end - begin);
      Row peak, decay, total;
      find_scores(begin, count, peak);
      to_weights(count, peak, decay, total);
      add_weighted(begin, count, decay, total);
      if (++chunks_ % kMostChunks == 0) set_aside();
    }
  }

  /// Spreads the prefetches over the tiles of scores.
  TERCEL_INLINE void fetch_more() {
    if (fetched_ >= most_upcoming_) return;
    for (const UpcomingRows& next : block_.upcoming) {
      for (int64_t row = fetched_, end = min(fetched_ + fetch_step_, next.count); row < end; ++row) {
        for (int64_t i = 0; i < next.length; i += kLine) __builtin_prefetch(next.rows.at(row, i), 0, 2);
      }
    }
    fetched_ += fetch_step_;
  }

  template <Product kProduct>
  [[gnu::noinline]] void multiply_keys(int64_t first, int64_t count, const float* offsets, Row& peak) {
    constexpr bool kRounded = kProduct == Product::Rounded;
    constexpr int kKeys = kProduct == Product::Paired ? kPairedRows : kRows;
    const Pitched<float> keys = block_.head.keys;
    const Row* queries = queries_;
    const int64_t words = kRounded ? (block_.depth + 1) / 2 : block_.depth;
    TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) peak[v] = running_.peak[v];
    for (int64_t key = 0; key < count; key += kKeys) {
      Row* scores = scores_ + key;
      const float* units = block_.head.key_units + first + key;
      if (key % kRows < kKeys) fetch_more();
      const auto keep = [&](const auto& sum) __attribute__((always_inline)) {
        TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) {
          Floats most = peak[v];
          TERCEL_UNROLL for (int r = 0; r < kKeys; ++r) {
            const Floats offset = splat(offsets[key + r]),
                         score = kRounded ? sum(r, v) * units[r] : sum(r, v);
            scores[r][v] = kProduct == Product::Plain ? score + offset : fma(score, query_units_[v], offset);
            most = max(scores[r][v], most);
          }
          peak[v] = most;
        }
      };
      if constexpr (kProduct == Product::Paired) {
        const float* terms = block_.head.key_units + (first + key) * kPairTerms;
        const auto start = [&](int r, int v) {
          return query_starts_[v] - terms[r * kPairTerms + v % kPairTerms];
        };
        multiply_pairs<kKeys>(keys.at(first + key), keys.pitch, 1, queries, words, start, keep);
      } else {
        multiply<kRounded, kKeys>(keys.at(first + key), keys.pitch, 1, queries, words, keep);
      }
    }
  }

  void find_scores(int64_t first, int64_t count, Row& peak) {
    // A mask that is the same for all queries is added in the micro-kernel's epilogue.
    float offsets[kMostChunkKeys + kLine];
    bool is_common = block_.survey.common && !(block_.softcap > 0);
    for_vectors(count, [&](int64_t i, auto some) {
      is_common = is_common && !any(is_nan(load_some(block_.survey.common + first + i, some)));
    });
    for_vectors(count, [&](int64_t i, auto some) {
      store(offsets + i, is_common ? load_some(block_.survey.common + first + i, some) : Floats{});
    });
    for (int r = 0; r < kRows; ++r) offsets[count + r] = -kInfinity;

    if (block_.head.has_rounded_keys) {
      multiply_keys<Product::Rounded>(first, count, offsets, peak);
    } else if (!is_paired_) {
      multiply_keys<Product::Plain>(first, count, offsets, peak);
    } else if constexpr (kInPairs) {
      multiply_keys<Product::Paired>(first, count, offsets, peak);
    }

    const bool is_cut = first < windows_.begin[windows_.count - 1] || first + count > windows_.end[0];
    const bool is_masked = block_.mask.rows.data && !is_common;
    if (!(block_.softcap > 0) && !block_.bias.rows.data && !is_masked && !is_cut) return;
    if (block_.softcap > 0)
      each(count, [&](int64_t k, int v) { scores_[k][v] = block_.softcap * tanh(scores_[k][v]); });
    if (block_.bias.rows.data) apply(block_.bias, first, count);
    if (is_masked) apply(block_.mask, first, count);
    if (is_cut) hide_unseen(first, count);
    TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) peak[v] = running_.peak[v];
    each(count, [&](int64_t k, int v) { peak[v] = max(scores_[k][v], peak[v]); });
  }

  [[gnu::noinline]] void apply(const ScoreTerm& term, int64_t first, int64_t count) {
    Row* scores = scores_;
    if (!term.fill)
      return for_columns(term.rows, first, count, [&](int64_t k, int v, Floats x) { scores[k][v] += x; });
    const Floats fill = splat(*term.fill);
    for_columns(term.rows, first, count,
                [&](int64_t k, int v, Floats x) { scores[k][v] = x == 0 ? fill : scores[k][v]; });
  }

  void hide_unseen(int64_t first, int64_t count) {
    Ints begins[kVectors], ends[kVectors];
    for (int i = 0; i < kVectors * kLanes; ++i) {
      const int64_t query = min<int64_t>(i, windows_.count - 1);
      const auto within = [&](int64_t key) {
        return static_cast<int32_t>(min(max(key, first) - first, count));
      };
      begins[i / kLanes][i % kLanes] = within(windows_.begin[query]);
      ends[i / kLanes][i % kLanes] = within(windows_.end[query]);
    }
    each(count, [&](int64_t k, int v) {
      const Ints key = splat(static_cast<int32_t>(k));
      scores_[k][v] = ((key >= begins[v]) & (key < ends[v])) ? scores_[k][v] : splat(-kInfinity);
    });
  }

  /// Turns scores into weights. `decay` is the factor that makes the earlier weights relative to the new
  /// peak.
  [[gnu::noinline]] void to_weights(int64_t count, const Row& peak, Row& decay, Row& chunk_total) {
    Row shift, total = {};
    TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) shift[v] = shift_for(peak[v]);
    Row* scores = scores_;
    each(count, [&](int64_t k, int v) { total[v] += scores[k][v] = power_of(scores[k][v] - shift[v]); });
    TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) {
      decay[v] = decay_between(running_.peak[v], peak[v]);
      running_.total[v] = fma(running_.total[v], decay[v], total[v]);
      running_.peak[v] = peak[v];
      chunk_total[v] = total[v];
    }
  }

  /// Exactly 1 while the peak stays, or its error would compound from chunk to chunk.
  TERCEL_INLINE static Floats decay_between(Floats old_peak, Floats peak) {
    return old_peak == peak ? splat(1.0F) : power_of(old_peak - peak);
  }

  /// Rounds the weights to int16, two keys to a word. `unit` gets their scale.
  TERCEL_INLINE void round_weights(int64_t count, const Row& total, Row& unit) {
    Row* weights = scores_;
    for (int v = 0; v < kVectors; ++v) {
      // No weight is above 1, so the sum of their squares is at most their sum.
      unit[v] = sqrt(total[v] + kLeastSquare) / kShortNorm;
      const Floats factor = 1 / unit[v];
      weights[count][v] = Floats{};
      for (int64_t k = 0; k < count; k += 2)
        weights[k / 2][v] = to_int16_words(weights[k][v] * factor, weights[k + 1][v] * factor);
    }
  }

  /// Gives the weights the signs of the paired values. `starts` gets minus the sum of their pairs' products.
  TERCEL_INLINE void pair_weights(int64_t count, Row& starts) {
    Row* weights = scores_;
    each(kMostTileKeys, [&](int64_t k, int v) { weights[count + k][v] = Floats{}; });
    Row sums[2] = {};
    for_key_pairs(count, [&](int64_t k, int index, float sign) {
      TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) {
        const Floats second = weights[k + 1][v] *= sign;
        if (is_paired(kVectors, v, index))
          sums[index % 2][v] = fma(weights[k][v], second, sums[index % 2][v]);
      }
    });
    TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) starts[v] = -sums[0][v] - sums[1][v];
  }

  TERCEL_INLINE void add_weighted(int64_t first, int64_t count, const Row& decay, const Row& total) {
    Row own = {};
    if (block_.head.has_rounded_values) {
      round_weights(count, total, own);
      return add_values<Product::Rounded>(first / 2, (count + 1) / 2, decay, own);
    }
    if (kPairs && block_.head.has_paired_values) {
      pair_weights(count, own);
      if constexpr (kInPairs) {
        // A paired tile may subtract the first vector's weights from the second's, which must not spread a
        // NaN.
        if (!any(is_nan(total[0]))) return add_values<Product::Paired>(first, count, decay, own);
      }
    }
    add_values<Product::Plain>(first, count, decay, own);
  }

  /// `own` is what rounding or pairing the weights gave for each query.
  template <Product kProduct>
  [[gnu::noinline]] void add_values(int64_t first, int64_t count, const Row& decay, const Row& own) {
    constexpr bool kRounded = kProduct == Product::Rounded, kPaired = kProduct == Product::Paired;
    const Pitched<const float> values = {block_.head.values.at(first), block_.head.values.pitch};
    const Pitched<const float> terms = {
        block_.head.value_pairs + (kPaired ? chunks_ * kPairTerms * width_ : 0), width_};
    const bool is_first = chunks_ == 0;
    const Row* weights = scores_;
    Row* sums = running_.sums;
    int64_t d = 0;
    const auto add_tiles = [&]<int kColumns>(int64_t end) __attribute__((always_inline)) {
      for (; d < end; d += kColumns) {
        const auto add = [&](const auto& sum) __attribute__((always_inline)) {
          TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) {
            TERCEL_UNROLL for (int r = 0; r < kColumns; ++r) {
              const Floats added = kRounded ? sum(r, v) * own[v] : sum(r, v);
              sums[d + r][v] = is_first ? added : fma(sums[d + r][v], decay[v], added);
            }
          }
        };
        if constexpr (kPaired) {
          const auto start = [&](int r, int v) { return own[v] - *terms.at(v % kPairTerms, d + r); };
          multiply_pairs<kColumns>(values.at(0, d), 1, values.pitch, weights, count, start, add);
        } else {
          multiply<kRounded, kColumns>(values.at(0, d), 1, values.pitch, weights, count, add);
        }
      }
    };
    // Tiles of five or six columns stop at a multiple of four, so that tiles of four can take the rest.
    constexpr int kColumns = kPaired ? kPairedRows : kRows, kStretch = std::lcm(kColumns, 4);
    if constexpr (kColumns % 4 != 0)
      add_tiles.template operator()<kColumns>(block_.width / kStretch * kStretch);
    add_tiles.template operator()<kColumns % 4 == 0 ? kColumns : 4>(block_.width);
  }

  void set_aside() {
    if (!std::exchange(has_earlier_, true)) {
      std::memset(earlier_.sums, 0, width_ * sizeof(Row));
      earlier_ = {.sums = earlier_.sums};
      std::memcpy(earlier_.peak, running_.peak, sizeof(Row));
    }
    for (int v = 0; v < kVectors; ++v) {
      const Floats decay = decay_between(std::exchange(earlier_.peak[v], running_.peak[v]), running_.peak[v]);
      const auto move = [&](Floats& from, Floats& to) { to = fma(to, decay, std::exchange(from, Floats{})); };
      move(running_.total[v], earlier_.total[v]);
      for (int64_t d = 0; d < block_.width; ++d) move(running_.sums[d][v], earlier_.sums[d][v]);
    }
  }

  void finish(const Totals& totals) const {
    const bool has_units = block_.head.has_rounded_values || block_.head.has_paired_values;
    for (int v = 0; v < kVectors; ++v) {
      const Floats total = totals.total[v], factor = block_.headroom / total;
      const Ints is_zero =
          (block_.zero_masked_rows ? total == 0 : Ints{}) | (block_.zero_nan_rows ? is_nan(total) : Ints{});
      const int64_t rows = windows_.count - v * kLanes;
      for_vectors(block_.width, [&](int64_t d, auto count) __attribute__((always_inline)) {
        Floats square[kLanes];
        TERCEL_UNROLL for (int c = 0; c < kLanes; ++c) square[c] =
            is_zero ? Floats{} : totals.sums[d + c][v] * factor;
        transpose(square);
        if (has_units) {
          TERCEL_UNROLL for (Floats& row : square) row *= load(block_.head.value_units + d);
        }
        TERCEL_UNROLL for (int r = 0; r < kLanes; ++r) {
          if (r < rows) store_some(block_.output.at(v * kLanes + r, d), square[r], count);
        }
      });
    }
  }

  const QueryBlock& block_;
  const BlockWindows& windows_;
  /// The number of rows of sums.
  int64_t width_;
  Row *queries_, *scores_;
  Totals running_, earlier_;
  /// Each query's scale once it is rounded or paired, and the initial value of its paired sums.
  Row query_units_, query_starts_;
  int64_t chunks_ = 0, most_upcoming_ = 0, fetched_ = 0, fetch_step_ = 0;
  bool has_earlier_ = false, is_paired_ = false;
};

void attend(const QueryBlock& block, float* room) {
  if (block.windows.count <= kLanes) return Attender<1>(block, room).run();
  if (block.windows.count <= 2 * kLanes) return Attender<2>(block, room).run();
  Attender<kQueryVectors>(block, room).run();
}

}  // namespace

template <>
const PromptKernels& compiled<PromptKernels, kIsa>() {
  static constexpr PromptKernels kTable = {
      copy_rows,      round_keys, round_values, kPairs ? pair_keys : nullptr, kPairs ? pair_values : nullptr,
      kPairedVectors, survey,     attend};
  return kTable;
}

}  // namespace tercel::cpu
