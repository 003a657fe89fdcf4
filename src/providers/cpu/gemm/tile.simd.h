// The micro-kernel, written once over a format's Math. That is a struct with:
//   Sums, Words           vector types
//   spread(pointer)       one word in every lane
//   add_products(sums, a, b)
// and, only where they apply:
//   lane(row, word, v, vectors)   if the CPU multiplies by one lane of a register, as Arm does: what vector v
//                         is multiplied by, out of several words of a row
//   next(panel)           if the panel does not hold Words as they are: reads some, and moves on
//   kWordBytes            if a word of a row is not four bytes
//   kStep, start(...), step(...)  if several words are multiplied together, as in formats/pairing.simd.h
//   to_floats(sums)       if the epilogue can be applied in registers
//   convert(...)          instead of that, where the block and the epilogue say how
//   fused<vectors, rows>  if it has a FusedKernel of its own
//   multiply_tile<vectors, rows>  if its sums are not what the tile leaves in memory
#pragma once

#include "providers/cpu/gemm/format.simd.h"
#include "providers/cpu/simd/activation.h"
#include "providers/cpu/simd/slide.h"

namespace tercel::cpu {
namespace {

template <class Math>
constexpr bool kByLanes = requires { &Math::lane; };
template <class Math>
constexpr bool kHasOwnTile = requires { Math::template multiply_tile<1, 1>({}, nullptr, nullptr); };

struct FloatMath {
  using Sums = Floats;
  using Words = Floats;
  TERCEL_INLINE static Floats spread(const std::byte* word) { return splat(load<float>(word)); }
#ifdef __aarch64__
  TERCEL_INLINE static Floats lane(Floats row, int word, int /*v*/, int /*vectors*/) {
    return splat(row[word]);
  }
#endif
  TERCEL_INLINE static Floats add_products(Floats sums, Floats a, Floats b) { return fma(a, b, sums); }
  TERCEL_INLINE static Floats to_floats(Floats sums) { return sums; }
};

/// Two int16 to a word. The sums wrap.
struct Int16Math {
  using Sums = Ints;
  using Words = Int16s;
  TERCEL_INLINE static Int16s spread(const std::byte* word) {
    return bits_as<Int16s>(splat(load<int32_t>(word)));
  }
  TERCEL_INLINE static Ints add_products(Ints sums, Int16s a, Int16s b) { return dot_int16(sums, a, b); }
};

/// Prefetches `step` bytes for each of kWords words, and moves on. With many tiles to share the work, one
/// cache line covers that. With few, it can be as much as the panel's own words take.
template <int kWords, int kVectors>
TERCEL_INLINE void prefetch_along(const std::byte*& next, int64_t step) {
  __builtin_prefetch(next, 0, 2);
#ifdef __x86_64__  // Only there has the branch been measured to pay.
  if (__builtin_expect(kWords * step > 64, 0)) {
    TERCEL_UNROLL for (int at = 64; at < kWords * kVectors * kVectorBytes; at += 64)
        __builtin_prefetch(next + at, 0, 2);
  }
#endif
  next += kWords * step;
}

/// A block of sums in registers.
template <class Math, int kVectors, int kRows>
struct Tile {
  using Sums = typename Math::Sums;
  using Words = typename Math::Words;
  static constexpr int kStep = [] {
    if constexpr (requires { Math::kStep; }) return Math::kStep;
    return 1;
  }();
  static constexpr int kWordBytes = [] {
    if constexpr (requires { Math::kWordBytes; }) return Math::kWordBytes;
    return 4;
  }();

  /// Whether multiply_deferring() suits it. Paired products leave no idle pipes for a deferred SiLU.
  static constexpr bool kCanDefer = kStep == 1 && !kHasOwnTile<Math>;

  Sums sums[kRows][kVectors];

  TERCEL_INLINE static Words next(const std::byte*& panel) {
    if constexpr (requires { &Math::next; }) {
      return Math::next(panel);
    } else {
      return *reinterpret_cast<const Words*>(std::exchange(panel, panel + sizeof(Words)));
    }
  }

