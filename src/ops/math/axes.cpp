#include "ops/math/axes.h"

#include <cstring>
#include <numeric>

#include "ops/math/elementwise.h"

namespace tercel {
namespace {

/// Written on vectors because compilers do not vectorize a maximum that keeps NaN. Reading an element twice
/// is harmless, so the last block overlaps the one before.
template <class Better>
float extreme_of_blocks(const float* x, int64_t length, Better better) {
  using Lanes = float __attribute__((vector_size(16)));
  Lanes best[2];
  std::memcpy(best, x, sizeof best);
  auto unordered = best[0] != best[0];  // NOLINT(misc-redundant-expression)
  for (int64_t i = 0; i < length; i += 8) {
    for (int j = 0; j < 2; ++j) {
      Lanes lanes;
      std::memcpy(&lanes, x + std::min(i, length - 8) + 4 * j, sizeof lanes);
      unordered |= lanes != lanes;  // NOLINT(misc-redundant-expression)
      best[j] = better(best[j], lanes);
    }
  }
  const Lanes all = better(best[0], best[1]);
  const bool has_nan = (unordered[0] | unordered[1] | unordered[2] | unordered[3]) != 0;
  return has_nan ? NAN : better(better(all[0], all[1]), better(all[2], all[3]));
}

}  // namespace

float extreme_of_row(const float* x, int64_t length, bool largest) {
  if (length < 8)
    return largest ? std::accumulate(x, x + length, *x, kMax) : std::accumulate(x, x + length, *x, kMin);
  if (largest) return extreme_of_blocks(x, length, [](auto a, auto b) { return a > b ? a : b; });
  return extreme_of_blocks(x, length, [](auto a, auto b) { return a < b ? a : b; });
}

bool is_reduced(const Attributes& attributes, std::span<const int64_t> axes, int rank, int axis) {
  if (axes.empty()) return !attributes.flag("noop_with_empty_axes");
  return std::any_of(axes.begin(), axes.end(),
                     [&](int64_t given) { return normalize_axis(given, rank) == axis; });
}

std::vector<bool> reduced_axes(const Attributes& attributes, const Shape& axes, int rank) {
  for (const int64_t axis : axes) normalize_axis(axis, rank);
  std::vector<bool> reduced(rank);
  for (int axis = 0; axis < rank; ++axis) reduced[axis] = is_reduced(attributes, axes, rank, axis);
  return reduced;
}

}  // namespace tercel
