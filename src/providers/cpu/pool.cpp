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
  /// For averages of bytes.
  Coding coding;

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
                       pool_line<float>(task / blocks, first, count, line);
                     } else if (factors.empty()) {
                       pool_line<uint8_t>(task / blocks, first, count, reinterpret_cast<uint8_t*>(line));
                     } else {
                       pool_line<uint8_t>(task / blocks, first, count, line);
                     }
                   }
                 });
  }

  void combine(Pitched<const uint8_t> rows, Extent extent, float /*factor*/, uint8_t* to) const {
    kernels<ByteMapKernels>().largest(rows, extent, to);
  }

  void combine(Pitched<const uint8_t> rows, Extent extent, float factor, float* to) const {
    kernels<ByteMapKernels>().sum(rows, extent, {coding.scale * factor, coding.zero}, to);
  }

  void combine(Pitched<const float> given, Extent extent, float factor, float* to) const {
    const RowSet rows = {given.data, given.pitch, extent.rows};
    const RowKernels& row_kernels = kernels<RowKernels>();
    factors.empty() ? row_kernels.largest(rows, extent.columns, to)
                    : row_kernels.sum(rows, extent.columns, factor, to);
  }

  template <class Input, class Output>
  void pool_line(int64_t index, int64_t first_channel, int64_t channels, Output* line) const {
    const int64_t y = index % down.output;
    const WindowAxis::Range taps = down.taps_inside(y);
    const int64_t line_stride = input.rank() == 4 ? input.stride(2) : 0;
    const int64_t pitch = input.stride(-1);
    const Input* top = input.data<Input>() + index / down.output * input.stride(0) +
                       down.source(y, taps.begin) * line_stride + first_channel;
    const bool is_flat = pitch == channels;
    for (int64_t x = 0; x < (is_flat ? 1 : across.input); ++x) {
      combine(Pitched<const Input>{top + x * pitch, down.dilation * line_stride},
              {taps.size(), is_flat ? across.input * channels : channels}, 1, line + x * channels);
    }
    Output* to = output.data<Output>() + index * across.output * output_pitch + first_channel;
    for (int64_t x = 0; x < across.output; ++x, to += output_pitch) {
      const int64_t start = across.source(x, 0);
      const WindowAxis::Range along = start >= 0 && start + across.extent() <= across.input
                                          ? WindowAxis::Range{0, across.kernel}
                                          : across.taps_inside(x);
      combine(
          Pitched<const Output>{line + across.source(x, along.begin) * channels, across.dilation * channels},
          {along.size(), channels}, factors.empty() ? 1 : factors[y * across.output + x], to);
    }
  }
};

class Pool final : public Kernel {
 public:
  /// With a `coding`, the input is bytes that stand for floats.
  Pool(const Node& node, bool averages, std::optional<Coding> coding)
      : averages_(averages), coding_(coding), reference_(reference_kernel(node)) {}

  Work bind(BindContext& context) const override {
    constexpr int64_t kFewestChannels = 8;
    const Tensor& given = context.input(0);
    const Attributes& attributes = context.node.attributes;
    Shape shape = coding_ ? given.shape() : output_shape(context.infer());
    if (coding_) {
      // The operator's rule would refuse bytes.
      shape.resize(2);
      if (attributes.flag("keepdims", true)) shape.resize(given.rank(), 1);
    }
    const bool is_global = !attributes.has("kernel_shape");
    if (!coding_ && (given.rank() < 3 || given.rank() > 4 || given.size() == 0 || element_count(shape) == 0 ||
                     (given.stride(1) != 1 && (is_global || given.dim(1) < kFewestChannels)))) {
      return bind_reference(context, context.infer(), reference_);
    }
    const Window window = pool_window(attributes, given.shape());
    const Shape order = is_global ? Shape{} : channels_last(given.rank());
    const DType dtype = averages_ ? DType::Float32 : given.dtype();
    const Tensor& output =
        is_global ? context.output(0, dtype, shape) : context.pitched_output(0, dtype, shape, order);
    if (output.size() == 0) return {};
    if (given.size() == 0) return [&output] { copy(Tensor::scalar(NAN), output); };
    if (is_global && given.dtype() == DType::Float32) return bind_spatial_mean(context, output);
    Pooling pooling = {channels_last_input(context),
                       output,
                       window.size() == 2 ? window[0] : WindowAxis{},
                       window.back(),
                       {},
                       is_global ? given.dim(1) : *row_pitch(output, order),
                       coding_.value_or(Coding{})};
    if (averages_) {
      for (const double divisor : average_divisors(window, attributes)) {
        pooling.factors.push_back(static_cast<float>(1 / divisor));
      }
    }
    return pooling;
  }

 private:
  bool averages_;
  std::optional<Coding> coding_;
  ReferenceKernel reference_;
};

bool is_spatial_mean(const Node& node) {
  const int rank = node.input(0)->type.rank();
  if (!node.is("ReduceMean") || rank < 3 || (node.input(1) && !constant_of(node.input(1)))) return false;
  const Shape axes =
      node.input(1) ? to_vector<int64_t>(*constant_of(node.input(1))) : node.attributes.integers("axes");
  std::vector<bool> spatial(rank, true);
  spatial[0] = spatial[1] = false;
  return reduced_axes(node.attributes, axes, rank) == spatial;
}

}  // namespace

bool lower_pool(const Lowering& /*lowering*/, Node& node) {
  const bool takes_bytes = node.is("MaxPool") && node.input(0)->type.dtype == DType::UInt8;
  if ((!is_float32(node.input(0)) && !takes_bytes) || node.output(1)) return false;
  const bool averages = node.is("AveragePool") || node.is("GlobalAveragePool") || is_spatial_mean(node);
  if (!averages && !node.is("MaxPool")) return false;
  const int rank = node.input(0)->type.rank();
  const Node* dequantizer = averages && !node.is("AveragePool") && (rank == 3 || rank == 4)
                                ? dequantizer_of(node.input(0))
                                : nullptr;
  if (dequantizer) Graph::set_input(node, 0, dequantizer->input(0));
  attach_kernel(node, std::make_shared<Pool>(node, averages, coding_of(dequantizer)));
  return true;
}

}  // namespace tercel::cpu
