// Exact int8 products without widening, for x86 CPUs that have `vpmaddubsw` but no VNNI.
//
// That instruction adds two products into an int16, and here up to eight of its results are added before they
// are widened. Such a sum fits if no activation exceeds a limit, which follows from the weights at its depth.
// So a base is subtracted from each row, the rest is clipped to those limits, and the few excesses are listed
// and multiplied separately. Longer sums are faster but have lower limits, so rows with many excesses take
// shorter sums, and in the end the widened kernels. A few rows do not repay widening the weights, so they are
// split into their two nibbles, which are within any limit.
#include "core/scratch.h"
#include "providers/cpu/gemm/formats/int8_tile.simd.h"

namespace tercel::cpu {
namespace {

#if defined(__AVX2__) && !defined(TERCEL_DOT_BYTES)

/// The number of words whose products are added in int16. Each level halves it.
constexpr int kLevels = 3, kLongestSum = 8, kShortestSum = kLongestSum >> (kLevels - 1);
/// The largest excess in one entry of the list. Two products of it with any weights fit an int16.
constexpr int kLargestExcess = 127;

/// A correction to one word of the row: four excesses of a byte each, whose products are added times `sign`.
struct Excess {
  int32_t bytes;
  int16_t sign;
  uint16_t word;
};

/// A prepared row is the clipped activations, a spare vector, and the list of excesses, which has at most
/// three entries for each word. A split row has its low nibbles in place of the activations, and its high
/// ones in place of the list. This header lies just before the row.
struct RowHeader {
  int32_t base = 0;
  int32_t excesses = 0;
  /// No later row of a block has longer sums, and shorter ones are always safe.
  int32_t sum_words = kLongestSum;
  bool is_split = false;
};

TERCEL_INLINE const RowHeader& header_of(const std::byte* row) {
  return reinterpret_cast<const RowHeader*>(row)[-1];
}

/// A panel's weights are followed by one more word, which holds the columns' sums.
TERCEL_INLINE int64_t weight_words(int64_t words) { return words - 1; }
TERCEL_INLINE int64_t list_offset(int64_t words) { return 4 * words + kVectorBytes; }

/// A byte for each depth.
TERCEL_INLINE std::byte* limits_of(const PackedView& matrix, int level) {
  return static_cast<std::byte*>(matrix.depth_terms) + level * 4 * weight_words(matrix.words);
}

TERCEL_INLINE Bytes saturated_difference(Bytes a, Bytes b) {
  return bits_as<Bytes>(TERCEL_X86(subs_epu8)(native(a), native(b)));
}

/// Adds the products of a row's base and excesses to its sums.
template <int kVectors>
TERCEL_INLINE void add_remainder(const std::byte* row, const Ints* panel, int64_t words, Ints* to) {
  const RowHeader header = header_of(row);
  if (header.base == 0 && header.excesses == 0) return;
  Ints sums[kVectors];
  TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) sums[v] =
      to[v] + panel[weight_words(words) * kVectors + v] * header.base;
  const auto* excess = reinterpret_cast<const Excess*>(row + list_offset(words));
  _Pragma("GCC unroll 1") for (const Excess* end = excess + header.excesses; excess != end; ++excess) {
    TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) {
      sums[v] = dot_int16(sums[v], pair_products(splat(excess->bytes), panel[excess->word * kVectors + v]),
                          excess->sign + Int16s{});
    }
  }
  TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) to[v] = sums[v];
}

