#include "providers/cpu/attention/decoding.simd.h"

#include "providers/cpu/simd/float16.h"
#include "providers/cpu/simd/softmax.h"
#include "providers/cpu/simd/transpose.h"

namespace tercel::cpu {
namespace {

void rotate(const float* x, const float* cosines, const float* sines, int64_t pairs, bool interleaved,
            float* y) {
  if (interleaved) {
    const Floats signs = (lane_indices() & 1) == 0 ? splat(-1.0F) : splat(1.0F);
    return for_vectors(2 * pairs, [&](int64_t i, auto count) {
      const Floats cos = load_some(cosines + i / 2, count / 2), sin = load_some(sines + i / 2, count / 2);
      const Floats values = load_some(x + i, count);
      store_some(y + i, zip<0>(cos, cos) * values + zip<0>(sin, sin) * signs * swap_lanes<1>(values), count);
    });
  }
  for_vectors(pairs, [&](int64_t i, auto count) {
    const Floats cos = load_some(cosines + i, count), sin = load_some(sines + i, count);
    const Floats real = load_some(x + i, count), imaginary = load_some(x + pairs + i, count);
    store_some(y + i, cos * real - sin * imaginary, count);
    store_some(y + pairs + i, sin * real + cos * imaginary, count);
  });
}

using Element = CacheRows::Element;

TERCEL_INLINE int64_t bytes_of(const CacheRows& rows) {
  constexpr int kBits[] = {32, 16, 8, 4};
  return rows.length * kBits[static_cast<int>(rows.element)] / 8;
}

/// Converts rows a vector at a time, from as many elements as make one `Narrow`.
template <class Narrow>
TERCEL_INLINE void widen_with(const CacheRows& rows, int64_t count, Pitched<float> to, const auto& convert) {
  for (int64_t row = 0; row < count; ++row) {
    for_vectors(rows.length, [&](int64_t i, auto lanes) {
      Narrow narrow = {};
      std::memcpy(&narrow, rows.bytes.at(row, i / kLanes * sizeof narrow), lanes * sizeof narrow / kLanes);
      store_some(to.at(row, i), convert(narrow), lanes);
    });
  }
}

void widen(const CacheRows& given, int64_t count, Pitched<float> to) {
  using Float16s = uint16_t __attribute__((vector_size(2 * kLanes)));
  using Int8s = int8_t __attribute__((vector_size(kLanes)));
  using Int4s = uint8_t __attribute__((vector_size(kLanes / 2)));
  const CacheRows rows = given;
  if (rows.element == Element::Int8) {
    widen_with<Int8s>(rows, count, to, [](Int8s x) { return to_floats(__builtin_convertvector(x, Ints)); });
  } else if (rows.element == Element::Int4) {
    widen_with<Int4s>(rows, count, to, [](Int4s x) {
      const Ints pairs = [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
        return __builtin_convertvector(__builtin_shufflevector(x, x, (kLane / 2)...), Ints);
      }(std::make_integer_sequence<int, kLanes>{});
      return to_floats(((lane_indices() & 1) == 0 ? pairs & 15 : pairs >> 4) - 8);
    });
  } else {
    widen_with<Float16s>(rows, count, to, [](Float16s x) {
#ifdef TERCEL_CONVERTS_FLOAT16
      return to_floats(x);
#else
      // Shifted into a float32, the exponent is 127 - 15 = 112 too low. The highest means infinity or NaN.
      const Ints bits = __builtin_convertvector(x, Ints), magnitude = (bits & 0x7FFF) << 13;
      const Ints finite = bits_as<Ints>(bits_as<Floats>(magnitude) * 0x1p112F);
      return bits_as<Floats>((magnitude >= 0x7C00 << 13 ? magnitude | 0x7F800000 : finite) | ((bits > 0x7FFF) & INT32_MIN));
#endif
    });
  }
}

/// Returns a block of rows as floats: in place, or else converted once for all the queries.
TERCEL_INLINE Pitched<const float> block_of(const KeySpans& spans, CacheRows rows, int64_t first) {
  rows.bytes.data = rows.bytes.at(first);
  if (rows.element == Element::Float32)
    return {reinterpret_cast<const float*>(rows.bytes.data), rows.bytes.pitch / int64_t{sizeof(float)}};
  widen(rows, min(kBlockKeys, spans.count - first), {spans.block, rows.length});
  return {spans.block, rows.length};
}

/// Prefetches the rows that are needed soon: the keys of some spans, their values, then the next keys. The
/// requests are spread over the work, since a burst of them would stall it.
class Prefetcher {
 public:
  explicit Prefetcher(const KeySpans& spans)
      : spans_(spans),
        bytes_(max(bytes_of(spans.keys), bytes_of(spans.values))),
        rows_ahead_(1 + kBytesAhead / bytes_) {}

