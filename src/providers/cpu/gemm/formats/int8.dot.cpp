// Int8 weights for rows of uint8, with exact sums: four to a word, or two where they must be widened.
#include "providers/cpu/gemm/formats/int8_tile.simd.h"

namespace tercel::cpu {
namespace {

#if defined(__AVX512VNNI__) || defined(__AVXVNNI__) || defined(TERCEL_WASM_VNNI)
constexpr Int8Layout kLayout = {.element = 1, .group = 4, .offset = 0};
#elif defined(__ARM_FEATURE_MATMUL_INT8)
constexpr Int8Layout kLayout = {.element = 1, .group = 8, .offset = 128};
#elif defined(__ARM_FEATURE_DOTPROD)
constexpr Int8Layout kLayout = {.element = 1, .group = 4, .offset = 128};
#else
constexpr Int8Layout kLayout = {.element = 2, .group = 2, .offset = 0};
#endif

/// A word holds four int8, or two that are widened to int16.
struct Int8Math : FusesInt8<Int8Math> {
  TERCEL_INLINE static Ints spread(const std::byte* word) { return splat(load<int32_t>(word)); }
#ifdef __ARM_FEATURE_DOTPROD
  TERCEL_INLINE static Ints lane(Ints row, int word, int /*v*/, int /*vectors*/) { return splat(row[word]); }
#endif
  TERCEL_INLINE static Ints add_products(Ints sums, Ints a, Ints b) {
#ifdef TERCEL_DOT_BYTES
    return dot_int8(sums, a, b);
#else
    return dot_int16(sums, bits_as<Int16s>(a), bits_as<Int16s>(b));
#endif
  }
};

TERCEL_INLINE const uint8_t* run_of(const std::byte* row, const Stencil& stencil, int64_t run) {
  return reinterpret_cast<const uint8_t*>(row + stencil.runs[run]);
}

/// May write two vectors beyond the row.
TERCEL_INLINE void prepare_row(const std::byte* row, const Stencil& stencil, std::byte* to) {
  for (int64_t run = 0; run < stencil.run_count; ++run, to += stencil.run_length * kLayout.element) {
    for_byte_vectors(stencil.run_length, [&](int64_t k, auto count) {
      const Bytes x = load_bytes(run_of(row, stencil, run) + k, count);
      if constexpr (kLayout.element == 1) {
        store(to + k, x ^ uint8_t{kLayout.offset});
      } else {
        using Wide = int16_t __attribute__((vector_size(2 * kVectorBytes)));
        store(to + 2 * k, __builtin_convertvector(x, Wide));
      }
    });
  }
}

#if defined(__ARM_FEATURE_MATMUL_INT8)

/// `smmla` takes eight elements of two rows and of two columns, and adds up their two by two products.
struct MatrixMath {
  using Sums = Ints;
  using Words = Ints;
  static constexpr int kWordBytes = 16;
  TERCEL_INLINE static Ints spread(const std::byte* word) { return load<Ints>(word); }
  TERCEL_INLINE static Ints add_products(Ints sums, Ints a, Ints b) {
    return vmmlaq_s32(sums, bits_as<int8x16_t>(a), bits_as<int8x16_t>(b));
  }
};

/// Interleaves each row with the next, in place, so that a tile may start at any row.
void pair_rows(std::byte* row, int64_t pitch, int64_t count, int64_t depth) {
  for (int64_t r = 0; r < count; ++r, row += pitch) {
    const std::byte* next = r + 1 < count ? row + pitch : row;
    for (int64_t k = (depth - 1) / 16 * 16; k >= 0; k -= 16) {
      const auto own = load<uint64x2_t>(row + k);
      const auto other = load<uint64x2_t>(next + k);
      store(row + 2 * k, vzip1q_u64(own, other));
      store(row + 2 * k + 16, vzip2q_u64(own, other));
    }
  }
}

/// Converts between the vectors of two rows and `smmla`'s two-by-two blocks, in either direction.
TERCEL_INLINE Ints halves(Ints a, Ints b, int half) {
  return half == 0 ? __builtin_shufflevector(a, b, 0, 1, 4, 5) : __builtin_shufflevector(a, b, 2, 3, 6, 7);
}

template <int kVectors, int kRows>
void multiply_row_pairs(const TileJob& given, const std::byte* const* rows, void* destination) {
  constexpr int kPairs = (kRows + 1) / 2;
  auto* sums = static_cast<Ints*>(destination);
  const auto start = [&](int r, int v) {
    return given.initial ? static_cast<const Ints*>(given.initial)[v]
                         : sums[min(r, kRows - 1) * kVectors + v];
  };
  Tile<MatrixMath, 2 * kVectors, kPairs> tile;
  const std::byte* pairs[kPairs];
  TERCEL_UNROLL for (int p = 0; p < kPairs; ++p) pairs[p] = rows[2 * p];
  tile.each(
      [&](Ints& sum, int p, int v) { sum = halves(start(2 * p, v / 2), start(2 * p + 1, v / 2), v % 2); });
  const std::byte* prefetch = given.prefetch;
  tile.accumulate({given.runs, given.run_words / 2, given.skipped / 2, given.words / 2, given.panel, nullptr,
                   nullptr, 2 * given.prefetch_step},
                  pairs, prefetch);
  TERCEL_UNROLL for (int i = 0; i < kRows * kVectors; ++i) {
    const Ints* pair = tile.sums[i / kVectors / 2] + i % kVectors * 2;
    sums[i] = halves(pair[0], pair[1], i / kVectors % 2);
  }
}

constexpr TileSet kTiles = []<int... kTile>(std::integer_sequence<int, kTile...>) {
  TileSet tiles = {.widest = 3, .tallest = {0, 8, 8, 8}};
  ((tiles.kernel[kTile / 8 + 1][kTile % 8 + 1] = multiply_row_pairs<kTile / 8 + 1, kTile % 8 + 1>), ...);
  return tiles;
}(std::make_integer_sequence<int, 3 * 8>{});

#elif defined(TERCEL_DOT_BYTES)
constexpr TileSet kTiles = make_tiles<Int8Math>();
#else
constexpr TileSet kTiles = make_tiles<Int8Math, 1>();
#endif

#ifndef TERCEL_DOT_BYTES
constexpr TileSet kPairTiles = kTiles;
#elif defined(__x86_64__)
constexpr TileSet kPairTiles = make_tiles<Int16Math>();
#else
// Here int16 products take at least four times as long as int8 ones, which no Winograd transform wins back.
constexpr TileSet kPairTiles = {};
#endif

void gather_pairs(const PackedView& matrix, const Panel& panel, const MatrixView& source, void* packed) {
  const auto* from = static_cast<const int32_t*>(source.data) + panel.column;
  auto* to = static_cast<Ints*>(packed);
  for (int64_t word = 0; word < matrix.words; ++word, from += source.depth_stride) {
    for (int v = 0; v < panel.vectors; ++v) *to++ = load<Ints>(from + v * kLanes);
  }
}

/// Each row's sum, less the layout's offset for each element.
void sum_rows(const std::byte* const* rows, int64_t count, const Stencil& given, uint32_t* sums) {
  const Stencil stencil = given;
  const auto offsets = static_cast<uint32_t>(kLayout.offset * stencil.run_count * stencil.run_length);
  // Four rows at a time share the folding of lanes, which takes longer than a short row does.
  for (int64_t first = 0; first < count; first += 4) {
    Ints parts[4] = {};
    for (int64_t run = 0; run < stencil.run_count; ++run) {
      for_byte_vectors(stencil.run_length, [&](int64_t k, auto some) TERCEL_INLINED {
        TERCEL_UNROLL for (int r = 0; r < 4; ++r) parts[r] =
            add_bytes(parts[r], load_bytes(run_of(rows[min(first + r, count - 1)], stencil, run) + k, some));
      });
    }
    store_some(reinterpret_cast<float*>(sums + first),
               bits_as<Floats>(bits_as<Words>(fold_each(parts, kAdd)) - offsets),
               min<int64_t>(count - first, 4));
  }
}

constexpr bool kPairsRows = kLayout.group == 8;
constexpr bool kReadsInPlace = kLayout.element == 1 && kLayout.offset == 0;

void prepare_rows(const PackedView& matrix, Rows& rows, std::byte* prepared, int64_t pitch, void* terms,
                  float* /*spare*/) {
  const Stencil stencil = rows.stencil;
  if (matrix.needs_row_sums) {
    sum_rows(rows.pointers, rows.count, stencil, static_cast<uint32_t*>(terms));
    rows.sums = static_cast<uint32_t*>(terms);
  }
  for (int64_t r = 0; r < rows.count && !kReadsInPlace; ++r)
    prepare_row(rows.pointers[r], stencil, prepared + r * pitch);
#if defined(__ARM_FEATURE_MATMUL_INT8)
  pair_rows(prepared, pitch, rows.count, stencil.run_count * stencil.run_length);
#endif
}

/// Four depths of each of a panel's columns, as signed bytes. The matrix has each tap's channels padded with
/// zeros to a multiple of four.
TERCEL_INLINE void gather_four(const MatrixView& source, const Panel& panel, int64_t tap, int64_t channel,
                               int64_t count, Ints (&words)[4]) {
  const uint8_t flip = source.dtype == DType::UInt8 ? 128 : 0;
  const int64_t step = source.taps * source.depth_stride;
  const uint8_t* from = static_cast<const uint8_t*>(source.data) + panel.column * source.column_stride +
                        tap * source.depth_stride + channel * step;
  if (source.column_stride == 1) {
    Bytes lines[4] = {};
    TERCEL_UNROLL for (int i = 0; i < 4; ++i) {
      if (i < count) lines[i] = load_bytes(from + i * step, min<int64_t>(panel.columns, kVectorBytes)) ^ flip;
    }
    return interleave(lines, words);
  }
  alignas(Ints) uint8_t bytes[4 * kLanes][4] = {};
  for (int64_t n = 0; n < panel.columns; ++n, from += source.column_stride) {
    TERCEL_UNROLL for (int i = 0; i < 4; ++i) {
      if (i < count) bytes[n][i] = from[i * step] ^ flip;
    }
  }
  std::memcpy(words, bytes, sizeof words);
}

/// Bytes `first` and `first + 1` of each word, as two int16.
TERCEL_INLINE Ints widened(Ints words, int first) {
  return (words << (24 - 8 * first) >> 24 & 0xFFFF) | words << (16 - 8 * first) >> 24 << 16;
}

void gather(const PackedView& matrix, const Panel& given_panel, const MatrixView& given_source,
            void* packed) {
  const MatrixView source = given_source;
  const Panel panel = given_panel;
  const int64_t channels = source.depth / source.taps;
  auto* to = static_cast<Ints*>(packed);
  Ints sums[4] = {};
  for (int64_t word = 0, tap = 0, channel = 0; word < matrix.words;
       word += kLayout.element * (kPairsRows ? 2 : 1)) {
    Ints fours[kPairsRows ? 2 : 1][4];
    TERCEL_UNROLL for (auto& four : fours) {
      gather_four(source, panel, tap, channel, tap < source.taps ? channels - channel : 0, four);
      if ((channel += 4) >= channels) channel = 0, ++tap;
    }
    TERCEL_UNROLL for (int v = 0; v < 4; ++v) {
      if (v >= panel.vectors) continue;
      const Ints first = kLayout.element == 2 ? widened(fours[0][v], 0) : fours[0][v];
      const Ints second = kLayout.element == 2 ? widened(fours[0][v], 2)
                          : kPairsRows         ? fours[kPairsRows][v]
                                               : Ints{};
      const Ints ones = splat(kLayout.element == 1 ? 0x01010101 : 0x00010001);
      sums[v] = Int8Math::add_products(Int8Math::add_products(sums[v], ones, first), ones, second);
      to[kPairsRows ? 2 * v : v] = kPairsRows ? zip_blocks<0>(first, second) : first;
      if (kPairsRows) to[2 * v + 1] = zip_blocks<1>(first, second);
      if (kLayout.element == 2) to[panel.vectors + v] = second;
    }
    to += panel.vectors * kLayout.element * (kPairsRows ? 2 : 1);
  }
  std::memcpy(static_cast<int32_t*>(matrix.initial) + panel.column, sums, panel.vectors * sizeof(Ints));
}

template <int kVectors>
void sum_taps(const WordTaps& given, Extent extent, const Int8EpilogueArgs& epilogue, int64_t row,
              int64_t column, void* destination) {
  constexpr int kPixels = kRegisters >= 32 ? (kVectors <= 2 ? kTapPixels : 4) : kVectors <= 2 ? 4 : 2;
  constexpr auto kOffsets = static_cast<int32_t>(0x01010101U * kLayout.offset);
  const WordTaps taps = given;
  const int64_t step = taps.stride * taps.pitch;
  auto* to = static_cast<Ints*>(destination);
  for (int64_t first = 0; first < extent.rows; first += kPixels) {
    Ints sums[kPixels][kVectors];
    each_vector<kPixels, kVectors>([&](int p, int v) { sums[p][v] = load<Ints>(taps.initial + v * kLanes); });
    int64_t tap = 0;
    do {
      const int32_t* input = taps.input + first * step + taps.offsets[tap] * taps.pitch;
      each_vector<kPixels, kVectors>([&](int p, int v) TERCEL_INLINED {
        sums[p][v] = Int8Math::add_products(sums[p][v], load<Ints>(input + p * step + v * kLanes) ^ kOffsets,
                                            load<Ints>(taps.weights + (tap * kVectors + v) * kLanes));
      });
    } while (++tap != taps.count);
    if (epilogue.only_requantizes()) {
      round_to_steps(sums, epilogue.scaling, column);
      store_steps(sums, epilogue.int8, row + first, column, extent.rows - first, extent.columns);
    } else {
      each_vector<kPixels, kVectors>([&](int p, int v) { *to++ = sums[p][v]; });
    }
  }
}

/// One step of the fastest format, on unknown `weights`. Gives the number of products in each lane.
TERCEL_INLINE int multiply_at_peak(Ints& sum, Ints weights) {
#if defined(__ARM_FEATURE_MATMUL_INT8)
  sum = MatrixMath::add_products(sum, weights, weights);
  return 8;
#elif defined(__AVX2__) && !defined(TERCEL_DOT_BYTES)
  // As in int8_clipped.dot.cpp, four results of the instruction are added before they are widened.
  Int16s part = {};
  TERCEL_UNROLL for (int word = 0; word < 4; ++word) {
    asm volatile("" : "+v"(weights));
    part += pair_products(weights, weights);
  }
  sum = dot_int16(sum, part, 1 + Int16s{});
  return 16;
#else
  sum = Int8Math::add_products(sum, sum, weights);
  return kLayout.per_word();
#endif
}

double exercise_multipliers(int64_t rounds) {
  constexpr int kChains = kRegisters - 4;
  Ints sums[kChains];
  TERCEL_UNROLL for (int i = 0; i < kChains; ++i) sums[i] = splat(static_cast<int32_t>(rounds + i));
  const Ints weights = sums[0];
  int products = 0;
  for (int64_t round = 0; round < rounds; ++round) {
    TERCEL_UNROLL for (Ints& sum : sums) products = multiply_at_peak(sum, weights);
  }
  TERCEL_UNROLL for (int i = 1; i < kChains; ++i) sums[0] ^= sums[i];
  // The result depends on the sums, so that they must be computed.
  return 2.0 * products * kLanes * kChains * static_cast<double>(rounds) + (max_of_lanes(sums[0]) & 1);
}

}  // namespace

using Format = DotFormat<struct Int8Weights>;

template <>
const Format& compiled<Format, kIsa>() {
#if defined(__wasm_relaxed_simd__) && !defined(TERCEL_WASM_VNNI)
  if (dots_whole_bytes()) return compiled<Format, Isa::AvxVnni>();
#endif
  static const Format format = {{
      .suffix = " int8",
      .tiles = kTiles,
      .epilogue = kernels<RequantizeKernels>().apply,
      .has_integer_sums = true,
      .row_cycles = one_step_per_word,
      .prepare_cycles = kReadsInPlace ? 0 : 2.0 * kLayout.element / kVectorBytes,
      .depth_multiple = kPairsRows ? 8 : 4,
      .depths_per_word = kLayout.per_word(),
      .gather = gather,
      .row_word_bytes = kReadsInPlace ? 0
                        : kPairsRows  ? 8
                                      : 4,
      .prepares_blocks = kPairsRows,
      .prepare_rows = prepare_rows,
  }};
  return format;
}

template <>
const Int8Kernels& compiled<Int8Kernels, kIsa>() {
#if defined(__wasm_relaxed_simd__) && !defined(TERCEL_WASM_VNNI)
  if (dots_whole_bytes()) return compiled<Int8Kernels, Isa::AvxVnni>();
#endif
  static constexpr Int8Kernels table = {
      kLayout,
      {.suffix = " int8", .tiles = kPairTiles, .row_cycles = one_step_per_word, .gather = gather_pairs},
      exercise_multipliers,
      {nullptr, sum_taps<1>, sum_taps<2>, sum_taps<3>, sum_taps<4>}};
  return table;
}

}  // namespace tercel::cpu
