#include "providers/cpu/conv/winograd_scheme.h"

#include "providers/cpu/gemm/matmul.h"
#include "providers/cpu/gemm/sparse_rows.h"

namespace tercel::cpu {
namespace {

/// The transformed weights of an 8-bit layer take up to eight times the memory. With fewer tiles to use them
/// on, they were measured to gain little or to lose.
constexpr double kFewestInt8Tiles = 24;

/// The filters in one group.
int64_t filters_of(const Layer& layer) { return layer.filters() / layer.groups; }
/// The 32-bit words that one group's channels fill, at one float or two int16 to a word.
int64_t words_of(const Layer& layer) { return ceil_div(layer.weights.dim(1), layer.int8 ? 2 : 1); }

/// Returns the schemes that fit the layer's window.
std::vector<WinogradScheme> schemes_for(const Layer& layer) {
  const std::span<const int64_t> kernel = std::span(layer.weights.shape()).subspan(2);
  std::vector<WinogradScheme> schemes;
  const auto& [float_forms, int8_forms] = kernels<WinogradKernels>();
  for (const WinogradForm& form : layer.int8 ? std::span<const WinogradForm>(int8_forms) : float_forms) {
    const auto fits = [&](int axis, const WinogradAxis& wanted) {
      // All segments but the last have four taps, and in floats the last may have five.
      const int64_t taps = form.down.taps > 1 || kernel[axis] <= 3 ? kernel[axis]
                           : kernel[axis] % 4 == 1 && !layer.int8  ? 5
                                                                   : 4;
      return taps == wanted.taps && layer.window.strides[axis] == wanted.stride &&
             (wanted.stride == 1 || layer.window.dilations[axis] == 1);
    };
    int along = static_cast<int>(kernel.size()) - 1;
    while (along >= 0 && !fits(along, form.along)) --along;
    int down = form.down.taps > 1 ? along - 1 : -1;
    while (down >= 0 && !fits(down, form.down)) --down;
    if (along < 0 || (form.down.taps > 1 && down < 0)) continue;
    const int64_t segments = 1 + ceil_div(kernel[along] - form.along.taps, form.along.outputs);
    const int64_t others = layer.taps() / kernel[along] / form.down.taps;
    schemes.push_back({&form, down, along, segments, others});
  }
  return schemes;
}

/// The depth of the transformed filters, in words.
int64_t depth_of(const Layer& layer, const WinogradScheme& scheme) {
  return scheme.segments * scheme.others * words_of(layer);
}

/// Transforms the filters into a row of `points` for each point. Points that share weights appear once. A row
/// holds panels as wide as those of `direct`, or else [depth][column] with the columns padded to whole
/// vectors.
void transform_weights(const PackedMatrix& direct, const Shape& kernel, const WinogradScheme& scheme,
                       const Tensor& points, bool in_panels) {
  const WinogradForm& form = *scheme.form;
  const Shape tap_strides = dense_strides(kernel);
  Shape first_taps = {0};
  spread(first_taps, scheme.segments, form.along.outputs * tap_strides[scheme.along]);
  for (int i = 0; i < std::ssize(kernel); ++i) {
    if (i != scheme.along && i != scheme.down) spread(first_taps, kernel[i], tap_strides[i]);
  }
  const int64_t channels = direct.depth / element_count(kernel), depth = std::ssize(first_taps) * channels;
  const int64_t lanes = machine().lanes, width = direct.vectors * lanes;
  split(depth, Machine::pass_over(scheme.matrices() * width), [&](int64_t begin, int64_t end) {
    for (int64_t index = 0; index < direct.panel_count; ++index) {
      const Panel panel = direct.panel(index);
      const int64_t pitch = panel.vectors * lanes, tap_floats = channels * pitch;
      for (int64_t k = begin; k < end; ++k) {
        const int64_t segment = k / channels / scheme.others;
        const int64_t taps = segment + 1 < scheme.segments
                                 ? form.along.outputs
                                 : kernel[scheme.along] - segment * form.along.outputs;
        const float* from = reinterpret_cast<const float*>(panel.data) +
                            first_taps[k / channels] * tap_floats + k % channels * pitch;
        float* to =
            points.data<float>() + (in_panels ? panel.column * depth + k * pitch : k * width + panel.column);
        for (int64_t n = 0; n < pitch; n += lanes) {
          form.weights(from + n, tap_strides[std::max(scheme.down, 0)] * tap_floats,
                       tap_strides[scheme.along] * tap_floats, taps, to + n, points.stride(0));
        }
      }
    }
  });
}

/// Packs an 8-bit layer's weights, minus their zero points, as int16 with two channels to a word. Returns
/// nothing if a sum could need more than `bits` bits besides its sign.
std::optional<PackedMatrix> pack_pairs(const Layer& layer, const WeightFormat* format, int bits) {
  const int64_t taps = layer.taps(), channels = layer.weights.dim(1), words = words_of(layer);
  PackedMatrix pairs(taps * words, layer.filters(), format);
  const Tensor weights = layer.weights.dense(), memory = Tensor::zeros(DType::UInt8, {pairs.room()});
  pairs.place(static_cast<std::byte*>(memory.raw()));
  pairs.owner = memory.owner();
  const int flip = weights.dtype() == DType::Int8 ? 128 : 0;
  std::atomic<bool> fits = true;
  for_panels(pairs, 1, [&](int64_t, int64_t index) {
    const Panel panel = pairs.panel(index);
    const int64_t pitch = 2 * panel.vectors * pairs.lanes;
    for (int64_t n = 0; n < panel.columns; ++n) {
      const uint8_t* from = static_cast<const uint8_t*>(weights.raw()) + (panel.column + n) * channels * taps;
      const int zero = layer.int8->weight_zeros[panel.column + n] + flip;
      int64_t sum = 0, size = 0;
      for (int64_t c = 0; c < channels; ++c) {
        int16_t* to = reinterpret_cast<int16_t*>(panel.data) + c / 2 * pitch + 2 * n + c % 2;
        for (int64_t tap = 0; tap < taps; ++tap) {
          const int weight = (*from++ ^ flip) - zero;
          to[tap * words * pitch] = static_cast<int16_t>(weight);
          sum += weight, size += std::abs(weight);
        }
      }
      // For any input zero point, a sum is at most 255 times the total of the weights of one sign.
      if (255 * (size + std::abs(sum)) / 2 >> bits != 0) fits = false;
    }
  });
  return fits ? std::optional(pairs) : std::nullopt;
}

}  // namespace

/// Larger tiles multiply less but have more weights to read, which decides on small maps.
std::pair<Cycles, WinogradScheme> best_winograd_scheme(const Layer& layer, const ConvSizes& sizes) {
  std::pair<Cycles, WinogradScheme> best = {INFINITY, {}};
  for (WinogradScheme& scheme : schemes_for(layer)) {
    const double tiles = static_cast<double>(sizes.images) * scheme.tiles(sizes.window);
    const int64_t width = scheme.others * words_of(layer);
    // Larger tiles magnify rounding errors too much to allow a scaled format as well. With few tiles the time
    // goes to reading weights, which only the formats of fast precision make smaller.
    const bool may_scale =
        scheme.form->along.outputs == 2 && (sizes.fast_precision || 2 * tiles > kFewestRowsPerThread);
    scheme.format = layer.int8
                        ? &kernels<Int8Kernels>().pair_format
                        : best_format(depth_of(layer, scheme), filters_of(layer),
                                      may_scale ? rounding_for(sizes.fast_precision) : Rounding::Plain);
    if (layer.int8 && tiles < kFewestInt8Tiles) continue;
    const auto matrices = static_cast<double>(scheme.matrices());
    // Groups were measured to take this much more at each point, as their rows are short and scattered.
    const double scattering = layer.groups > 1 ? 16 * static_cast<double>(scheme.points()) : 0;
    const Cycles group =
        tiles * (scheme.transform_cycles(width + filters_of(layer)) + scattering) +
        matrices * sizes.gemm_cycles(tiles * static_cast<double>(scheme.points()) / matrices,
                                     depth_of(layer, scheme), filters_of(layer), scheme.format);
    // Transformed weights also cost memory and load time, so a slight win is not taken.
    const Cycles cycles = static_cast<double>(layer.groups) * group / 0.9;
    if (cycles < best.first) best = {cycles, scheme};
  }
  return best;
}

std::vector<WinogradFilters> transform_filters(const Layer& layer, WinogradScheme scheme, Cycles pixel_cycles,
                                               WeightMemory& memory) {
  const WinogradForm& form = *scheme.form;
  const Shape kernel(layer.weights.shape().begin() + 2, layer.weights.shape().end());
  const int64_t columns = filters_of(layer);
  std::vector<WinogradFilters> groups(layer.groups);
  for (int64_t group = 0; group < layer.groups; ++group) {
    auto& [points, direct, bias, limit, fill_points] = groups[group];
    direct = layer.int8 ? pack_pairs(layer, scheme.format, 31 - form.down.lost_bits - form.along.lost_bits)
                        : layer.pack(group, plain_format(), memory);
    if (!direct || !(layer.int8 || is_dense(*direct))) return {};
    // The input transform destroys zeros, so an image that has many is faster as a sparse GEMM.
    if (!layer.int8 && layer.groups == 1 && follows_relu(layer.node))
      limit = sparse_limit(*direct, pixel_cycles);

    std::vector<PackedMatrix> matrices(scheme.matrices(), {depth_of(layer, scheme), columns, scheme.format});
    const int64_t depth = matrices[0].depth, width = direct->vectors * direct->lanes;
    // Other formats are packed from the transformed floats. Memory outside `memory` costs nothing until
    // written.
    const bool is_final = scheme.format == direct->format;
    const Shape shape = {scheme.matrices(), odd_lines(depth * width)};
    const Tensor transformed =
        is_final && limit < 0 ? memory.allocate(DType::Float32, shape) : Tensor::empty(DType::Float32, shape);
    fill_points = [=, direct = *direct] { transform_weights(direct, kernel, scheme, transformed, is_final); };
    if (!is_final || limit < 0) std::exchange(fill_points, nullptr)();
    for (int64_t i = 0; i < scheme.matrices(); ++i) {
      float* own = transformed.data<float>() + i * transformed.stride(0);
      if (is_final) {
        matrices[i].data = reinterpret_cast<std::byte*>(own);
        matrices[i].owner = transformed.owner();
        continue;
      }
      matrices[i] = pack_weights({own, depth, columns, width, 1}, scheme.format, memory);
      // A scaled format may reject a matrix. All points need the same panels, so start again in the fallback.
      if (std::exchange(scheme.format, matrices[i].format) != matrices[i].format)
        return transform_filters(layer, scheme, pixel_cycles, memory);
    }
    for (int j = 0; j < form.along.points; ++j) {
      for (int i = 0; i < form.down.points; ++i) {
        points.push_back(matrices[std::min(j, form.along.weight_points - 1) * form.down.weight_points +
                                  std::min(i, form.down.weight_points - 1)]);
      }
    }
    bias.resize(width);
    if (const float* all = layer.affine.bias_or_null())
      std::copy_n(all + group * columns, columns, bias.begin());
    if (layer.int8) direct.reset();
  }
  return groups;
}

}  // namespace tercel::cpu