  template <class Body>
  TERCEL_INLINE void each(const Body& body) {
    TERCEL_UNROLL for (int r = 0; r < kRows; ++r) {
      TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) body(sums[r][v], r, v);
    }
  }

  /// Loads each row once and multiplies by its lanes, so that the multipliers spend no time on broadcasts.
  template <int kWords>
  TERCEL_INLINE void step_by_lanes(const std::byte* const* rows, int64_t offset, const std::byte*& panel) {
    Words a[kRows];
    TERCEL_UNROLL for (int r = 0; r < kRows; ++r) {
      a[r] =
          kWords == 1 ? bits_as<Words>(Ints{load<int32_t>(rows[r] + offset)}) : load<Words>(rows[r] + offset);
    }
    TERCEL_UNROLL for (int i = 0; i < kWords * kVectors; ++i) {
      const int v = i % kVectors;
      const Words b = next(panel);
      TERCEL_UNROLL for (int r = 0; r < kRows; ++r) sums[r][v] =
          Math::add_products(sums[r][v], Math::lane(a[r], i / kVectors, v, kVectors), b);
    }
  }

  TERCEL_INLINE void step(const std::byte* const* rows, int64_t offset, const std::byte*& panel) {
    if constexpr (kStep > 1) {
      Math::step(sums, rows, offset, panel);
    } else if constexpr (kByLanes<Math>) {
      step_by_lanes<1>(rows, offset, panel);
    } else {
      Words b[kVectors];
      TERCEL_UNROLL for (Words& words : b) words = next(panel);
      each([&](Sums& sum, int r, int v) __attribute__((always_inline)) {
        sum = Math::add_products(sum, Math::spread(rows[r] + offset), b[v]);
      });
    }
  }

  /// Adds the job's products to the sums.
  TERCEL_INLINE void accumulate(const TileJob& job, const std::byte* const* row_pointers,
                                const std::byte*& prefetch) {
    const std::byte* rows[kRows];
    TERCEL_UNROLL for (int r = 0; r < kRows; ++r) rows[r] = row_pointers[r];
    const std::byte* panel = job.panel;
    const int64_t* run = job.runs;
    const int64_t prefetch_step = job.prefetch_step;
    int64_t offset = *run + kWordBytes * job.skipped;
    int64_t words = min(job.run_words - job.skipped, job.words);
    for (int64_t left = job.words;; offset = *++run, words = min(job.run_words, left)) {
      const int64_t end = offset + kWordBytes * words;
      if constexpr (kByLanes<Math>) {
        const int64_t whole_end = end - (words & (kLanes - 1)) * 4;
        _Pragma("GCC unroll 1") for (; offset != whole_end; offset += kVectorBytes) {
          asm("" : "+r"(offset));
          prefetch_along<kLanes, kVectors>(prefetch, prefetch_step);
          step_by_lanes<kLanes>(rows, offset, panel);
        }
      }
      if (!kByLanes<Math> || offset != end) {
        _Pragma("GCC unroll 1") do {
          // The empty asm makes the compiler keep one index for all rows. Otherwise it sets up a pointer for
          // each row at every run.
          asm("" : "+r"(offset));
          prefetch_along<kStep, kVectors>(prefetch, prefetch_step);
          step(rows, offset, panel);
          offset += kWordBytes * kStep;
        }
        while (offset != end);
      }
      if ((left -= words) == 0) return;
    }
  }

  TERCEL_INLINE void start(const TileJob& job, const std::byte* const* rows) {
    if (const auto* initial = static_cast<const Sums*>(job.initial)) {
      each([&](Sums& sum, int r, int v) {
        sum = initial[v];
        if constexpr (kStep > 1) sum = Math::start(sum, rows[r], v);
      });
    } else {
      each([](Sums& sum, int, int) { sum = Sums{}; });
    }
  }

