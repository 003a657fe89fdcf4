#include "providers/cpu/gemm/unpacked_gemm.simd.h"

#include "providers/cpu/gemm/format.simd.h"
#include "providers/cpu/simd/transpose.h"

namespace tercel::cpu {
namespace {

template <class T>
struct Products {
  typedef T Vector
      __attribute__((vector_size(kVectorBytes)));  // NOLINT(modernize-use-using): GCC needs this form.
  static constexpr int64_t kWidth = kVectorBytes / sizeof(T);
  /// Three vectors would just fit 16 registers, but Clang then spills the sums.
  static constexpr int kWide = kRegisters / 8;
  /// The height of a block of the left-hand matrix, which stays in the cache while the right one goes by: 32
  /// KiB of floats.
  static constexpr int64_t kBlockRows = 128;

  TERCEL_INLINE static Vector get(const T* from, int64_t count) {
    return bits_as<Vector>(load_some(reinterpret_cast<const float*>(from), count * (kLanes / kWidth)));
  }

  TERCEL_INLINE static Vector multiply_add(Vector a, Vector b, Vector c) {
    if constexpr (std::is_same_v<T, float>) return fma(a, b, c);
#if defined(__x86_64__) && defined(__FMA__)
    if constexpr (std::is_same_v<T, double>) return TERCEL_X86(fmadd_pd)(a, b, c);
#endif
    return a * b + c;
  }

  /// Each of the vectors has `count` columns.
  template <int kRows, int kVectors>
  TERCEL_INLINE static void multiply_tile(const Factors& block, int64_t row, int64_t count, bool adds) {
    const T* a = static_cast<const T*>(block.left) + row * block.left_pitch;
    const T* b = static_cast<const T*>(block.right);
    Vector sums[kRows][kVectors] = {};
    for (int64_t k = 0; k < block.depth; ++k, b += block.depth_stride) {
      TERCEL_UNROLL for (int r = 0; r < kRows; ++r) {
        TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] =
            multiply_add(a[r * block.left_pitch + k] - Vector{}, get(b + v * kWidth, count), sums[r][v]);
      }
    }
    TERCEL_UNROLL for (int r = 0; r < kRows; ++r) {
      TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) {
        T* to = static_cast<T*>(block.output) + (row + r) * block.output_pitch + v * kWidth;
        store_some(reinterpret_cast<float*>(to),
                   bits_as<Floats>(adds ? sums[r][v] + get(to, count) : sums[r][v]),
                   count * (kLanes / kWidth));
      }
    }
  }

  template <int kVectors>
  TERCEL_INLINE static void multiply_block(Factors block, int64_t count, bool adds) {
    // A copy of these columns is worth it if many rows read them: a wide stride would crowd a few cache sets.
    Vector packed[kMostBlockDepth][kVectors];
    if (block.column_stride != 1 || (kVectors > 1 && block.rows > 16)) {
      const T* from = static_cast<const T*>(block.right);
      for (int64_t k = 0; k < block.depth && block.column_stride == 1; ++k)
        std::memcpy(packed[k], from + k * block.depth_stride, sizeof packed[k]);
      for (int64_t j = 0; j < kVectors * count && block.column_stride != 1;
           ++j, from += block.column_stride) {
        for (int64_t k = 0; k < block.depth; ++k)
          reinterpret_cast<T*>(packed[k])[j] = from[k * block.depth_stride];
      }
      block.right = packed;
      block.depth_stride = kVectors * kWidth;
    }
    int64_t row = 0;
    for (; kVectors == 1 && row + 8 <= block.rows; row += 8) multiply_tile<8, 1>(block, row, count, adds);
    for (; row + 4 <= block.rows; row += 4) multiply_tile<4, kVectors>(block, row, count, adds);
    for (; row < block.rows; ++row) multiply_tile<1, kVectors>(block, row, count, adds);
  }