/// Adds the products of clipped rows, or of split ones if kParts is 2. The registers hold the int16 sums, and
/// the int32 ones only where there is room.
template <int kVectors, int kRows, int kParts>
TERCEL_INLINE void multiply_parts(const TileJob& job, const std::byte* const* row_pointers, Ints* sums) {
  constexpr int kLines = kRows * kParts;
  const std::byte* lines[kLines];
  TERCEL_UNROLL for (int i = 0; i < kLines; ++i) lines[i] =
      row_pointers[i / kParts] + i % kParts * list_offset(job.run_words);
  const auto* panel = reinterpret_cast<const Ints*>(job.panel);
  const int64_t words = weight_words(job.run_words), end = 4 * min(job.skipped + job.words, words);
  int64_t offset = 4 * job.skipped;
  // Beside the sums and the weights, a row's word, a product and the constants need registers.
  constexpr bool kKeepsSums = (kLines + kRows) * kVectors + kVectors + 3 + kParts <= kRegisters;
  Ints kept[kRows * kVectors];
  if (job.initial) {
    Ints initial[kVectors];
    std::memcpy(initial, job.initial, sizeof initial);
    each_vector<kRows, kVectors>(
        [&](int r, int v) { (kKeepsSums ? kept : sums)[r * kVectors + v] = initial[v]; });
  } else if (kKeepsSums) {
    std::memcpy(kept, sums, sizeof kept);
  }
  const std::byte* prefetch = job.prefetch;
  const int64_t prefetch_step = job.prefetch_step;
  const int sum_words = kParts == 2 ? kLongestSum : header_of(lines[kLines - 1]).sum_words;
  const auto add_sums = [&]<int kWords>(std::integral_constant<int, kWords>) TERCEL_INLINED {
    if (kWords > sum_words) return;
    _Pragma("GCC unroll 1") for (; offset + 4 * kWords <= end; offset += 4 * kWords) {
      asm("" : "+r"(offset), "+r"(sums));
      prefetch_along<kWords, kVectors>(prefetch, prefetch_step);
      Int16s parts[kLines][kVectors];
      TERCEL_UNROLL for (int word = 0; word < kWords; ++word, panel += kVectors) {
        Ints b[kVectors];
        TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) b[v] = panel[v];
        TERCEL_UNROLL for (int i = 0; i < kLines; ++i) {
          const Ints a = splat(load<int32_t>(lines[i] + offset + 4 * word));
          TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) {
            parts[i][v] = word == 0 ? pair_products(a, b[v]) : parts[i][v] + pair_products(a, b[v]);
            settle(parts[i][v]);
            if (word + 1 < kWords || (i + 1) % kParts != 0) continue;
            const Ints high = kParts == 2 ? dot_int16(Ints{}, parts[i][v], 16 + Int16s{}) : Ints{};
            (kKeepsSums ? kept : sums)[i / kParts * kVectors + v] +=
                dot_int16(high, parts[i + 1 - kParts][v], 1 + Int16s{});
          }
        }
      }
    }
  };
  // The shorter sums also take what is left of the depth.
  [&]<int... kLevel>(std::integer_sequence<int, kLevel...>) TERCEL_INLINED {
    (add_sums(std::integral_constant<int, (kLongestSum >> kLevel)>{}), ...);
  }(std::make_integer_sequence<int, kLevels>{});
  if (kKeepsSums) std::memcpy(sums, kept, sizeof kept);
  // After the last piece, all of the panel is in the cache.
  if (kParts == 2 || job.skipped + job.words < job.run_words) return;
  TERCEL_UNROLL for (int r = 0; r < kRows; ++r)
      add_remainder<kVectors>(lines[r], panel - words * kVectors, job.run_words, sums + r * kVectors);
}

struct ClippedMath : FusesInt8<ClippedMath> {
  template <int kVectors, int kRows>
  [[gnu::noinline]] static void multiply_tile(const TileJob& job, const std::byte* const* rows,
                                              void* destination) {
    auto* sums = static_cast<Ints*>(destination);
    if (!header_of(rows[0]).is_split) return multiply_parts<kVectors, kRows, 1>(job, rows, sums);
    if constexpr (kRows <= 2) {
      multiply_parts<kVectors, kRows, 2>(job, rows, sums);
    } else {
      TileJob rest = job;
      rest.prefetch_step = 0;
      multiply_tile<kVectors, 2>(job, rows, sums);
      multiply_tile<kVectors, kRows - 2>(rest, rows + 2, sums + 2 * kVectors);
    }
  }
};

/// Leaves the columns as the widened format has them, for encode().
void gather(const PackedView& matrix, const Panel& panel, const MatrixView& source, void* plain) {
  PackedView widened = matrix;
  widened.words = matrix.depth / 2;
  int8_format()->gather(widened, panel, source, plain);
}

