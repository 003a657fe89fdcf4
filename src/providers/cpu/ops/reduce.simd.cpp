#include "providers/cpu/ops/reduce.simd.h"

#include "providers/cpu/simd/doubles.h"
#include "providers/cpu/simd/math.h"
#include "providers/cpu/simd/transpose.h"

namespace tercel::cpu {
namespace {

/// One way to reduce. term(x, positions, seeds) gives what is combined; `neutral` is an x that changes
/// nothing.
template <class Total, class Term, class Combine>
struct Fold {
  Total identity;
  float neutral;
  Term term;
  Combine combine;

  /// Adds `length` rows of `width` terms to the totals. The position of row i is `positions + i * pace`.
  TERCEL_INLINE void add(Total* totals, const Floats* seeds, const float* x, int64_t length, int64_t step,
                         int64_t width, Ints positions = Ints{}, int32_t pace = 1) const {
    const auto add_rows = [&](int64_t first, auto four) __attribute__((always_inline)) {
      for_vectors(width, [&](int64_t column, auto count) __attribute__((always_inline)) {
        const auto at = [&](int64_t i) __attribute__((always_inline)) {
          return term(load_some(x + (first + i) * step + column, count),
                      positions + static_cast<int32_t>(first + i) * pace, seeds[column / kLanes]);
        };
        Total& total = totals[column / kLanes];
        total = combine(total, four ? combine(combine(at(0), at(1)), combine(at(2), at(3))) : at(0));
      });
    };
    int64_t i = 0;
    for (; i + 4 <= length; i += 4) add_rows(i, std::true_type{});
    for (; i < length; ++i) add_rows(i, std::false_type{});
  }
};

/// Transposes up to kLanes rows into columns, taking at most one vector of each row.
[[gnu::noinline]] void turn_rows(const float* x, int64_t spacing, int64_t rows, int64_t length,
                                 Floats (&to)[kLanes]) {
  if (rows == kLanes && length == 1) {
    Floats column = {};
    TERCEL_UNROLL for (int i = 0; i < kLanes; ++i) column[i] = x[i * spacing];
    return store(to, column);
  }
  if (rows == kLanes && length == spacing && length <= 4)
    return void(separate(length, x, reinterpret_cast<float*>(to), kLanes, kLanes));
  Floats block[kLanes];
  TERCEL_UNROLL for (int i = 0; i < kLanes; ++i) block[i] =
      load_some(x + min<int64_t>(i, rows - 1) * spacing, length);
  transpose(block);
  TERCEL_UNROLL for (int i = 0; i < kLanes; ++i) to[i] = block[i];
}

/// Room for the totals of one call, a lane each.
template <class Total>
using Totals = Total[kMostResults / kLanes];

template <class Total, class Term, class Combine>
void fold_terms(const Terms& terms, const Fold<Total, Term, Combine> fold, const Floats* seeds,
                Total* totals) {
  for (int64_t r = 0; r < terms.results; r += kLanes) totals[r / kLanes] = fold.identity;
  for (int64_t repeat = 0; repeat < terms.repeats; ++repeat) {
    const float* x = terms.first + repeat * terms.period;
    if (terms.step != 1) {
      fold.add(totals, seeds, x, terms.length, terms.step, terms.results);
      continue;
    }
    for (int64_t r = 0; r < terms.results; r += kLanes, x += kLanes * terms.spacing) {
      const int64_t rows = min<int64_t>(kLanes, terms.results - r);
      if (terms.length < 2 * kLanes) {
        for (int32_t i = 0; i < terms.length; i += kLanes) {
          Floats columns[kLanes];
          turn_rows(x + i, terms.spacing, rows, terms.length - i, columns);
          fold.add(totals + r / kLanes, seeds + r / kLanes, reinterpret_cast<float*>(columns),
                   min<int64_t>(kLanes, terms.length - i), kLanes, kLanes, splat(i));
        }
        continue;
      }
      const int64_t whole = terms.length / kLanes * kLanes;
      const auto rest = static_cast<int32_t>(terms.length - whole);
      Total of_rows[kLanes];
      for (int64_t lane = rows; lane < kLanes; ++lane) of_rows[lane] = fold.identity;
      for (int lane = 0; lane < rows; ++lane) {
        const float* row = x + lane * terms.spacing;
        const Floats seed = splat(seeds[r / kLanes][lane]);
        Total total = fold.identity;
        if (rest > 0) {
          total = fold.term(lane_indices() < rest ? load_part(row + whole, rest) : splat(fold.neutral),
                            lane_indices() + static_cast<int32_t>(whole), seed);
        }
        fold.add(&total, &seed, row, whole / kLanes, kLanes, kLanes, lane_indices(), kLanes);
        of_rows[lane] = total;
      }
      totals[r / kLanes] = fold.combine(totals[r / kLanes], fold_each(of_rows, fold.combine));
    }
  }
}

template <class Total, class Term, class Combine>
void fold_terms(const Terms& terms, Total identity, float neutral, Term term, Combine combine, Total* totals,
                const Floats* seeds = nullptr) {
  static constexpr Totals<Floats> kNoSeeds = {};
  fold_terms(terms, Fold<Total, Term, Combine>{identity, neutral, term, combine}, seeds ? seeds : kNoSeeds,
             totals);
}

void find_extremes(Reducer reducer, const Terms& terms, Floats* extremes) {
  const auto same = [](Floats x, Ints, Floats) { return x; };
  if (reducer == Reducer::Min) {
    fold_terms(
        terms, splat(kInfinity), kInfinity, same,
        [](Floats a, Floats b) { return is_nan(a) ? a : min(a, b); }, extremes);
  } else {
    fold_terms(
        terms, splat(-kInfinity), -kInfinity, same, [](Floats a, Floats b) { return max_or_nan(a, b); },
        extremes);
  }
}

void reduce(Reducer reducer, const Terms& terms, float* output) {
  using enum Reducer;
  Totals<Floats> extremes;
  if (reducer >= LogSumExp) find_extremes(reducer, terms, extremes);
  if (reducer > LogSumExp) return void(std::memcpy(output, extremes, terms.results * sizeof(float)));

  Totals<Doubles> totals;
  const auto sum = [&](auto term, float neutral = 0, const Floats* seeds = nullptr) {
    fold_terms(terms, Doubles{}, neutral, term, [](Doubles a, Doubles b) { return a + b; }, totals, seeds);
  };
  const auto same = [](Floats x, Ints, Floats) { return to_doubles(x); };
  if (reducer == Prod) {
    fold_terms(terms, Doubles{} + 1, 1, same, [](Doubles a, Doubles b) { return a * b; }, totals);
  } else if (reducer == LogSumExp) {
    for (Floats* peak = extremes; (peak - extremes) * kLanes < terms.results; ++peak)
      *peak = abs(*peak) < kInfinity ? *peak : Floats{};
    sum([](Floats x, Ints, Floats peak) { return to_doubles(exp(x - peak)); }, -kInfinity, extremes);
  } else if (reducer == L1) {
    sum([](Floats x, Ints, Floats) { return to_doubles(abs(x)); });
  } else if (reducer == SumSquare || reducer == L2) {
    sum([](Floats x, Ints, Floats) { return to_doubles(x) * to_doubles(x); });
  } else {
    sum(same);
  }
  for (int64_t r = 0; r < terms.results; r += kLanes) {
    Doubles& total = totals[r / kLanes];
    if (reducer == Mean) total /= static_cast<double>(terms.length * terms.repeats);
    for (int i = 0;
         i < min<int64_t>(kLanes, terms.results - r) && (reducer == LogSum || reducer == LogSumExp); ++i)
      total[i] = __builtin_log(total[i]) + (reducer == LogSum ? 0 : extremes[r / kLanes][i]);
    for (int i = 0; i < kLanes && reducer == L2; ++i) total[i] = __builtin_sqrt(total[i]);
    store_some(output + r, to_floats(total), terms.results - r);
  }
}

void locate(Reducer reducer, bool last, const Terms& terms, int64_t* output) {
  Totals<Floats> extremes;
  find_extremes(reducer, terms, extremes);
  // Distances count from the chosen end, so that lanes beyond the row are the furthest.
  const int32_t flip = last ? -1 : 0;
  const int32_t origin = last ? static_cast<int32_t>(terms.length) : 0;
  const auto distance = [=](Floats x, Ints positions, Floats extreme) {
    return ((x == extreme) | is_nan(x)) ? (origin + (positions ^ flip)) & INT32_MAX : splat(INT32_MAX);
  };
  Totals<Ints> nearest;
  fold_terms(
      terms, splat(INT32_MAX), 0, distance, [](Ints a, Ints b) { return min(a, b); }, nearest, extremes);
  for (int64_t r = 0; r < terms.results; ++r)
    output[r] = origin + (reinterpret_cast<int32_t*>(nearest)[r] ^ flip);
}

void accumulate(const Terms& terms, bool exclusive, float* output) {
  Totals<Doubles> totals = {};
  for (int64_t i = 0, at = 0; i < terms.length; ++i, at += terms.step) {
    for_vectors(terms.results, [&, x = terms.first + at](int64_t r, auto count) {
      const Doubles before = totals[r / kLanes];
      const Doubles after = totals[r / kLanes] = before + to_doubles(load_some(x + r, count));
      store_some(output + at + r, exclusive ? to_floats(before) : to_floats(after), count);
    });
  }
}

/// Ranking takes a time that grows with the square of this.
constexpr int32_t kMostChosen = 32 * kLanes;

/// Lists the places of the k largest keys, ties in their order, by counting what precedes each. `keys` has
/// room up to a whole vector, and `order` for k + 1.
void rank_keys(const int32_t* keys, int32_t count, int32_t k, int32_t* order) {
  for (int32_t first = 0; first < count; first += kLanes) {
    const Ints own = load<Ints>(keys + first);
    const int32_t end = min(first + kLanes, count);
    Ints ranks = {};
    const auto count_in = [&](int32_t i, int32_t last, auto precedes) __attribute__((always_inline)) {
      Ints others[3] = {};  // Independent sums hide latency.
      for (; i + 4 <= last; i += 4) {
        ranks -= precedes(keys[i]);
        TERCEL_UNROLL for (int j = 0; j < 3; ++j) others[j] -= precedes(keys[i + 1 + j]);
      }
      for (ranks += others[0] + others[1] + others[2]; i < last; ++i) ranks -= precedes(keys[i]);
    };
    count_in(0, first, [&](int32_t key) { return key >= own; });
    for (int32_t i = first; i < end; ++i) ranks -= keys[i] > own + (i - first < lane_indices());
    count_in(end, count, [&](int32_t key) { return key > own; });
    int32_t places[kLanes];
    store(places, min(ranks, splat(k)));
    for (int32_t i = first; i < end; ++i) order[places[i - first]] = i;
  }
}

/// Deals the row into 2k groups. At least k elements reach the k-th largest of the groups' maxima, and few
/// more do, so only those are ranked.
void choose(const float* row, int32_t length, int32_t k, bool largest, int32_t* positions) {
  static constexpr int32_t kAboveInfinity = 0x7F800001;
  const auto keys_at = [row, flip = largest ? 0 : -1](int64_t i, auto count) __attribute__((always_inline)) {
    const Floats x = load_some(row + i, count) + 0.0F;  // This turns -0 into 0.
    const Ints bits = bits_as<Ints>(x);
    const Ints keys = (is_nan(x) ? splat(kAboveInfinity) : bits ^ (bits >> 31 & INT32_MAX)) ^ flip;
    return count >= kLanes ? keys : lane_indices() < static_cast<int32_t>(count) ? keys : splat(INT32_MIN);
  };
  int32_t keys[3 * kMostChosen + 2 * kLanes];
  int32_t found[3 * kMostChosen + 2 * kLanes];
  int32_t order[kMostChosen + 1];
  const int32_t groups = min(length, (2 * k + kLanes - 1) / kLanes * kLanes);
  for_vectors(groups, [&](int64_t i, auto count) { store(keys + i, keys_at(i, count)); });
  for (int32_t first = groups; first < length; first += groups) {
    for_vectors(min(groups, length - first), [&](int64_t i, auto count) {
      store(keys + i, max(load<Ints>(keys + i), keys_at(first + i, count)));
    });
  }
  rank_keys(keys, groups, k, order);
  if (groups == length) return void(std::memcpy(positions, order, k * sizeof *order));
  int32_t bar = keys[order[k - 1]] - 1;
  int32_t count = 0;
  const auto keep_best = [&] {
    store(keys + count, Ints{});
    rank_keys(keys, count, k, order);
    for (int32_t i = 0; i < k; ++i) positions[i] = found[order[i]];
  };
  for_vectors(length, [&](int64_t first, auto some) __attribute__((always_inline)) {
    const Ints next = keys_at(first, some);
    if (!any(next > bar)) return;
    for (uint32_t hits = sum_of_lanes((next > bar) & (splat(1) << lane_indices())); hits != 0;
         hits &= hits - 1) {
      keys[count] = next[__builtin_ctz(hits)];
      found[count++] = static_cast<int32_t>(first) + __builtin_ctz(hits);
    }
    if (count < 3 * k) return;
    keep_best();
    for (int32_t i = 0; i < k; ++i) order[i] = keys[order[i]];
    std::memcpy(keys, order, k * sizeof *keys);
    std::memcpy(found, positions, k * sizeof *found);
    bar = keys[(count = k) - 1];
  });
  keep_best();
}

}  // namespace

template <>
const ReduceKernels& compiled<ReduceKernels, kIsa>() {
  static constexpr ReduceKernels table = {reduce, locate, accumulate, choose, kMostChosen};
  return table;
}

}  // namespace tercel::cpu
