// Convolution with one filter for each channel, in one or two dimensions.
#include "providers/cpu/kernels/depthwise.h"

#include "core/parallel.h"
#include "providers/cpu/conv/conv.h"
#include "providers/cpu/isa.h"
#include "providers/cpu/kernels/elementwise.h"

namespace tercel::cpu {
namespace {

/// Multiply-adds that are worth another thread.
constexpr int64_t kGrain = 40'000;
/// A longer line is cut into pieces; a multiple of both strip widths.
constexpr int64_t kLongestPiece = 224;

class DepthwiseConv final : public Kernel {
 public:
  DepthwiseConv(const Lowering& lowering, const ConvLayer& layer)
      : epilogue_(layer.epilogue), label_(format("Conv {} depthwise", layer.describe_window())) {
    const int64_t taps = layer.taps();
    weights_ = lowering.memory.allocate(DType::Float32,
                                        {taps + 1, round_up(layer.groups, kAlignment / sizeof(float))});
    float* packed = weights_.data<float>();
    std::fill_n(packed, weights_.size(), 0.0F);
    const Tensor source = layer.weights.dense();
    const float* factors = layer.affine.factors_or_null();
    for (int64_t c = 0; c < layer.groups; ++c) {
      const float* filter = source.data<float>() + c * taps;
      for (int64_t tap = 0; tap < taps; ++tap)
        packed[(tap + 1) * weights_.dim(1) + c] = filter[tap] * (factors ? factors[c] : 1);
    }
    std::copy(layer.affine.bias.begin(), layer.affine.bias.end(), packed);
  }

  Work bind(BindContext& context) const override {
    const BoundConv conv(context, epilogue_, label_, false);
    if (conv.is_empty()) return {};
    const Tensor& input = channels_last_input(context);
    return [this, &input, epilogue = conv.epilogue,
            down = conv.window.size() == 2 ? conv.window[0] : WindowAxis{}, across = conv.window.back()] {
      epilogue.run([&](const Finish& finish) { run(input, down, across, finish); });
    };
  }

 private:
  void run(const Tensor& input, const WindowAxis& down, const WindowAxis& across,
           const Finish& finish) const {
    const bool has_operands = finish.before.data || finish.after.data;
    const int64_t channels = input.dim(1);
    const int64_t line_stride = input.rank() == 4 ? input.stride(2) : 0;
    const int64_t pieces = ceil_div(across.output, kLongestPiece);
    const int64_t piece_work =
        std::min(across.output, kLongestPiece) * channels * down.kernel * across.kernel;
    parallel_for(
        input.dim(0) * down.output * pieces, ceil_div(kGrain, piece_work), [&](int64_t begin, int64_t end) {
          DepthwiseLine line = {.line_step = down.dilation * line_stride,
                                .input_pitch = input.stride(-1),
                                .input_width = across.input,
                                .weight_pitch = weights_.dim(1),
                                .bias = weights_.data<float>(),
                                .channels = channels,
                                .kernel = across.kernel,
                                .stride = across.stride,
                                .dilation = across.dilation,
                                .pad = across.pad_begin,
                                .activation = has_operands ? Activation{} : finish.activation};
          for (int64_t index = begin; index < end; ++index) {
            const int64_t row = index / pieces;
            const int64_t y = row % down.output;
            const WindowAxis::Range taps = down.taps_inside(y);
            line.input = input.data<float>() + row / down.output * input.stride(0) +
                         down.source(y, taps.begin) * line_stride;
            line.line_count = taps.size();
            line.weights = line.bias + (1 + taps.begin * across.kernel) * line.weight_pitch;
            line.output = {finish.output.at(row * across.output), finish.output.pitch};
            const int64_t first = index % pieces * kLongestPiece;
            const int64_t count = std::min(kLongestPiece, across.output - first);
            kernels<DepthwiseKernels>().convolve_line(line, first, first + count);
            if (!has_operands) continue;
            kernels<ElementwiseKernels>().finish_rows({line.output.at(first), line.output.pitch}, count,
                                                      channels, finish, row * across.output + first);
          }
        });
  }

  /// The bias, then a row for each tap.
  Tensor weights_;
  Epilogue epilogue_;
  std::string label_;
};

}  // namespace

std::shared_ptr<const Kernel> make_depthwise_conv(const Lowering& lowering, const ConvLayer& layer) {
  if (layer.weights.dim(1) != 1 || layer.weights.dim(0) != layer.groups || layer.weights.rank() > 4)
    return nullptr;
  return std::make_shared<DepthwiseConv>(lowering, layer);
}

}  // namespace tercel::cpu