void encode(const PackedView& matrix, const Panel& panel, void* plain) {
  const auto two_bytes = [](Ints word) { return (word & 0xFF) | (word >> 8 & 0xFF00); };
  const auto* from = static_cast<const Ints*>(plain);
  auto* to = reinterpret_cast<Ints*>(panel.data);
  const int vectors = panel.vectors;
  for (int64_t word = 0; word < weight_words(matrix.words); ++word) {
    for (int64_t v = 0, i = 2 * word * vectors; v < vectors; ++v, ++i)
      *to++ = 4 * word < matrix.depth ? two_bytes(from[i]) | two_bytes(from[i + vectors]) << 16 : Ints{};
  }
  std::memcpy(to, static_cast<int32_t*>(matrix.initial) + panel.column, vectors * sizeof(Ints));
}

void decode(const PackedView& matrix, const Panel& panel, void* widened) {
  const int64_t vectors = panel.vectors, words = matrix.depth / 4;
  const auto* from = reinterpret_cast<const Bytes*>(panel.data);
  auto* to = static_cast<Int16s*>(widened);
  // Puts bytes kFirst and kFirst + 1 of each word in the high halves of its int16, and shifts them down.
  const auto two = []<int kFirst>(Bytes x, std::integral_constant<int, kFirst>) {
    return bits_as<Int16s>(shuffle(x, x, [](int i) { return i / 4 * 4 + kFirst + i % 4 / 2; })) >> 8;
  };
  for (int64_t word = 0; word < words; ++word, to += vectors) {
    for (int64_t v = 0; v < vectors; ++v, ++from, ++to) {
      to[0] = two(*from, std::integral_constant<int, 0>{});
      to[vectors] = two(*from, std::integral_constant<int, 2>{});
    }
  }
}

/// Trained weights have a mean magnitude of 15 to 30. Much larger ones would give limits that most rows
/// exceed.
bool has_small_weights(const MatrixView& source) {
  constexpr int64_t kLargestMean = 32, kMostSampledColumns = 16;
  const int64_t columns = min(source.columns, kMostSampledColumns);
  const auto* data = static_cast<const uint8_t*>(source.data);
  int64_t sum = 0;
  for (int64_t i = 0; i < columns; ++i) {
    const uint8_t* column = data + i * source.columns / columns * source.column_stride;
    for (int64_t k = 0; k < source.depth; ++k)
      sum +=
          __builtin_abs((column[k * source.depth_stride] ^ (source.dtype == DType::UInt8 ? 0 : 128)) - 128);
  }
  return sum <= kLargestMean * columns * source.depth;
}

/// Finds the limits for each depth. Of the weights that share an int16, it takes the largest sum of those of
/// one sign in any column, and divides INT16_MAX by it.
void find_limits(const PackedView& matrix) {
  // A longest sum and its parts form a binary tree, which is stored level by level from index 1.
  constexpr int kNodes = 1 << kLevels;
  const auto node_of = [](int64_t word, int level) {
    return (kLongestSum + word % kLongestSum) / (kLongestSum >> level);
  };
  const int64_t words = weight_words(matrix.words), trees = (words + kLongestSum - 1) / kLongestSum;
  Scratch scratch;
  auto* peaks = scratch.take<Int16s[kNodes]>(trees);
  std::memset(peaks, 0, trees * sizeof *peaks);
  for (int64_t index = 0; index < matrix.panel_count; ++index) {
    const Panel panel = matrix.panel(index);
    const auto* weights = reinterpret_cast<const Ints*>(panel.data);
    for (int64_t first = 0; first < words; first += kLongestSum) {
      for (int v = 0; v < panel.vectors; ++v) {
        Int16s sums[kNodes] = {}, positive[kNodes] = {};
        TERCEL_UNROLL for (int word = 0; word < kLongestSum; ++word) {
          const Ints four = first + word < words ? weights[(first + word) * panel.vectors + v] : Ints{};
          sums[node_of(word, kLevels - 1)] += pair_products(splat(0x01010101), four);
          positive[node_of(word, kLevels - 1)] +=
              pair_products(splat(0x01010101), bits_as<Ints>(TERCEL_X86(max_epi8)(native(four), Native{})));
        }
        const auto is_column = bits_as<Int16s>(lane_indices() < static_cast<int>(panel.columns) - v * kLanes);
        TERCEL_UNROLL for (int node = kNodes - 1; node > 0; --node) {
          Int16s& peak = peaks[first / kLongestSum][node];
          peak = max(peak, max(positive[node], positive[node] - sums[node]) & is_column);
          sums[node / 2] += sums[node], positive[node / 2] += positive[node];
        }
      }
    }
  }
  const auto limit = [](Ints sums) { return min(INT16_MAX / max(max_of_lanes(sums), 1), 255) * 0x0101U; };
  for (int level = 0; level < kLevels; ++level) {
    for (int64_t word = 0; word < words; word += kShortestSum) {
      const auto peak = bits_as<Ints>(peaks[word / kLongestSum][node_of(word, level)]);
      const uint32_t limits = limit(peak & 0xFFFF) | limit(peak >> 16) << 16;
      for (int i = 0; i < kShortestSum; ++i) store(limits_of(matrix, level) + 4 * (word + i), limits);
    }
  }
  store(limits_of(matrix, kLevels), Bytes{});
}

