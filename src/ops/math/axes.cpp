#include "ops/math/axes.h"

#include "core/parallel.h"

namespace tercel {

void for_strips(const Slab& slab, FunctionRef<void(const Strip&)> body) {
  constexpr int64_t kGrain = 16384;
  if (slab.inner == 0) return;
  const int64_t across = ceil_div(slab.inner, kStripWidth);
  const int64_t work = std::max<int64_t>(slab.length, 1) * std::min(slab.inner, kStripWidth);
  parallel_for(slab.outer * across, ceil_div(kGrain, work), [&](int64_t begin, int64_t end) {
    int64_t outer = begin / across;
    int64_t first = begin % across * kStripWidth;
    for (int64_t strip = begin; strip < end; ++strip) {
      body({outer * slab.length * slab.inner + first, outer * slab.inner + first,
            std::min(kStripWidth, slab.inner - first)});
      first += kStripWidth;
      if (first < slab.inner) continue;
      first = 0;
      ++outer;
    }
  });
}

std::vector<bool> reduced_axes(const Attributes& attributes, const Shape& axes, int rank) {
  std::vector<bool> reduced(rank, axes.empty() && !attributes.flag("noop_with_empty_axes"));
  for (const int64_t axis : axes) reduced[normalize_axis(axis, rank)] = true;
  return reduced;
}

}  // namespace tercel