  /// `earlier` has the sums of the pieces before, if the job has no initial sums.
  TERCEL_INLINE void multiply(const TileJob& job, const std::byte* const* rows, const Sums* earlier,
                              const std::byte*& prefetch) {
    if constexpr (kHasOwnTile<Math>) {
      TileJob own = job;
      own.prefetch = std::exchange(prefetch, prefetch + job.prefetch_step * job.words);
      Sums stored[kRows * kVectors];
      if (!job.initial) std::memcpy(stored, earlier, sizeof stored);
      Math::template multiply_tile<kVectors, kRows>(own, rows, stored);
      each([&](Sums& sum, int r, int v) { sum = stored[r * kVectors + v]; });
    } else {
      start(job, rows);
      accumulate(job, rows, prefetch);
      if (!job.initial) each([&](Sums& sum, int r, int v) { sum += earlier[r * kVectors + v]; });
    }
  }
};

template <class Math, int kVectors, int kRows>
void multiply_tile(const TileJob& job, const std::byte* const* rows, void* destination) {
  using Sums = typename Math::Sums;
  Tile<Math, kVectors, kRows> tile;
  const std::byte* prefetch = job.prefetch;
  tile.multiply(job, rows, static_cast<const Sums*>(destination), prefetch);
  tile.each([&](Sums sum, int r, int v) { static_cast<Sums*>(destination)[r * kVectors + v] = sum; });
}

/// Calls body(value, address, count) for each vector of a block that lies over `rows`.
template <int kRows, int kVectors, class T, class Body>
TERCEL_INLINE void over_rows(Floats (&block)[kRows][kVectors], Pitched<T> rows, int64_t row, int64_t column,
                             int64_t columns, const Body& body) {
  T* line = rows.at(row, column);
  TERCEL_UNROLL for (int r = 0; r < kRows; ++r, line += rows.pitch) {
    asm("" : "+r"(line));
    TERCEL_UNROLL for (int v = 0; v < kVectors; ++v)
        body(block[r][v], line + v * kLanes, v + 1 < kVectors ? kLanes : columns - v * kLanes);
  }
}

/// Whether tile_epilogue() supports this epilogue. It handles the common activations (all of them with
/// kSharesRareActivations), and an `after` that is added.
TERCEL_INLINE bool can_fuse(const EpilogueArgs& epilogue) {
  return (kSharesRareActivations || epilogue.activation.is_common()) &&
         !(epilogue.after.data && epilogue.after_multiplies);
}

/// Prefetches a tile's output and epilogue operand, so that their cache misses overlap its multiplications.
template <int kRows, int kVectors>
TERCEL_INLINE void prefetch_operands(const EpilogueArgs& epilogue, int64_t row, int64_t column) {
  // It takes the last vector of each 64 bytes. If the first lies in another line, the panel before has met
  // that.
  const auto over_lines = [&](auto rows, const auto& prefetch) TERCEL_INLINED {
    auto* line = rows.at(row, column);
    TERCEL_UNROLL for (int r = 0; r < kRows; ++r, line += rows.pitch) {
      asm("" : "+r"(line));
      TERCEL_UNROLL for (int v = (kVectors - 1) % (64 / kVectorBytes); v < kVectors; v += 64 / kVectorBytes)
          prefetch(line + v * kLanes);
    }
  };
  over_lines(epilogue.output, [](const float* at) { prefetch_to_write(at); });
  const Pitched<const float> operand = epilogue.before.data ? epilogue.before : epilogue.after;
  if (operand.data && operand.data != epilogue.output.data)
    over_lines(operand, [](const float* at) { __builtin_prefetch(at); });
}

[[maybe_unused]] constexpr auto kAddOperand = [](Floats& value, const float* at, int64_t count) {
  value += load_some(at, count);
};

/// Applies the part of the epilogue that comes before the activation. The tile starts at row `done` of the
/// block.
template <class Math, int kVectors, int kRows>
TERCEL_INLINE void preactivate(Tile<Math, kVectors, kRows>& tile, Floats (&values)[kRows][kVectors],
                               const TileSums& block, const EpilogueArgs& epilogue, int64_t done, int64_t row,
                               int64_t column) {
  using Sums = typename Math::Sums;
  if constexpr (requires { &Math::to_floats; }) {
    tile.each([&](Sums sum, int r, int v) { values[r][v] = Math::to_floats(sum); });
  } else {
    Math::convert(tile.sums, values, block, epilogue, done, column);
  }
  if (block.row_scales) {
    tile.each([&](Sums, int r, int v) {
      values[r][v] = fma(values[r][v], load(block.column_scales + v * kLanes) * block.row_scales[done + r],
                         load(block.bias + v * kLanes));
    });
  }
  if (epilogue.before.data) over_rows(values, epilogue.before, row, column, block.columns, kAddOperand);
}

/// Applies the epilogue in registers.
template <class Math, int kVectors, int kRows>
TERCEL_INLINE void tile_epilogue(Tile<Math, kVectors, kRows>& tile, const TileSums& block,
                                 const EpilogueArgs& epilogue, int64_t done, int64_t row, int64_t column) {
  Floats values[kRows][kVectors];
  preactivate(tile, values, block, epilogue, done, row, column);
  activate<true>(epilogue.activation, values);
  if (epilogue.after.data) over_rows(values, epilogue.after, row, column, block.columns, kAddOperand);
  over_rows(values, epilogue.output, row, column, block.columns,
            [](Floats& value, float* at, int64_t count) { store_some(at, value, count); });
}

/// Multiplies as multiply_fused() does, but defers each tile's SiLU to the first steps of the next tile, with
/// kRowSteps of them for each row. Returns false if the job does not suit that.
template <class Math, int kVectors, int kRows, int kRowSteps>
[[gnu::noinline]] bool multiply_deferring(const TileJob& given, const std::byte* const* row_pointers,
                                          const TileSums& block, const EpilogueArgs& epilogue,
                                          int64_t first_row, int64_t column) {
  constexpr int kSteps = kRows * kRowSteps;
  const TileJob job = given;
  // Shallow tiles leave little time between them, so the first run has a loop of its own.
  const int64_t run_words = min(job.run_words, job.words);
  if (!job.initial || run_words < kSteps || block.rows <= kRows || block.columns < kVectors * kLanes)
    return false;
  const int64_t start = *job.runs, end = start + run_words * Tile<Math, kVectors, kRows>::kWordBytes;
  TileJob rest = job;
  rest.runs += 1, rest.words -= run_words;

  Floats deferred[kRows][kVectors];
  const int64_t pitch = bytes_of(epilogue.output.pitch),
                after_pitch = epilogue.after.data ? bytes_of(epilogue.after.pitch) : 0;
  float* output = epilogue.output.at(first_row, column);
  const float* after = epilogue.after.data ? epilogue.after.at(first_row, column) : nullptr;
  const auto store_deferred = [&](const auto& activated) TERCEL_INLINED {
    _Pragma("GCC unroll 1") for (const auto& sums : deferred) {
      TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) {
        Floats value = activated(sums[v], v);
        // As in prefetch_operands(), but for the row that is stored one tile later.
        const bool ends_line = (kVectors - 1 - v) % (64 / kVectorBytes) == 0;
        if (__builtin_expect(after != nullptr, 0)) {
          if (ends_line) __builtin_prefetch(after + kRows * after_pitch / 4 + v * kLanes);
          value += load(after + v * kLanes);
          if (v + 1 == kVectors) advance(after, after_pitch);
        }
        if (ends_line) prefetch_to_write(reinterpret_cast<std::byte*>(output + v * kLanes) + kRows * pitch);
        store(output + v * kLanes, value);
      }
      advance(output, pitch);
    }
  };

