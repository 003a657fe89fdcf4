// Pooling of channels-last images: down the lines that a window covers, then along the one line that this
// leaves.
#include <cmath>

#include "core/parallel.h"
#include "ops/math/axes.h"
#include "ops/nn/pooling.h"
#include "ops/reference.h"
#include "providers/cpu/conv/conv.h"
#include "providers/cpu/isa.h"
#include "providers/cpu/kernels/rows.h"
#include "providers/cpu/planes.h"
#include "providers/cpu/quantized/edges.h"
#include "providers/cpu/rules.h"
#include "providers/cpu/spatial_mean.h"
#include "runtime/reference_step.h"

namespace tercel::cpu {
namespace {

/// Elements read that are worth another thread.
constexpr int64_t kGrain = 32768;
/// The channels that a task takes when there are too few lines to share out.
constexpr int64_t kChannelBlock = 64;

struct Pooling {
  const Tensor& input;
  const Tensor& output;
  WindowAxis down, across;
  /// For each output pixel, or empty to take the largest.
  std::vector<float> factors;
  int64_t output_pitch;

  void operator()() const {
    const int64_t channels = input.dim(1);
    const int64_t lines = input.dim(0) * down.output;
    const int64_t blocks = lines >= 2 * thread_count() ? 1 : ceil_div(channels, kChannelBlock);
    const int64_t width = blocks == 1 ? channels : kChannelBlock;
    parallel_for(lines * blocks, ceil_div(kGrain, (down.kernel + 1) * across.input * width),
                 [&](int64_t begin, int64_t end) {
                   auto* line = static_cast<float*>(thread_scratch(across.input * width * sizeof(float)));
                   for (int64_t task = begin; task < end; ++task) {
                     const int64_t first = task % blocks * width;
                     const int64_t count = std::min(width, channels - first);
                     if (input.dtype() == DType::Float32) {
                       pool_line(task / blocks, first, count, line);
                     } else {
                       pool_line(task / blocks, first, count, reinterpret_cast<uint8_t*>(line));
                     }
                   }
                 });
  }

  void combine(Pitched<const uint8_t> rows, Extent extent, float /*factor*/, uint8_t* to) const {
    kernels<ByteMapKernels>().largest(rows, extent, to);
  }

  void combine(Pitched<const float> given, Extent extent, float factor, float* to) const {
    const RowSet rows = {given.data, given.pitch, extent.rows};
    const RowKernels& row_kernels = kernels<RowKernels>();
    factors.empty() ? row_kernels.largest(rows, extent.columns, to)
                    : row_kernels.sum(rows, extent.columns, factor, to);
  }

  template <class T>
  void pool_line(int64_t index, int64_t first_channel, int64_t channels, T* line) const {
    const int64_t y = index % down.output;
    const WindowAxis::Range taps = down.taps_inside(y);
    const int64_t line_stride = input.rank() == 4 ? input.stride(2) : 0;
    const int64_t pitch = input.stride(-1);
    const T* top = input.data<T>() + index / down.output * input.stride(0) +
                   down.source(y, taps.begin) * line_stride + first_channel;
    const bool is_flat = pitch == channels;
    for (int64_t x = 0; x < (is_flat ? 1 : across.input); ++x) {
      combine(Pitched<const T>{top + x * pitch, down.dilation * line_stride},
              {taps.size(), is_flat ? across.input * channels : channels}, 1, line + x * channels);
    }
    T* to = output.data<T>() + index * across.output * output_pitch + first_channel;
    for (int64_t x = 0, count = 1; x < across.output; x += count, to += count * output_pitch) {
      const int64_t start = across.source(x, 0);
      const int64_t room = across.input - start - across.extent();
      const bool is_whole = start >= 0 && room >= 0;
      const WindowAxis::Range along = is_whole ? WindowAxis::Range{0, across.kernel} : across.taps_inside(x);
      // At stride 1, all the whole windows are one long row.
      count = is_whole && across.stride == 1 && output_pitch == channels ? room + 1 : 1;
      combine(Pitched<const T>{line + across.source(x, along.begin) * channels, across.dilation * channels},
              {along.size(), count * channels}, factors.empty() ? 1 : factors[y * across.output + x], to);
    }
  }
};

/// Empty if the tables would be too large.
std::vector<ResizeAxis> tables_of(const Window& window, const Attributes& attributes) {
  std::vector<ResizeAxis> tables;
  for (const WindowAxis& axis : window) {
    // A kernel far wider than the input is mostly padding, which the reference kernel skips.
    if (axis.kernel > std::min(4 * axis.input, kMostPlaneTerms / std::ssize(window) / axis.output)) return {};
    Window alone = window;
    for (size_t i = 0; i < window.size(); ++i) {
      if (i != tables.size()) alone[i] = {.dilation = window[i].dilation};
    }
    ResizeAxis& table = tables.emplace_back(ResizeAxis{axis.input, axis.output, axis.kernel});
    const std::vector<double> divisors = average_divisors(alone, attributes);
    for (int64_t o = 0; o < axis.output; ++o) {
      for (int64_t k = 0; k < axis.kernel; ++k)
        table.sources.push_back(std::clamp<int64_t>(axis.source(o, k), -1, axis.input));
      table.weights.resize(table.sources.size(), 1 / divisors[o]);
    }
  }
  return tables;
}

class Pool final : public Kernel {
 public:
  Pool(const Node& node, bool averages) : averages_(averages), reference_(reference_kernel(node)) {}

