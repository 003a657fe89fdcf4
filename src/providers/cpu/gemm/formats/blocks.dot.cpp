// The micro-kernels for block-quantized weights: see blocks.simd.h.
#include "providers/cpu/gemm/formats/block_rows.simd.h"
#include "providers/cpu/gemm/tile.simd.h"

namespace tercel::cpu {
namespace {

#ifdef TERCEL_DOT_BYTES
constexpr bool kHasDotBytes = true;
#else
constexpr bool kHasDotBytes = false;
#endif

/// The prefetch distance. One token reads each weight once, from main memory, and half this distance was
/// measured to leave 7% of the bandwidth unused.
constexpr int64_t kPrefetchBytes = 8192;

TERCEL_INLINE void prefetch_ahead(const Ints* vectors, int count) {
  TERCEL_UNROLL for (int at = 0; at < count * kVectorBytes; at += 64) {
    __builtin_prefetch(reinterpret_cast<const char*>(vectors) + kPrefetchBytes + at);
  }
}

TERCEL_INLINE Ints shift_right(Ints x, int bits) { return bits_as<Ints>(bits_as<Words>(x) >> bits); }

/// A group's scales or zero points.
struct Parameters {
  TERCEL_INLINE Parameters(const Ints* from, int vectors) {
    of[0] = bits_as<Floats>(vectors == 1 ? from[0] << 16 : from[0]);
    of[1] = bits_as<Floats>(vectors == 1 ? from[0] & ~0xFFFF : from[1]);
  }

  Floats of[kBlockVectors];
};

/// Adds the products of eight unsigned bytes in each lane, from `w`, with eight signed ones, from `a`.
template <int kBits>
TERCEL_INLINE Ints dot_eight(Ints sums, const Ints (&w)[2], const Ints (&a)[2]) {
#if defined(__ARM_FEATURE_DOTPROD)
  constexpr auto kFlip = static_cast<int32_t>(kCentresCodes<kBits> ? 0x80808080 : 0);
  sums = dot_int8(dot_int8(sums, a[0], w[0] ^ kFlip), a[1], w[1] ^ kFlip);
#elif defined(TERCEL_DOT_BYTES)
  sums = dot_int8(dot_int8(sums, w[0], a[0]), w[1], a[1]);
#elif defined(__AVX2__)
  // Whole bytes would saturate the instruction's 16-bit sums, so each nibble is multiplied separately.
  TERCEL_UNROLL for (int shift = 0; shift < kBits; shift += 4) {
    const auto pairs = [&](int i) { return pair_products(shift_right(w[i], shift) & 0x0F0F0F0F, a[i]); };
    sums = dot_int16(sums, pairs(0) + pairs(1), bits_as<Int16s>(splat(kBothHalves << shift)));
  }
#elif defined(__wasm_relaxed_simd__)
  // The instruction is defined only for a 7-bit second operand, so each nibble is multiplied separately.
  TERCEL_UNROLL for (int i = 0; i < 2; ++i) {
    sums = wasm_i32x4_relaxed_dot_i8x16_i7x16_add(a[i], kBits == 4 ? w[i] : w[i] & 0x0F0F0F0F, sums);
    if (kBits == 8)
      sums += wasm_i32x4_relaxed_dot_i8x16_i7x16_add(a[i], shift_right(w[i], 4) & 0x0F0F0F0F, Ints{}) << 4;
  }
#else
  TERCEL_UNROLL for (int i = 0; i < 2; ++i) {
    const auto weights = bits_as<Int16s>(w[i]), values = bits_as<Int16s>(a[i]);
    sums = dot_int16(dot_int16(sums, weights & 0xFF, values << 8 >> 8), weights >> 8 & 0xFF, values >> 8);
  }
#endif
  return sums;
}

TERCEL_INLINE void spread_pair(const std::byte* words, Ints (&spread)[2]) {
#ifdef __aarch64__
  // The compiler folds these broadcasts into `sdot`, which can read one lane of a register.
  const auto pair = load<int32x2_t>(words);
  spread[0] = vdupq_lane_s32(pair, 0);
  spread[1] = vdupq_lane_s32(pair, 1);
#else
  TERCEL_UNROLL for (int i = 0; i < 2; ++i) spread[i] = splat(load<int32_t>(words + 4 * i));
#endif
}

/// The first row and the pitch, since prepared rows are evenly spaced.
template <int kRows>
TERCEL_INLINE std::pair<const std::byte*, int64_t> rows_of(const std::byte* const* pointers) {
  return {pointers[0], kRows > 1 ? pointers[1] - pointers[0] : 0};
}

template <int kRows>
TERCEL_INLINE void store_totals(const TileJob& job, const Floats (&totals)[kRows][kBlockVectors],
                                Floats* to) {
  const auto* initial = static_cast<const Floats*>(job.initial);
  TERCEL_UNROLL for (int i = 0; i < kRows * kBlockVectors; ++i) to[i] =
      totals[i / kBlockVectors][i % kBlockVectors] + (initial ? initial[i % kBlockVectors] : to[i]);
}

[[maybe_unused]] TERCEL_INLINE Ints append_digit(Ints sum, Ints digit) { return (sum << 8) + digit; }
[[maybe_unused]] TERCEL_INLINE Floats append_digit(Floats sum, Floats digit) {
  return fma(sum, splat(256.0F), digit);
}

/// A tile of quantized rows. Each int8 digit of each row is multiplied as a row of its own, called a line.
/// With `kUnpacked`, the weights come from unpack_groups(), and are already in the cache.
template <int kBits, int kDigits, int kRows, bool kUnpacked = false>
struct IntegerTile {
  static constexpr int kLines = kRows * kDigits;
  static constexpr bool kInInt16 = kSumsInInt16<kBits> || kUnpacked;
  using Sums = Ints[kLines][kBlockVectors];