  const DeferredSilu<1> deferred_silu;
  const bool has_terms =
      block.row_scales || epilogue.before.data || !std::is_same_v<typename Math::Sums, Floats>;
  const std::byte* prefetch = job.prefetch;
  Tile<Math, kVectors, kRows> tile;
  prefetch_operands<kRows, kVectors>(epilogue, first_row, column);
  tile.start(job, row_pointers);
  tile.accumulate(job, row_pointers, prefetch);
  for (const std::byte *const *next = row_pointers, *const *last = next + block.rows - kRows;;) {
    if (__builtin_expect(has_terms, 0)) {
      const int64_t done = next - row_pointers;
      if (epilogue.before.data)
        prefetch_operands<kRows, kVectors>(epilogue, first_row + done + kRows, column);
      Floats values[kRows][kVectors];
      preactivate(tile, values, block, epilogue, done, first_row + done, column);
      tile.each([&](auto, int r, int v) { deferred[r][v] = values[r][v]; });
    } else {
      tile.each([&](auto sum, int r, int v) { deferred[r][v] = bits_as<Floats>(sum); });
    }
    if (next == last) break;
    next += kRows;
    const std::byte* rows[kRows];
    TERCEL_UNROLL for (int r = 0; r < kRows; ++r) rows[r] = next[r];
    tile.start(job, rows);
    const std::byte* panel = job.panel;
    int64_t offset = start;
    const auto step = [&]() TERCEL_INLINED {
      asm("" : "+r"(offset));
      tile.step(rows, offset, panel);
      tile.each([](auto& sum, int, int) { settle(sum); });
    };
    store_deferred([&](const Floats& value, int v) TERCEL_INLINED {
      TERCEL_UNROLL for (int i = 0; i < kRowSteps; ++i) {
        if (i * kVectors / kRowSteps != v) continue;
        if (i == 0 && kRowSteps > kVectors) prefetch_along<kRowSteps, kVectors>(prefetch, job.prefetch_step);
        step();
        offset += tile.kWordBytes;
      }
      return deferred_silu(value);
    });
    _Pragma("GCC unroll 1") for (; offset != end; offset += tile.kWordBytes) {
      prefetch_along<1, kVectors>(prefetch, job.prefetch_step);
      step();
    }
    if (__builtin_expect(rest.words > 0, 0)) {
      rest.panel = panel;
      tile.accumulate(rest, rows, prefetch);
    }
  }
  store_deferred([&](const Floats& value, int) TERCEL_INLINED { return deferred_silu(value); });
  return true;
}

