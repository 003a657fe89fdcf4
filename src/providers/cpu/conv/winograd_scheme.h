// How a layer is cut into Winograd tiles, and how its filters are transformed: see conv/winograd.simd.h.
//
// Taps along an axis that is not transformed count as extra channels. With dilation, the outputs that lie one
// dilation apart form an undilated convolution. A long filter is cut into segments of one tile's length, and
// each further segment reads the transformed input of the next tile.
#pragma once

#include "providers/cpu/conv/strategy.h"
#include "providers/cpu/conv/winograd.simd.h"

namespace tercel::cpu {

/// The most Winograd tiles in a block. Ten micro-kernel tiles are enough to hide the reading of the weights.
inline constexpr int64_t kLargestWinogradBlock = 60;

/// The tiles along one spatial axis. A tile's outputs lie `gap` apart, so the tiles fall into that many
/// interleaved phases. The numbering takes a stretch of tiles from each phase in turn.
struct TiledAxis {
  TiledAxis() = default;
  /// Stretches are short enough for a thread to keep to its own part of the axis.
  TiledAxis(const WindowAxis& window, int64_t outputs, int64_t longest_stretch)
      : window(window),
        outputs(outputs),
        gap(outputs > 1 ? window.dilation : 1),
        phases(std::min(gap, window.output)) {
    const int64_t tiles = tiles_from(0), stretches = phases == 1 ? 1 : ceil_div(tiles, longest_stretch);
    stretch = ceil_div(tiles, stretches);
    count = stretches * phases * stretch;
  }

  /// The position of a tile's first output. The last tiles of some phases may lie beyond the end.
  int64_t position(int64_t tile) const {
    return tile / stretch % phases + (tile / stretch / phases * stretch + tile % stretch) * outputs * gap;
  }
  // These count from `position` to the end of its phase.
  int64_t outputs_from(int64_t position) const {
    return ceil_div(std::max<int64_t>(window.output - position, 0), gap);
  }
  int64_t tiles_from(int64_t position) const { return ceil_div(outputs_from(position), outputs); }

  WindowAxis window;
  /// The outputs of one tile, which is 1 along an axis that is not transformed.
  int64_t outputs;
  int64_t gap, phases, stretch, count;
};

/// A form, and the spatial axes of a layer that it transforms.
struct WinogradScheme {
  const WinogradForm* form;
  /// `down` is -1 in a form for one axis.
  int down, along;
  int64_t segments;
  /// The number of taps along the axes that are not transformed.
  int64_t others;
  /// The format of the transformed filters.
  const WeightFormat* format;

  int64_t points() const { return int64_t{form->down.points} * form->along.points; }
  int64_t matrices() const { return int64_t{form->down.weight_points} * form->along.weight_points; }
  TiledAxis tile(const Window& window, int axis) const {
    if (axis == along) return {window[axis], form->along.outputs, kLargestWinogradBlock};
    return {window[axis], axis == down ? form->down.outputs : 1, 1};
  }
  /// The number of tiles in one image.
  double tiles(const Window& window) const {
    double count = 1;
    for (int i = 0; i < std::ssize(window); ++i) count *= static_cast<double>(tile(window, i).count);
    return count;
  }
  /// The cost of transforming one tile. At each point, a vector takes a cycle for each axis and one for
  /// memory.
  Cycles transform_cycles(int64_t words) const {
    return static_cast<double>(points()) *
           (2 + (down < 0 ? 2 : 3) * static_cast<double>(words) / machine().lanes);
  }
};

/// Returns the cheapest scheme with its cost, which is infinite if no scheme fits the layer.
std::pair<Cycles, WinogradScheme> best_winograd_scheme(const Layer& layer, const ConvSizes& sizes);

/// The filters of one group.
struct WinogradFilters {
  /// For each point: [segment][tap along the other axes][word of channels]. All have the same layout.
  std::vector<PackedMatrix> points;
  // Only float layers use these. `direct` holds the plain filters, for tiles that the output transform
  // rejects.
  std::optional<PackedMatrix> direct;
  std::vector<float> bias;
  /// The sparse_limit() of `direct`, or -1 if every image takes the transforms.
  int64_t sparse_limit = -1;
  /// If set, it must be called once before `points` are read. They take several times the memory of `direct`,
  /// and in many trained layers no image is dense enough to need them.
  std::function<void()> fill_points;
};

/// Returns the filters of each group, or nothing if the values of the weights do not suit the scheme.
/// `pixel_cycles` is the scheme's cost for one output pixel.
std::vector<WinogradFilters> transform_filters(const Layer& layer, WinogradScheme scheme, Cycles pixel_cycles,
                                               WeightMemory& memory);

}  // namespace tercel::cpu
