// A band of rows is blended and transposed, so that each lane holds one row. Blending along the rows then
// needs no gathers, whatever the scale and the pixel format.
#include "providers/cpu/kernels/picture.h"

#include "core/parallel.h"
#include "providers/cpu/simd/transpose.h"

namespace tercel::cpu {
namespace {

TERCEL_INLINE Floats load_levels(const uint8_t* from) {
  // GCC widens vectors by more than twice a lane at a time.
#if defined(__AVX512F__)
  return to_floats(bits_as<Ints>(_mm512_cvtepu8_epi32(load<__m128i>(from))));
#elif defined(__AVX2__)
  return to_floats(bits_as<Ints>(_mm256_cvtepu8_epi32(_mm_loadu_si64(from))));
#else
  using Bytes = uint8_t __attribute__((vector_size(kLanes)));
  return to_floats(__builtin_convertvector(load<Bytes>(from), Ints));
#endif
}

struct Band {
  int count;
  /// For each lane; those past `count` repeat the last.
  const uint8_t* rows[kLanes];
  const float* weights[kLanes];
};

/// Blends the rows' bytes from `at` on, and leaves a vector for each byte. `length` of them may be read.
template <class Length>
TERCEL_INLINE void blend_rows(const PictureJob& job, const Band& band, int64_t at, Length length,
                              Floats* blended) {
  Floats tile[kLanes] = {};
  for (int tap = 0; tap < job.rows.taps; ++tap, at += job.stride) {
    TERCEL_UNROLL for (int lane = 0; lane < kLanes; ++lane) {
      const uint8_t* from = band.rows[lane] + at;
      uint8_t padded[kLanes] = {};
      if (length < kLanes) from = static_cast<uint8_t*>(std::memcpy(padded, from, length));
      tile[lane] = fma(load_levels(from), splat(band.weights[lane][tap]), tile[lane]);
    }
  }
  transpose(tile);
  TERCEL_UNROLL for (int i = 0; i < kLanes; ++i) blended[i] = tile[i];
}

/// Part `kPart` of a0 b0 c0 a1 b1 c1 ...
template <int kPart>
TERCEL_INLINE Floats interleave(Floats a, Floats b, Floats c) {
  return [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
    constexpr int kStart = kPart * kLanes;
    const Floats two =
        __builtin_shufflevector(a, b, ((kStart + kLane) / 3 + ((kStart + kLane) % 3 == 1 ? kLanes : 0))...);
    return __builtin_shufflevector(two, c,
                                   ((kStart + kLane) % 3 == 2 ? (kStart + kLane) / 3 + kLanes : kLane)...);
  }(std::make_integer_sequence<int, kLanes>{});
}

/// Stores `count` columns of results, which are by channel and column, with a row in each lane.
void store_results(const PictureJob& job, const Floats (&results)[3][kLanes], int rows, int count,
                   float* to) {
  const auto store_line = [&](float* line, Floats a, Floats b, Floats c, int length) {
    if (job.interleaved) {
      store_some(line, interleave<0>(a, b, c), 3 * length);
      if (3 * length > kLanes) store_some(line + kLanes, interleave<1>(a, b, c), 3 * length - kLanes);
      if (3 * length > 2 * kLanes)
        store_some(line + 2 * kLanes, interleave<2>(a, b, c), 3 * length - 2 * kLanes);
      return;
    }
    store_some(line, a, length);
    if (job.channels == 1) return;
    store_some(line + job.channel_step, b, length);
    store_some(line + 2 * job.channel_step, c, length);
  };
  if (job.turned) {
    for (int i = 0; i < count; ++i)
      store_line(to + i * job.columns.step, results[0][i], results[1][i], results[2][i], rows);
    return;
  }
  Floats lines[3][kLanes];
  for (int channel = 0; channel < 3; ++channel) {
    Floats tile[kLanes];
    TERCEL_UNROLL for (int i = 0; i < kLanes; ++i) tile[i] = results[channel][i];
    transpose(tile);
    TERCEL_UNROLL for (int i = 0; i < kLanes; ++i) lines[channel][i] = tile[i];
  }
  for (int i = 0; i < rows; ++i)
    store_line(to + i * job.rows.step, lines[0][i], lines[1][i], lines[2][i], count);
}

void resample_band(const PictureJob& job, int first_row) {
  const ResampledAxis& columns = job.columns;
  Band band{.count = min(kLanes, job.rows.count - first_row)};
  for (int lane = 0; lane < kLanes; ++lane) {
    const int64_t row = first_row + min(lane, band.count - 1);
    band.rows[lane] = job.pixels + job.rows.first[row] * job.stride;
    band.weights[lane] = job.rows.weights + row * job.rows.taps;
  }
  // Enough for any piece, and asked for once, so that it does not grow from frame to frame.
  const int64_t span = __builtin_abs(columns.first[0] - columns.first[columns.count - 1]) + columns.taps;
  auto* blended = static_cast<Floats*>(thread_scratch((span * job.pixel_bytes + kLanes) * sizeof(Floats)));
  Floats results[3][kLanes] = {};
  for (int start = 0; start < columns.count; start += kLanes) {
    const int count = min(kLanes, columns.count - start);
    const int32_t* first = columns.first + start;
    const int64_t begin = int64_t{min(first[0], first[count - 1])} * job.pixel_bytes;
    const int64_t end = int64_t{max(first[0], first[count - 1]) + columns.taps} * job.pixel_bytes;
    for (int64_t at = begin; at < end; at += kLanes) {
      if (at + kLanes <= job.row_bytes) {
        blend_rows(job, band, at, std::integral_constant<int, kLanes>{}, blended + (at - begin));
      } else {
        blend_rows(job, band, at, job.row_bytes - at, blended + (at - begin));
      }
    }
    for (int i = 0; i < count; ++i) {
      const Floats* pixel = blended + (int64_t{first[i]} * job.pixel_bytes - begin);
      const float* weights = columns.weights + int64_t{start + i} * columns.taps;
      Floats sums[3] = {};
      for (int tap = 0; tap < columns.taps; ++tap, pixel += job.pixel_bytes) {
        TERCEL_UNROLL for (int c = 0; c < 3; ++c) sums[c] =
            fma(pixel[job.sources[c]], splat(weights[tap]), sums[c]);
      }
      if (job.channels == 1) sums[0] = sums[0] * 0.299F + sums[1] * 0.587F + sums[2] * 0.114F;  // BT.601
      TERCEL_UNROLL for (int c = 0; c < 3; ++c) results[c][i] =
          fma(sums[c], splat(job.scale[c]), splat(job.shift[c]));
    }
    store_results(job, results, band.count, count,
                  job.output + first_row * job.rows.step + start * columns.step);
  }
}

}  // namespace

template <>
const PictureKernels& compiled<PictureKernels, kIsa>() {
  static constexpr PictureKernels table = {kLanes, resample_band};
  return table;
}

}  // namespace tercel::cpu