/// The FusedKernel for floats.
template <class Math, int kVectors, int kRows>
bool multiply_fused(const TileJob& job, const std::byte* const* rows, const TileSums& block,
                    const EpilogueArgs& epilogue, int64_t first_row, int64_t column) {
  if (!can_fuse(epilogue)) return false;
  if constexpr (kDefersSilu && Tile<Math, kVectors, kRows>::kCanDefer) {
    // With two steps for each vector, the activation's loads fit between those of the products.
    constexpr int kFew = min(kVectors, 2);
    if (can_defer(epilogue.activation) &&
        (multiply_deferring<Math, kVectors, kRows, 2 * kFew>(job, rows, block, epilogue, first_row, column) ||
         multiply_deferring<Math, kVectors, kRows, kFew>(job, rows, block, epilogue, first_row, column)))
      return true;
  }
  const auto* earlier = static_cast<const typename Math::Sums*>(block.sums);
  const std::byte* prefetch = job.prefetch;
  for (int64_t done = 0; done < block.rows; done += kRows) {
    prefetch_operands<kRows, kVectors>(epilogue, first_row + done, column);
    Tile<Math, kVectors, kRows> tile;
    tile.multiply(job, rows + done, earlier + done * kVectors, prefetch);
    tile_epilogue(tile, block, epilogue, done, first_row + done, column);
  }
  return true;
}

template <class Math, int kVectors, int kRows>
constexpr Microkernel microkernel() {
  if constexpr (kHasOwnTile<Math>) {
    return Math::template multiply_tile<kVectors, kRows>;
  } else {
    return multiply_tile<Math, kVectors, kRows>;
  }
}