  static void by_tiles(const Factors& all) {
    for (int64_t row = 0; row < all.rows; row += kBlockRows) {
      for (int64_t k = 0; k < all.depth; k += all.block_depth) {
        Factors block = all;
        block.rows = min(kBlockRows, all.rows - row);
        block.depth = min(all.block_depth, all.depth - k);
        block.left = static_cast<const T*>(all.left) + row * all.left_pitch + k;
        for (int64_t column = 0; column < all.columns;) {
          block.right = static_cast<const T*>(all.right) + k * all.depth_stride + column * all.column_stride;
          block.output = static_cast<T*>(all.output) + row * all.output_pitch + column;
          const int64_t left = all.columns - column;
          if (block.rows == 1 && all.column_stride == 1 && left >= kWideSums * kWidth) {
            multiply_tile<1, kWideSums>(block, 0, kWidth, k > 0);
            column += kWideSums * kWidth;
            continue;
          }
          const bool is_wide = left >= kWide * kWidth;
          is_wide ? multiply_block<kWide>(block, kWidth, k > 0)
                  : multiply_block<1>(block, min(kWidth, left), k > 0);
          column += is_wide ? kWide * kWidth : min(kWidth, left);
        }
      }
    }
  }

  /// Multiplies `a` by kCount runs that lie `spacing` apart.
  template <int kCount>
  static void dots(const T* a, const T* b, int64_t spacing, int64_t depth, T* output, int64_t output_step) {
    // In stretches of 256 terms for each sum, so that rounding grows little with the depth.
    constexpr int64_t kStretch = 512 * kWidth;
    Vector totals[kCount] = {};
    for (int64_t k = 0; k < depth;) {
      const int64_t end = min(k + kStretch, depth);
      Vector sums[2][kCount] = {};
      const auto add = [&](Vector* to, int64_t at, int64_t count) __attribute__((always_inline)) {
        TERCEL_UNROLL for (int i = 0; i < kCount; ++i) to[i] =
            multiply_add(get(a + at, count), get(b + i * spacing + at, count), to[i]);
      };
      for (; k + 2 * kWidth <= end; k += 2 * kWidth) {
        add(sums[0], k, kWidth);
        add(sums[1], k + kWidth, kWidth);
      }
      for (; k < end; k += kWidth) add(sums[0], k, end - k);
      TERCEL_UNROLL for (int i = 0; i < kCount; ++i) totals[i] += sums[0][i] + sums[1][i];
    }
    if constexpr (kWidth == kLanes) {
      const Vector lanes = fold_each(totals, kAdd);
      TERCEL_UNROLL for (int i = 0; i < kCount; ++i) output[i * output_step] = lanes[i];
    } else {
      TERCEL_UNROLL for (int i = 0; i < kCount; ++i) {
        TERCEL_UNROLL for (int round = 1; round < kWidth; round *= 2) totals[i] =
            zip<0>(totals[i], totals[i]) + zip<1>(totals[i], totals[i]);
        output[i * output_step] = totals[i][0];
      }
    }
  }

  /// Takes the longer side four at a time, and multiplies those by all of the shorter side.
  static void by_dots(const Factors& all) {
    struct Side {
      const T* data;
      int64_t count, spacing, output_step;
    };
    const Side rows = {static_cast<const T*>(all.left), all.rows, all.left_pitch, all.output_pitch};
    const Side columns = {static_cast<const T*>(all.right), all.columns, all.column_stride, 1};
    const Side& few = rows.count < columns.count ? rows : columns;
    const Side& many = rows.count < columns.count ? columns : rows;
    for (int64_t i = 0; i < many.count;) {
      const bool has_four = i + 4 <= many.count;
      for (int64_t j = 0; j < few.count; ++j) {
        (has_four ? dots<4>
                  : dots<1>)(few.data + j * few.spacing, many.data + i * many.spacing, many.spacing,
                             all.depth,
                             static_cast<T*>(all.output) + i * many.output_step + j * few.output_step,
                             many.output_step);
      }
      i += has_four ? 4 : 1;
    }
  }
};

UnpackedKernels::Multiply choose(DType dtype, bool by_dots) {
  const auto of = [&]<class T>(T) { return by_dots ? Products<T>::by_dots : Products<T>::by_tiles; };
  if (dtype == DType::Float32 || dtype == DType::Float64) return dtype == DType::Float32 ? of(0.0F) : of(0.0);
  return dtype == DType::Int32 || dtype == DType::UInt32 ? of(uint32_t{}) : of(uint64_t{});
}

}  // namespace

template <>
const UnpackedKernels& compiled<UnpackedKernels, kIsa>() {
  static constexpr UnpackedKernels table = {choose};
  return table;
}

}  // namespace tercel::cpu