  const BlockLayout layout;
  const Ints* weights;
  /// The first line, and the bytes from a row to the next.
  const std::byte* first;
  int64_t pitch;

  TERCEL_INLINE const std::byte* line(int i, const std::byte* top) const {
    return top + i / kDigits * pitch + i % kDigits * digit_bytes(layout);
  }

  /// Adds the products of eight codes with the lines' bytes, and moves on in both.
  TERCEL_INLINE void add_eight(Sums& sums) {
    constexpr bool kInBytes = kBits == 8 || kUnpacked;
    constexpr int kStep = kBlockVectors * (kInBytes ? 2 : 1);
    if (!kUnpacked) prefetch_ahead(weights, kStep);
    const auto codes = [&](int v, int half) TERCEL_INLINED {
      return kInBytes ? weights[half * kBlockVectors + v] : shift_right(weights[v], 4 * half) & 0x0F0F0F0F;
    };
    if constexpr (kInInt16) {
#ifdef __AVX2__
      // If additions follow their products in runs of four, they take the multipliers' pipes less often.
      constexpr int kRun = kUnpacked && kLines == 4 ? 2 : 1;
      TERCEL_UNROLL for (int half = 0; half < 2; ++half) {
        const Ints w[] = {codes(0, half), codes(1, half)};
        TERCEL_UNROLL for (int top = 0; top < kLines; top += kRun) {
          Ints a[kRun];
          TERCEL_UNROLL for (int i = 0; i < kRun; ++i) a[i] =
              splat(load<int32_t>(line(top + i, first) + 4 * half));
          Int16s products[kRun][kBlockVectors];
          each_vector<kRun, kBlockVectors>([&](int i, int v) TERCEL_INLINED {
            Int16s product = pair_products(w[v], a[i]);
            settle(product);
            products[i][v] = product;
          });
          each_vector<kRun, kBlockVectors>([&](int i, int v) TERCEL_INLINED {
            Ints sum = bits_as<Ints>(bits_as<Int16s>(sums[top + i][v]) + products[i][v]);
            settle(sum);
            sums[top + i][v] = sum;
          });
        }
      }
#endif
    } else {
      const Ints w[kBlockVectors][2] = {{codes(0, 0), codes(0, 1)}, {codes(1, 0), codes(1, 1)}};
      TERCEL_UNROLL for (int i = 0; i < kLines; ++i) {
        Ints a[2];
        spread_pair(line(i, first), a);
        TERCEL_UNROLL for (int v = 0; v < kBlockVectors; ++v) sums[i][v] =
            dot_eight<kBits>(sums[i][v], w[v], a);
      }
    }
    weights += kStep;
    first += 8;
  }