/// A bit for each lane that is not zero.
TERCEL_INLINE uint32_t nonzero_lanes(Bytes words) { return lane_bits(bits_as<Ints>(words) != 0); }

/// Appends the nonzero words of `excess` to the list, in parts of at most kLargestExcess.
TERCEL_INLINE Excess* list(Bytes excess, int16_t sign, int64_t first_word, Excess* to) {
  while (nonzero_lanes(excess) != 0) {
    const Bytes part = min(excess, kLargestExcess + Bytes{});
    int32_t words[kLanes];
    store(words, part);
    for (uint32_t lanes = nonzero_lanes(part); lanes != 0; lanes &= lanes - 1) {
      const int lane = __builtin_ctz(lanes);
      *to++ = {words[lane], sign, static_cast<uint16_t>(first_word + lane)};
    }
    excess -= part;
  }
  return to;
}

/// Copies the activations to the prepared row, and returns their sum.
TERCEL_INLINE uint32_t copy_row(const std::byte* from, const Stencil& stencil, std::byte* to) {
  Ints sums = {};
  for (int64_t run = 0; run < stencil.run_count; ++run, to += stencil.run_length) {
    for_byte_vectors(stencil.run_length, [&](int64_t k, auto count) {
      const Bytes x = load_bytes(reinterpret_cast<const uint8_t*>(from + stencil.runs[run]) + k, count);
      store(to + k, x);
      sums = add_bytes(sums, x);
    });
  }
  return sum_of_lanes(sums);
}

void split_row(const PackedView& matrix, std::byte* row) {
  for (int64_t k = 0; k < 4 * weight_words(matrix.words); k += kVectorBytes) {
    const auto x = load<Bytes>(row + k);
    store(row + k, x & 15);
    store(row + list_offset(matrix.words) + k, x >> 4);
  }
  store(row - sizeof(RowHeader), RowHeader{.is_split = true});
}

/// Returns the number of excesses.
TERCEL_INLINE int64_t clip_row(const PackedView& matrix, uint32_t sum, int level, std::byte* row) {
  // Activations with a mean below this come from a Relu or the like, and cluster near zero. Others lie around
  // their mean, so the base is chosen to centre the level's typical limit on it.
  constexpr uint32_t kLeastCentredMean = 64, kHalfLimits[kLevels] = {40, 48, 62};
  const uint32_t depth = matrix.depth;
  const auto base =
      static_cast<uint8_t>(sum < kLeastCentredMean * depth ? 0 : sum / depth - kHalfLimits[level]);
  const Bytes bases = base + Bytes{};
  store(row + depth, bases);

  const std::byte* limits = limits_of(matrix, level);
  auto* const first = reinterpret_cast<Excess*>(row + list_offset(matrix.words));
  Excess* end = first;
  for (int64_t k = 0; k < matrix.depth; k += kVectorBytes) {
    const auto x = load<Bytes>(row + k);
    const Bytes above = saturated_difference(x, bases), clipped = min(above, load<Bytes>(limits + k));
    store(row + k, clipped);
    if (!any(bits_as<Ints>(clipped + bases) != bits_as<Ints>(x))) continue;
    end = list(above - clipped, 1, k / 4, end);
    end = list(saturated_difference(bases, x), -1, k / 4, end);
  }
  store(row - sizeof(RowHeader), RowHeader{base, static_cast<int32_t>(end - first), kLongestSum >> level});
  return end - first;
}