/// The most rows whose sums leave registers for the panel's vectors, a row's word and `spare` temporaries.
template <class Math>
constexpr int tallest_tile(int vectors, int spare) {
#if defined(__wasm__) && !defined(__wasm_relaxed_simd__)
  ++spare;  // Browsers keep a register for themselves.
#endif
  const int rows = kByLanes<Math> ? (kRegisters - 2 - vectors % 2 * spare) / (vectors + 1)
                                  : (kRegisters - vectors - 1 - spare) / vectors;
  return rows < kMostTileRows ? rows : kMostTileRows;
}

/// Adds the tiles of one width.
template <class Math, int kVectors, int kTallest>
constexpr void add_tiles(TileSet& tiles) {
  tiles.widest = kVectors;
  tiles.tallest[kVectors] = kTallest;
  [&]<int... kRow>(std::integer_sequence<int, kRow...>) {
    ((tiles.kernel[kVectors][kRow + 1] = microkernel<Math, kVectors, kRow + 1>()), ...);
  }(std::make_integer_sequence<int, kTallest>{});
  if constexpr (requires { &Math::to_floats; })
    tiles.fused[kVectors] = multiply_fused<Math, kVectors, kTallest>;
  if constexpr (requires { &Math::template fused<kVectors, kTallest>; })
    tiles.fused[kVectors] = Math::template fused<kVectors, kTallest>;
}

/// `kSpare` is how many registers add_products() needs, or lane() for an odd number of vectors.
template <class Math, int kSpare = 0, int kWidest = kRegisters / 8>
constexpr TileSet make_tiles() {
  TileSet tiles;
  if constexpr (kWidest > 1) tiles = make_tiles<Math, kSpare, kWidest - 1>();
  add_tiles<Math, kWidest, tallest_tile<Math>(kWidest, kSpare)>(tiles);
  return tiles;
}

template <class Math, int kPanelVectors, int kRows>
void multiply_wide(const TileJob& job, const std::byte* const* rows, void* destination) {
  using Sums = typename Math::Sums;
  const auto* weights = reinterpret_cast<const typename Math::Words*>(job.panel);
  Tile<Math, kWideSums / kRows / kPanelVectors * kPanelVectors, kRows> tile;
  tile.each([&](Sums& sum, int, int v) { sum = static_cast<const Sums*>(job.initial)[v]; });
  for (int64_t k = 0; k < job.words; ++k, weights += kPanelVectors) {
    tile.each([&](Sums& sum, int r, int v) {
      sum = Math::add_products(sum, Math::spread(rows[r] + job.runs[0] + 4 * k),
                               weights[v / kPanelVectors * kPanelVectors * job.words + v % kPanelVectors]);
    });
  }
  std::memcpy(destination, tile.sums, sizeof tile.sums);
}

template <class Math, int kWidest>
constexpr TileSet with_wide_tiles(TileSet tiles) {
  tiles.wide[1] = multiply_wide<Math, kWidest, 1>;
  tiles.wide[2] = multiply_wide<Math, kWidest, 2>;
  return tiles;
}

/// The row_cycles of a format that takes one multiply-add instruction for each word.
inline Cycles one_step_per_word(const PackedView& matrix) {
  // A panel of one vector is bound by its loads: it has nine for every eight multiply-adds.
  const double vectors = max(static_cast<double>(matrix.vectors), 9.0 / 8);
  return machine().multiply_adds(static_cast<double>(matrix.words * kLanes) * vectors);
}

/// The scale_depths of a format of floats, with kDepths to a word and `vectors` of each word in the panel.
template <class Math, int kDepths>
void scale_depths(const void* panel, int64_t depth, int vectors, const float* factors, void* destination) {
  const auto* from = static_cast<const Floats*>(panel);
  auto* to = static_cast<Floats*>(destination);
  for (int64_t k = 0; k < depth; k += kDepths) {
    const Floats factor = Math::spread(reinterpret_cast<const std::byte*>(factors + k));
    for (int v = 0; v < vectors; ++v) *to++ = *from++ * factor;
  }
}

}  // namespace
}  // namespace tercel::cpu