  TERCEL_INLINE void add_codes(Sums& sums, int64_t depth) {
    if constexpr (kUnpacked) {
      asm("" : "+r"(first));
      TERCEL_UNROLL for (int k = 0; k < kInt16Depth; k += 8) add_eight(sums);
    } else {
      const std::byte* end = first + depth;
      _Pragma("GCC unroll 1") do {
        asm("" : "+r"(first));
        add_eight(sums);
      }
      while (first != end);
    }
  }

  /// Adds one group's products to the totals, and moves on to the next. Without `kScales`, it leaves out the
  /// headers' `scale`.
  template <bool kScales = true>
  TERCEL_INLINE void add_group(Floats (&totals)[kRows][kBlockVectors]) {
    const auto header = [this, top = first](int i) -> const GroupHeader& {
      return *reinterpret_cast<const GroupHeader*>(line(i, top));
    };
    first += sizeof(GroupHeader);
    Sums sums;
    each_vector<kLines, kBlockVectors>([&](int i, int v)
                                           TERCEL_INLINED { sums[i][v] = splat(header(i).start); });
    const auto add_scaled = [&]() TERCEL_INLINED {
      first += (kDigits - 1) * digit_bytes(layout);
      if (!kUnpacked) prefetch_ahead(weights, kBlockVectors);
      const Parameters scales(weights, layout.scale_vectors);
      weights += layout.scale_vectors;
      // Joins each row's digits, which `centred` gives as floats or as integers.
      const auto add = [&](const auto& centred) TERCEL_INLINED {
        TERCEL_UNROLL for (int r = 0; r < kRows; ++r) {
          const Floats scale = splat(kScales ? header(r * kDigits).scale : 1.0F);
          TERCEL_UNROLL for (int v = 0; v < kBlockVectors; ++v) {
            auto sum = centred(r * kDigits, v);
            TERCEL_UNROLL for (int d = 1; d < kDigits; ++d) {
              const auto digit = centred(r * kDigits + d, v);
              // Widening has already moved the others up by one place.
              sum = kSumsInInt16<kBits> && d + 1 == kDigits ? sum + digit : append_digit(sum, digit);
            }
            totals[r][v] = fma(__builtin_convertvector(sum, Floats), scales.of[v] * scale, totals[r][v]);
          }
        }
      };
      if (layout.zero_vectors == 0) {
        // Joining the digits as integers spares the multipliers. It is safe for groups of up to 32, since 32
        // * 8 * 127 * 2^16 < 2^31.
        if (kDigits > 1 && kBits == 4 && layout.group_size <= 32)
          return add([&](int i, int v) { return sums[i][v]; });
        return add([&](int i, int v) { return to_floats(sums[i][v]); });
      }
      const Parameters zeros(weights, layout.zero_vectors);
      weights += layout.zero_vectors;
      add([&](int i, int v) { return fma(zeros.of[v], splat(header(i).minus_sum), to_floats(sums[i][v])); });
    };
    const auto widen = [&](Ints wide, Ints narrow, int i, int shift = 0) TERCEL_INLINED {
      const int32_t multiple = kBits == 4 ? header(i).multiple : kBothHalves << shift;
      return dot_int16(wide, bits_as<Int16s>(narrow), bits_as<Int16s>(splat(multiple)));
    };
    if (!kInInt16 || (kBits == 4 && __builtin_expect(layout.group_size <= kInt16Depth, 1))) {
      add_codes(sums, layout.group_size);
      if (kInInt16)
        each_vector<kLines, kBlockVectors>([&](int i, int v)
                                               TERCEL_INLINED { sums[i][v] = widen(Ints{}, sums[i][v], i); });
      return add_scaled();
    }
    _Pragma("GCC unroll 1") for (int64_t k = 0; k < layout.group_size; k += kInt16Depth) {
      TERCEL_UNROLL for (int shift = 0; shift < kBits; shift += 4) {
        if (shift > 0) first -= kInt16Depth;
        Sums parts = {};
        add_codes(parts, kInt16Depth);
        each_vector<kLines, kBlockVectors>(
            [&](int i, int v) TERCEL_INLINED { sums[i][v] = widen(sums[i][v], parts[i][v], i, shift); });
      }
    }
    add_scaled();
  }
};

template <int kBits, int kDigits, int kRows>
TERCEL_INLINE void sum_groups(const TileJob& job, const std::byte* const* pointers,
                              Floats (&totals)[kRows][kBlockVectors]) {
  const auto& layout = *static_cast<const BlockLayout*>(job.parameters);
  const auto [first, pitch] = rows_of<kRows>(pointers);
  IntegerTile<kBits, kDigits, kRows> tile = {layout, reinterpret_cast<const Ints*>(job.panel),
                                             first + job.skipped * kDigits * digit_bytes(layout), pitch};
  for (int64_t group = 0; group < job.words; ++group) tile.add_group(totals);
}

template <int kBits, int kDigits, int kRows>
void multiply_integers(const TileJob& job, const std::byte* const* pointers, void* destination) {
  Floats totals[kRows][kBlockVectors] = {};
  sum_groups<kBits, kDigits>(job, pointers, totals);
  store_totals(job, totals, static_cast<Floats*>(destination));
}

/// The epilogue of a gated layout: it activates the first vector, and multiplies it by the second.
void gate_tile(const TileSums& sums, const EpilogueArgs& args, int64_t row, int64_t column) {
  TileSums gates = sums;
  gates.columns -= kLanes;
  plain_format()->epilogue(gates,
                           {.output = {args.output.at(row, column / kBlockVectors), args.output.pitch},
                            .activation = args.activation,
                            .after = {static_cast<const float*>(sums.sums) + kLanes, kBlockVectors * kLanes},
                            .after_multiplies = true},
                           0, 0);
}

/// Applies the epilogue in registers where it can.
template <int kRows>
TERCEL_INLINE void finish_tile(Tile<FloatMath, kBlockVectors, kRows>& tile, const TileSums& block,
                               const EpilogueArgs& epilogue, bool is_gated, int64_t row, int64_t column) {
  if (!can_fuse(epilogue)) {
    const auto copy = tile;
    (is_gated ? gate_tile : plain_format()->epilogue)({copy.sums, kBlockVectors, kRows, block.columns},
                                                      epilogue, row, column);
  } else if (is_gated) {
    Floats gates[kRows][1];
    TERCEL_UNROLL for (int r = 0; r < kRows; ++r) gates[r][0] = tile.sums[r][0];
    activate<true>(epilogue.activation, gates);
    TERCEL_UNROLL for (int r = 0; r < kRows; ++r)
        store_some(epilogue.output.at(row + r, column / kBlockVectors), gates[r][0] * tile.sums[r][1],
                   block.columns - kLanes);
  } else {
    tile_epilogue(tile, block, epilogue, 0, row, column);
  }
}

/// The FusedKernel for VNNI.
template <int kBits, int kRows>
bool multiply_packed(const TileJob& job, const std::byte* const* pointers, const TileSums& block,
                     const EpilogueArgs& epilogue, int64_t row, int64_t column) {
  if (block.sums) return false;
  const bool is_gated = static_cast<const BlockLayout*>(job.parameters)->is_gated;
  for (int64_t done = 0; done < block.rows; done += kRows) {
    prefetch_operands<kRows, kBlockVectors>(epilogue, row + done, is_gated ? column / 2 : column);
    Tile<FloatMath, kBlockVectors, kRows> tile = {};
    sum_groups<kBits, 1>(job, pointers + done, tile.sums);
    tile.each([&](Floats& sum, int, int v) { sum += static_cast<const Floats*>(job.initial)[v]; });
    finish_tile(tile, block, epilogue, is_gated, row + done, column);
  }
  return true;
}

/// Expands groups of kSize to a byte for each nibble, and a float for each scale and zero point. The low
/// nibbles of kInt16Depth 8-bit codes come before their high ones. Returns the end of the groups that it
/// read.
template <int kBits, int kSize>
TERCEL_INLINE const Ints* unpack_groups(const BlockLayout layout, const Ints* from, int64_t groups,
                                        Ints* to) {
  constexpr int kTogether = kBlockVectors * (kBits == 4 ? 1 : kInt16Depth / 4);
  for (int64_t group = 0; group < groups; ++group) {
    TERCEL_UNROLL for (int k = 0; k < kSize; k += kBits == 4 ? 8 : kInt16Depth, to += kTogether) {
      TERCEL_UNROLL for (int i = 0; i < kTogether; ++i, ++to) {
        const Ints codes = *from++;
        to[0] = codes & 0x0F0F0F0F;
        to[kTogether] = shift_right(codes, 4) & 0x0F0F0F0F;
      }
    }
    for (const int vectors : {layout.scale_vectors, layout.zero_vectors}) {
      if (vectors == 0) break;
      store(to, Parameters(from, vectors));
      from += vectors;
      to += kBlockVectors;
    }
  }
  return from;
}

/// The FusedKernel for int16 sums. Those keep every vector pipe busy, so it pays to unpack the codes once for
/// many tiles. It hands on groups that are larger than kSize.
template <int kBits, int kDigits, int kRows, int kSize = kInt16Depth>
bool multiply_unpacked(const TileJob& job, const std::byte* const* pointers, const TileSums& block,
                       const EpilogueArgs& epilogue, int64_t row, int64_t column) {
  // The unpacked weights and the totals take about half of the smallest first-level cache.
  constexpr int kNibbles = kSize * kBits / 4;
  constexpr int64_t kGroups = 640 / kNibbles, kTiles = 64 / kRows;
  const auto& given = *static_cast<const BlockLayout*>(job.parameters);
  if constexpr (kSize < kLargestGroup) {
    if (given.group_size > kSize)
      return multiply_unpacked<kBits, kDigits, kRows, 2 * kSize>(job, pointers, block, epilogue, row, column);
  }
  if (given.group_size != kSize || block.rows < 3 * kRows || block.sums) return false;
  const BlockLayout layout = {8, kSize, given.groups, kBlockVectors, given.zero_vectors ? kBlockVectors : 0};
  const int64_t pitch = pointers[1] - pointers[0];
  for (int64_t done = 0; done < block.rows; done += kTiles * kRows) {
    const int64_t tiles = min(kTiles, (block.rows - done) / kRows);
    const int64_t fetched = min<int64_t>(given.group_vectors() * kVectorBytes / tiles + 1, 2 * kNibbles);
    const auto* packed = reinterpret_cast<const Ints*>(job.panel);
    Floats totals[kTiles][kRows][kBlockVectors];
    for (int64_t group = 0; group < job.words; group += kGroups) {
      const int64_t groups = min(kGroups, job.words - group);
      Ints unpacked[kGroups * kBlockVectors * (kNibbles / 4 + 2)];
      packed = unpack_groups<kBits, kSize>(given, packed, groups, unpacked);
      // The tiles share out the prefetch of the next codes.
      const auto* ahead = reinterpret_cast<const std::byte*>(packed);
      for (int64_t t = 0; t < tiles; ++t) {
        const std::byte* first = pointers[done + t * kRows];
        IntegerTile<kBits, kDigits, kRows, true> tile = {
            layout, unpacked, first + group * kDigits * digit_bytes(layout), pitch};
        const auto header = [&, top = tile.first](int r) {
          return reinterpret_cast<const GroupHeader*>(tile.line(r, top));
        };
        bool share_scales = kDigits == 1 && kNibbles == kInt16Depth;
        TERCEL_UNROLL for (int r = 0; r < kRows; ++r) share_scales &= header(r)->multiple != kBothHalves;
        const auto add_groups = [&]<bool kScales>() TERCEL_INLINED {
          for (int64_t g = 0; g < groups; ++g, ahead += fetched) {
            TERCEL_UNROLL for (int at = 0; at < 2 * kNibbles; at += 64) __builtin_prefetch(ahead + at, 0, 2);
            tile.template add_group<kScales>(totals[t]);
          }
        };
        if (group == 0) each_vector<kRows, kBlockVectors>([&](int r, int v) { totals[t][r][v] = Floats{}; });
        if (group + groups == job.words)
          prefetch_operands<kRows, kBlockVectors>(epilogue, row + done + t * kRows,
                                                  given.is_gated ? column / 2 : column);
        share_scales ? add_groups.template operator()<false>() : add_groups.template operator()<true>();
        if (group + groups < job.words) continue;
        Tile<FloatMath, kBlockVectors, kRows> sums;
        sums.each([&](Floats& sum, int r, int v) {
          sum = fma(totals[t][r][v], splat(share_scales ? header(r)->scale : 1.0F),
                    static_cast<const Floats*>(job.initial)[v]);
        });
        finish_tile(sums, block, epilogue, given.is_gated, row + done + t * kRows, column);
      }
    }
  }
  return true;
}

/// Calls `use(k, v, code - zero point)` for each of a group's codes. Returns where its scales are.
template <int kBits, class Use>
TERCEL_INLINE const Ints* for_centred_codes(const BlockLayout& layout, const Ints* weights, const Use& use) {
  constexpr int kCodes = 32 / kBits;
  const Ints* end = weights + kBlockVectors * layout.group_size / kCodes;
  prefetch_ahead(end, kBlockVectors);
  const Ints middle = splat(kBits == 4 ? 0x41004100 : 0x43004300);  // Pairs of 8 and 128, as bfloat16.
  const Parameters zeros = layout.zero_vectors > 0
                               ? Parameters(end + layout.scale_vectors, layout.zero_vectors)
                               : Parameters(&middle, 1);
  for (int64_t k = 0; weights != end; weights += kBlockVectors, k += kCodes) {
    prefetch_ahead(weights, kBlockVectors);
    TERCEL_UNROLL for (int i = 0; i < kCodes; ++i) {
      TERCEL_UNROLL for (int v = 0; v < kBlockVectors; ++v) {
        // Scaling a code without moving it to the lowest bits is exact, and saves a shift.
        const int place = i * kBits % 16;
        const Ints code = shift_right(weights[v], i * kBits - place) & (((1 << kBits) - 1) << place);
        use(k + i, v, fma(to_floats(code), splat(1.0F / static_cast<float>(1 << place)), -zeros.of[v]), i);
      }
    }
  }
  return end;
}

template <int kBits, int kRows>
void multiply_floats(const TileJob& job, const std::byte* const* pointers, void* destination) {
  const auto& layout = *static_cast<const BlockLayout*>(job.parameters);
  const auto [first, pitch] = rows_of<kRows>(pointers);
  const std::byte* rows = first + job.skipped * layout.group_size * sizeof(float);
  // A single row needs two sets of sums to hide the latency of its multiply-adds. Taller tiles use two as
  // well, so that a row's result does not depend on its tile.
  constexpr int kSets = 2;
  const auto* weights = reinterpret_cast<const Ints*>(job.panel);
  Floats totals[kRows][kBlockVectors] = {};
  for (int64_t group = 0; group < job.words; ++group, weights += layout.group_vectors()) {
    Floats sums[kSets][kRows][kBlockVectors] = {};
    const auto add = [&](int64_t k, int v, Floats weight, int i) {
      TERCEL_UNROLL for (int r = 0; r < kRows; ++r) {
        Floats& sum = sums[i % kSets][r][v];
        sum = fma(weight, splat(load<float>(rows + r * pitch + k * sizeof(float))), sum);
      }
    };
    const Parameters scales(for_centred_codes<kBits>(layout, weights, add), layout.scale_vectors);
    rows += layout.group_size * sizeof(float);
    TERCEL_UNROLL for (int i = 0; i < kSets * kRows * kBlockVectors; ++i) {
      const int v = i % kBlockVectors, r = i / kBlockVectors % kRows;
      totals[r][v] = fma(sums[i / (kBlockVectors * kRows)][r][v], scales.of[v], totals[r][v]);
    }
  }
  store_totals(job, totals, static_cast<Floats*>(destination));
}

/// Reads a table of 16 floats.
TERCEL_INLINE Floats look_up(const float* table, Ints indices) {
#if defined(__AVX512F__)
  return _mm512_permutexvar_ps(native(indices), load(table));
#elif defined(__AVX2__)
  const auto from = [&](const float* half) { return _mm256_permutevar8x32_ps(load(half), native(indices)); };
  return indices < 8 ? from(table) : from(table + 8);
#else
  return Floats{table[indices[0]], table[indices[1]], table[indices[2]], table[indices[3]]};
#endif
}

void decode(const PackedView& matrix, const Panel& panel, void* to) {
  const BlockLayout layout = *static_cast<const BlockLayout*>(matrix.parameters);
  const auto* weights = reinterpret_cast<const Ints*>(panel.data);
  auto* out = static_cast<float*>(to);
  int64_t depth = matrix.depth;
  for (int64_t group = 0; group < layout.groups;
       ++group, out += layout.group_size * kBlockVectors * kLanes, depth -= layout.group_size) {
    const Ints* next = weights + layout.group_vectors();
    const Parameters scales(next - layout.zero_vectors - layout.scale_vectors, layout.scale_vectors);
    const auto write = [&](int64_t k, int v, Floats weight, int) {
      if (k < depth) store(out + (k * kBlockVectors + v) * kLanes, weight * scales.of[v]);
    };
    const auto write_level = [&](int64_t k, int v, Floats centred, int i) {
      write(k, v, look_up(layout.levels, round_to_ints(centred) + 8), i);
    };
    if (layout.levels) {
      for_centred_codes<4>(layout, weights, write_level);
    } else if (layout.bits == 4) {
      for_centred_codes<4>(layout, weights, write);
    } else {
      for_centred_codes<8>(layout, weights, write);
    }
    weights = next;
  }
}

template <int kBits, int kDigits>
WeightFormat block_format() {
  // The most rows that leave registers for the weights, and for partial sums if there is no int8 dot product.
  constexpr int kTallest = kDigits == 0                                  ? kRegisters / 8
                           : kDigits > 1                                 ? kRegisters / 10
                           : kRegisters >= 32                            ? 6
                           : kIsa == Isa::AvxVnni || kSumsInInt16<kBits> ? 4
                                                                         : 3;
  TileSet tiles = {.widest = kBlockVectors};
  tiles.tallest[kBlockVectors] = kTallest;
  [&]<int... kRow>(std::integer_sequence<int, kRow...>) {
    if constexpr (kDigits > 0) {
      ((tiles.kernel[kBlockVectors][kRow + 1] = multiply_integers<kBits, kDigits, kRow + 1>), ...);
    } else {
      ((tiles.kernel[kBlockVectors][kRow + 1] = multiply_floats<kBits, kRow + 1>), ...);
    }
  }(std::make_integer_sequence<int, kTallest>{});
  if constexpr (kDigits > 0 && kSumsInInt16<4>)
    tiles.fused[kBlockVectors] = multiply_unpacked<kBits, kDigits, kTallest>;
  if constexpr (kDigits == 1 && kHasDotBytes && kLanes >= 8)
    tiles.fused[kBlockVectors] = multiply_packed<kBits, kTallest>;
  // The measured cost of one product, in float32 multiply-adds. With float rows, unpacking the codes takes as
  // long as multiplying them.
  constexpr double kDigitsCost = kSumsInInt16<kBits> ? 1.1 : kHasDotBytes && kRegisters >= 32 ? 0.95 : 1.5;
  static constexpr double kCost = kDigits == 0 ? 2 : kDigits == 1 ? 0.5 : kDigitsCost;
  return {.tiles = tiles,
          .epilogue = plain_format()->epilogue,
          .row_cycles =
              [](const PackedView& matrix) {
                return machine().multiply_adds(static_cast<double>(matrix.depth * matrix.columns) * kCost);
              },
          .prepare_cycles = (kDigits > 0 ? 4.0 + 4 * kDigits : 1.0) / kLanes,
          // The fused kernel stores each vector of four nibbles, in about 1.2 cycles.
          .unpack_cycles = kDigits > 0 && kSumsInInt16<4> ? 0.3 * kBits / 4 / kLanes : 0,
          .row_word_bytes = kDigits,
          .prepare_rows = prepare_rows<kBits, kDigits>};
}

WeightFormat gated(WeightFormat format) {
  format.epilogue = gate_tile;
  return format;
}

WeightFormat decoded_format() {
  WeightFormat format = *plain_format();
  format.row_cycles = [](const PackedView& matrix) {
    return machine().multiply_adds(static_cast<double>(matrix.depth * matrix.columns));
  };
  for (Microkernel& kernel : format.tiles.wide) kernel = nullptr;
  // As measured with both 8 and 16 lanes: the stores bound it.
  format.unpack_cycles = 0.3;
  format.decode = decode;
  format.prepare_rows = [](const PackedView&, Rows& rows, std::byte*, int64_t, void*, float*) {
    rows.other_format = plain_format();
  };
  return format;
}

}  // namespace

template <>
const BlockKernels& compiled<BlockKernels, kIsa>() {
  // Where int8 must be widened to be multiplied, three digits are slower than floats.
  constexpr int kDigits = (kHasDotBytes || kSumsInInt16<4>) && kIsa != Isa::Baseline ? kInt24Digits : 0;
  static const BlockKernels table = {
      {{block_format<4, 0>(), block_format<8, 0>()},
       {block_format<4, 1>(), block_format<8, 1>()},
       {block_format<4, kDigits>(), block_format<8, kHasDotBytes ? kDigits : 0>()}},
      {gated(block_format<4, 1>()), gated(block_format<8, 1>())},
      decoded_format()};
  return table;
}

}  // namespace tercel::cpu