  /// The work on the block that starts at `row` will call step() for each of at least `tiles` tiles.
  TERCEL_INLINE void start_block(int64_t row, int64_t tiles) {
    advance_to(row + rows_ahead_);
    end_ = row + rows_ahead_ + kBlockKeys;
    share_ = (kBlockKeys + tiles - 1) / tiles;
  }
  TERCEL_INLINE void step() { advance_to(min(next_ + share_, end_)); }

 private:
  static constexpr int64_t kBytesAhead = 10240;

  TERCEL_INLINE void advance_to(int64_t row) {
    for (; next_ < row; ++next_) {
      const std::byte* from = at(next_);
      for (int64_t i = 0; i < bytes_; i += 64) __builtin_prefetch(from + i);
      // A caller's cache is seldom in huge pages. Prefetching one line far ahead hides the TLB miss, which
      // takes a fifth of the time.
      if (next_ % 8 == 0) __builtin_prefetch(at(next_ + 2 * rows_ahead_), 0, 2);
    }
  }

  TERCEL_INLINE const std::byte* at(int64_t row) const {
    if (row < spans_.count) return spans_.keys.bytes.at(row);
    return (row < 2 * spans_.count ? spans_.values : spans_.keys).bytes.at(row - spans_.count);
  }

  const KeySpans& spans_;
  int64_t bytes_, rows_ahead_, next_ = 0, end_ = 0, share_ = 0;
};

/// The dot products of kQueries queries with a block of keys. They go to rows of kSpanKeys.
template <int kQueries>
TERCEL_INLINE void score_keys(Pitched<const float> keys, int64_t count, int64_t depth,
                              const SpanQuery* queries, float* scores, Prefetcher& prefetcher) {
  constexpr int kKeys = kLanes / kQueries;
  for (int64_t first = 0; first < count; first += kKeys) {
    prefetcher.step();
    // The last key stands in for those that are missing.
    const float* rows[kKeys];
    TERCEL_UNROLL for (int k = 0; k < kKeys; ++k) rows[k] = keys.at(min(first + k, count - 1));
    const float* own[kQueries];
    TERCEL_UNROLL for (int q = 0; q < kQueries; ++q) own[q] = queries[q].query;
    Floats sums[kLanes] = {};
    for_vectors(depth, [&](int64_t d, auto lanes) __attribute__((always_inline)) {
      asm("" : "+r"(d));  // Keeps one index for all the rows.
      TERCEL_UNROLL for (int i = 0; i < kLanes; ++i) {
        sums[i] = fma(load_some(own[i / kKeys] + d, lanes), load_some(rows[i % kKeys] + d, lanes), sums[i]);
      }
    });
    const Floats totals = fold_each(sums, kAdd);
    TERCEL_UNROLL for (int q = 0; q < kQueries; ++q)
        std::memcpy(scores + q * kSpanKeys + first, reinterpret_cast<const float*>(&totals) + q * kKeys,
                    kKeys * sizeof(float));
  }
}

/// Turns a query's products into e^(score - most), over the headroom.
void weigh(const KeySpans& spans, SpanQuery& query, float* weights) {
  weights += query.begin;
  const int64_t seen = query.end - query.begin;
  Floats most = splat(-kInfinity);
  for_vectors(seen, [&](int64_t i, auto count) {
    Floats scores = load_some(weights + i, count) * spans.scale;
    if (spans.softcap > 0) scores = spans.softcap * tanh(scores / spans.softcap);
    if (query.bias) scores += load_some(query.bias + query.begin + i, count);
    store_some(weights + i, scores, count);
    most = lane_indices() < static_cast<int32_t>(count) ? max(scores, most) : most;
  });
  query.most = max_of_lanes(most);
  const float shift = query.most == -kInfinity ? 0 : query.most;
  const float share = 1 / spans.headroom, least = 0x1p-126F * spans.headroom;
  Floats total = {};
  for_vectors(seen, [&](int64_t i, auto count) {
    const Floats powers = power_of(load_some(weights + i, count) - shift);
    // Subnormal weights would be slow to multiply.
    store_some(weights + i, powers < least ? Floats{} : powers * share, count);
    total += lane_indices() < static_cast<int32_t>(count) ? powers : Floats{};
  });
  query.total = sum_of_lanes(total);
}

/// For two queries, that is enough sums to keep two multipliers of four cycles busy.
constexpr int kValueVectors = 4;

/// Adds a block's weighted rows to the sums of kQueries queries, which see the same ones. The block starts
/// at key `own` of their span. Its rows are summed among themselves first, which keeps the error of a long
/// sum small.
template <int kQueries>
TERCEL_INLINE void add_rows(Pitched<const float> rows, const float* weights, int64_t own, int64_t width,
                            const SpanQuery* queries, Prefetcher& prefetcher) {
  const int64_t begin = max<int64_t>(queries->begin - own, 0), end = min(queries->end - own, kBlockKeys);
  const auto add = [&]<int kVectors>(int64_t d, auto count) __attribute__((always_inline)) {
    prefetcher.step();
    Floats totals[kQueries][kVectors] = {};
    const auto each = [&](const auto& body) __attribute__((always_inline)) {
      each_vector<kQueries, kVectors>([&](int q, int v) { body(totals[q][v], q, d + v * kLanes); });
    };
    for (int64_t row = begin; row < end; ++row) {
      each([&](Floats& total, int q, int64_t at) {
        total = fma(splat(weights[q * kSpanKeys + row]), load_some(rows.at(row, at), count), total);
      });
    }
    each([&](Floats& total, int q, int64_t at) { total += load_some(queries[q].sums + at, count); });
    each([&](Floats& total, int q, int64_t at) { store_some(queries[q].sums + at, total, count); });
  };
  int64_t d = 0;
  for (; d + kValueVectors * kLanes <= width; d += kValueVectors * kLanes)
    add.template operator()<kValueVectors>(d, kLanes);
  for (; d < width; d += kLanes) add.template operator()<1>(d, width - d);
}

void attend_spans(const KeySpans& given) {
  const KeySpans spans = given;
  const int64_t count = spans.queries.pitch;
  Prefetcher prefetcher(spans);
  // The body gets two queries at once if they see the same keys, which halves its loads. It is also told
  // where the block starts among all the keys, and among those of its own span.
  const auto for_blocks = [&](const CacheRows& rows, int64_t offset, int64_t tiles, const auto& body) {
    for (int64_t span = 0, first = 0; first < spans.count; ++span) {
      for (int64_t own = 0; own < spans.length && first < spans.count;
           own += kBlockKeys, first += kBlockKeys) {
        prefetcher.start_block(offset + first, tiles);
        const Pitched<const float> block = block_of(spans, rows, first);
        for (int64_t i = 0; i < count;) {
          const SpanQuery* queries = spans.queries.at(span, i);
          float* weights = spans.weights + i * kSpanKeys + first;
          const bool are_alike =
              i + 1 < count && queries[0].begin == queries[1].begin && queries[0].end == queries[1].end;
          i += are_alike ? 2 : 1;
          are_alike ? body.template operator()<2>(block, queries, weights, first, own)
                    : body.template operator()<1>(block, queries, weights, first, own);
        }
      }
    }
  };
  for_blocks(spans.keys, 0, count * kBlockKeys / kLanes,
             [&]<int kQueries>(Pitched<const float> keys, const SpanQuery* queries, float* scores,
                               int64_t first, int64_t) {
               score_keys<kQueries>(keys, min(spans.count - first, kBlockKeys), spans.keys.length, queries,
                                    scores, prefetcher);
             });
  for (int64_t span = 0; span * spans.length < spans.count; ++span) {
    for (int64_t i = 0; i < count; ++i) {
      SpanQuery& query = *spans.queries.at(span, i);
      weigh(spans, query, spans.weights + i * kSpanKeys + span * spans.length);
      std::memset(query.sums, 0, spans.values.length * sizeof(float));
    }
  }
  for_blocks(spans.values, spans.count,
             (count + 1) / 2 * max<int64_t>(spans.values.length / (kValueVectors * kLanes), 1),
             [&]<int kQueries>(Pitched<const float> values, const SpanQuery* queries, const float* powers,
                               int64_t, int64_t own) {
               add_rows<kQueries>(values, powers, own, spans.values.length, queries, prefetcher);
             });
}

void merge(SpanQuery& into, const SpanQuery& other, int64_t width) {
  const float most = max(into.most, other.most);
  const auto share_of = [&](float own) { return own == most ? splat(1.0F) : exp(splat(own - most)); };
  const Floats kept = share_of(into.most), added = share_of(other.most);
  into.most = most;
  into.total = kept[0] * into.total + added[0] * other.total;
  float* sums = into.sums;
  const float* others = other.sums;
  for_vectors(width, [&](int64_t i, auto count) {
    store_some(sums + i, fma(added, load_some(others + i, count), kept * load_some(sums + i, count)), count);
  });
}

}  // namespace

template <>
const DecodingKernels& compiled<DecodingKernels, kIsa>() {
  static constexpr DecodingKernels kTable = {rotate, widen, attend_spans, merge};
  return kTable;
}

}  // namespace tercel::cpu
