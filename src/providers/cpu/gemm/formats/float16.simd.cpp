// Weights that float16 holds exactly are stored as float16, which halves the time to read them. Sums are
// float32.
#include "providers/cpu/simd/float16.h"

#include "providers/cpu/gemm/sparse_tile.simd.h"

namespace tercel::cpu {
namespace {

#ifdef TERCEL_CONVERTS_FLOAT16

struct Float16Math : FloatMath {
  TERCEL_INLINE static Floats next(const std::byte*& panel) {
    return cpu::to_floats(load<Halves>(std::exchange(panel, panel + sizeof(Halves))));
  }
};

bool holds(const MatrixView& source) {
  const bool has_no_gaps = (source.depth_stride == 1 && source.column_stride == source.depth) ||
                           (source.column_stride == 1 && source.depth_stride == source.columns);
  if (!has_no_gaps) return false;
  for (int64_t n = 0; source.factors && n < source.columns; ++n) {
    if (source.factors[n] != 1) return false;
  }
  for (int64_t i = 0, size = source.depth * source.columns; i < size; i += kLanes) {
    const Floats values = load_some(static_cast<const float*>(source.data) + i, size - i);
    if (any(to_floats(to_halves(values)) != values)) return false;
  }
  return true;
}

WeightFormat float16_format() {
  WeightFormat format = *plain_format();
  format.suffix = " from float16";
  format.tiles = make_tiles<Float16Math>();
  format.multiply_sparse = multiply_sparse<Float16Math>;
  format.column_word_bytes = 2;
  format.encode = [](const PackedView& matrix, const Panel& panel, void* plain) {
    for (int64_t i = 0; i < matrix.depth * panel.vectors; ++i)
      store(panel.data + i * sizeof(Halves), to_halves(static_cast<Floats*>(plain)[i]));
  };
  format.suits = holds;
  format.scale_depths = nullptr;
  return format;
}

#else

WeightFormat float16_format() { return {}; }

#endif

}  // namespace

using Format = SimdFormat<struct Float16Weights>;

template <>
const Format& compiled<Format, kIsa>() {
  static const Format format = {float16_format()};
  return format;
}

}  // namespace tercel::cpu