  Work bind(BindContext& context) const override {
    constexpr int64_t kFewestChannels = 8, kShortestLine = 32;
    const Tensor& given = context.input(0);
    const InferContext types = context.infer();
    const Shape shape = output_shape(types);
    const bool is_global = !context.node.is("MaxPool") && !context.node.is("AveragePool");
    // The shape rule of a global operator ignores any window that its node names.
    const Attributes none;
    const Attributes& attributes = is_global ? none : context.node.attributes;
    if (given.rank() < 3 || given.size() == 0 || element_count(shape) == 0)
      return bind_reference(context, types, reference_);
    const Window window = pool_window(attributes, given.shape());
    const bool lies_last = given.stride(1) == 1 && given.dim(1) > 1;
    const bool suits = given.rank() <= 4 && (lies_last || (!is_global && given.dim(1) >= kFewestChannels));
    if (!is_global && given.dtype() == DType::Float32 &&
        (!suits || (!lies_last && given.dim(-1) >= kShortestLine))) {
      auto tables = tables_of(window, attributes);
      if (Work work = tables.empty() ? Work()
                                     : bind_planes(context, shape, averages_ ? Mix::Sum : Mix::Largest,
                                                   std::move(tables)))
        return work;
    }
    if (!suits) return bind_reference(context, types, reference_);
    const Shape order = is_global ? Shape{} : channels_last(given.rank());
    const DType dtype = given.dtype();
    const Tensor& output =
        is_global ? context.output(0, dtype, shape) : context.pitched_output(0, dtype, shape, order);
    Pooling pooling = {channels_last_input(context),
                       output,
                       window.size() == 2 ? window[0] : WindowAxis{},
                       window.back(),
                       {},
                       is_global ? given.dim(1) : *row_pitch(output, order)};
    if (averages_) {
      for (const double divisor : average_divisors(window, attributes)) {
        pooling.factors.push_back(static_cast<float>(1 / divisor));
      }
    }
    return pooling;
  }

 private:
  bool averages_;
  ReferenceKernel reference_;
};

/// A global average, of floats or of bytes that stand for floats. The operator's own rule would refuse those.
class SpatialMean final : public Kernel {
 public:
  SpatialMean(const Node& node, Coding coding)
      : keeps_axes_(!node.is("ReduceMean") || node.attributes.flag("keepdims", true)),
        coding_(coding),
        reference_(reference_kernel(node)) {}

  Work bind(BindContext& context) const override {
    const Tensor& input = context.input(0);
    if (input.dtype() == DType::Float32 && (input.rank() < 3 || input.size() == 0))
      return bind_reference(context, context.infer(), reference_);
    Shape shape = {input.dim(0), input.dim(1)};
    if (keeps_axes_) shape.resize(input.rank(), 1);
    const Tensor& output = context.output(0, DType::Float32, shape);
    if (input.size() == 0) return [&output] { copy(Tensor::scalar(NAN), output); };
    return bind_spatial_mean(context, output, coding_);
  }

 private:
  bool keeps_axes_;
  Coding coding_;
  ReferenceKernel reference_;
};

bool is_spatial_mean(const Node& node) {
  const int rank = node.input(0)->type.rank();
  if (!node.is("ReduceMean") || rank < 3 || (node.input(1) && !constant_of(node.input(1)))) return false;
  const Shape axes = node.input(1) ? Shape(to_vector<int64_t>(*constant_of(node.input(1))))
                                   : node.attributes.integers("axes");
  std::vector<bool> spatial(rank, true);
  spatial[0] = spatial[1] = false;
  return reduced_axes(node.attributes, axes, rank) == spatial;
}

}  // namespace

bool lower_pool(const Lowering& /*lowering*/, Node& node) {
  const bool takes_bytes = node.is("MaxPool") && node.input(0)->type.dtype == DType::UInt8;
  if ((!is_float32(node.input(0)) && !takes_bytes) || node.output(1)) return false;
  const bool averages = node.is("AveragePool") || node.is("GlobalAveragePool") || is_spatial_mean(node);
  if (!averages && !node.is("MaxPool") && !node.is("GlobalMaxPool")) return false;
  if (!averages || node.is("AveragePool")) {
    attach_kernel(node, std::make_shared<Pool>(node, averages));
    return true;
  }
  const Node* dequantizer = node.input(0)->type.rank() >= 3 ? dequantizer_of(node.input(0)) : nullptr;
  attach_kernel(node, std::make_shared<SpatialMean>(node, dequantizer ? *coding_of(dequantizer) : Coding{}));
  if (dequantizer) Graph::set_input(node, 0, dequantizer->input(0));
  return true;
}

}  // namespace tercel::cpu