void prepare_rows(const PackedView& given, Rows& rows, std::byte* prepared, int64_t pitch, void* terms,
                  float* /*spare*/) {
  const PackedView matrix = given;
  const Stencil stencil = rows.stencil;
  auto* sums = static_cast<uint32_t*>(terms);
  // As measured, decoding the weights costs as much as splitting ten rows.
  const bool are_few = rows.count <= 10;
  // The cycles that each level saves over the next, for each word in each panel. After the last comes
  // splitting, or widening, which costs 6 more to decode the word. An excess costs about 4 in each panel, and
  // 40 to list.
  const double savings[kLevels] = {0.12, 0.3, are_few ? 0.75 : 0.4},
               decoding[kLevels] = {0, 0, are_few ? 0.0 : 6.0};
  const auto panels = static_cast<double>(matrix.panel_count);
  const double cost = (4 + 40 / panels) / static_cast<double>(weight_words(matrix.words));
  int level = 0;
  for (int64_t r = 0, first = 0, excesses = 0; r < rows.count && level < kLevels;) {
    sums[r] = copy_row(rows.pointers[r], stencil, prepared + r * pitch);
    excesses += clip_row(matrix, sums[r], level, prepared + r * pitch);
    // A level's rows must save more than they cost, and are credited four rows ahead.
    const auto credited = static_cast<double>(min(r + 5, rows.count) - first);
    if (static_cast<double>(excesses) * cost <= savings[level] * credited + decoding[level]) {
      ++r;
    } else {
      ++level, first = r, excesses = 0;
    }
  }
  if (level == kLevels && !are_few) {
    rows.other_format = int8_format();
    return rows.other_format->prepare_rows(matrix, rows, prepared, pitch, terms, nullptr);
  }
  for (int64_t r = 0; r < rows.count && level == kLevels; ++r) {
    sums[r] = copy_row(rows.pointers[r], stencil, prepared + r * pitch);
    split_row(matrix, prepared + r * pitch);
  }
  if (matrix.needs_row_sums) rows.sums = sums;
}

WeightFormat clipped_format() {
  WeightFormat format = *int8_format();
  format.suffix = " clipped int8";
  format.tiles = make_tiles<ClippedMath, 2>();
  format.row_cycles = [](const PackedView& matrix) {
    // Four words usually take five multiplications, and a tenth more for their excesses. As measured, a row's
    // sums in memory take 3 cycles for each vector, and finding its base 24.
    const auto vectors = static_cast<double>(matrix.vectors);
    return matrix.words > UINT16_MAX ? kNever : one_step_per_word(matrix) * 1.25 * 1.1 + 3 * vectors + 24;
  };
  format.prepare_cycles = 8.0 / kVectorBytes;
  format.depth_multiple = 4 * kShortestSum;
  format.depths_per_word = 4;
  format.extra_words = 1;
  format.gather = gather;
  format.encode = encode;
  format.survey = find_limits;
  format.decode = decode;
  format.suits = has_small_weights;
  format.prepares_blocks = true;
  format.row_word_bytes = 4 + 3 * sizeof(Excess);
  format.prepare_rows = prepare_rows;
  return format;
}

#else

WeightFormat clipped_format() { return {}; }

#endif

}  // namespace

using Format = DotFormat<struct ClippedInt8Weights>;

template <>
const Format& compiled<Format, kIsa>() {
  static const Format format = {clipped_format()};
  return format;
}

}  // namespace tercel::cpu
