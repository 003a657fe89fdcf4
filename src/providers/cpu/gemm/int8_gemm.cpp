// Quantized GEMMs and dense convolutions on the micro-kernel.
#include <algorithm>
#include <cstring>

#include "providers/cpu/conv/conv_rows.h"
#include "providers/cpu/conv/strategy.h"

namespace tercel::cpu {
namespace {

/// Merges groups that have less than a vector of filters into larger ones, with block-diagonal weights.
Layer with_merged_groups(Layer layer) {
  const Tensor weights = layer.weights;
  const int64_t filters = weights.dim(0) / layer.groups;
  int64_t together = std::max<int64_t>(machine().lanes / filters, 1);
  while (layer.groups % together != 0) --together;
  if (together == 1) return layer;
  const int64_t depth = weights.size() / weights.dim(0);
  Shape shape = weights.shape();
  shape[1] *= together;
  layer.weights = Tensor::empty(weights.dtype(), shape);
  layer.groups /= together;
  for (int64_t n = 0; n < weights.dim(0); ++n) {
    auto* to = static_cast<std::byte*>(layer.weights.raw()) + n * together * depth;
    std::memset(to, layer.int8->weight_zeros[n], together * depth);
    std::memcpy(to + n / filters % together * depth, static_cast<const std::byte*>(weights.raw()) + n * depth,
                depth);
  }
  return layer;
}

/// The zero points of the weights once they are packed as int8. The result is padded, or empty if all are 0.
std::vector<int32_t> signed_zeros(const Layer& layer) {
  std::vector<int32_t> zeros = layer.int8->weight_zeros;
  for (int32_t& zero : zeros) zero -= layer.weights.dtype() == DType::UInt8 ? 128 : 0;
  zeros.resize(std::ranges::count(zeros, 0) == std::ssize(zeros) ? 0 : padded_filters(layer.filters()));
  return zeros;
}

class Int8Gemm final : public Kernel {
 public:
  Int8Gemm(const Lowering& lowering, const Layer& layer)
      : channels_(round_up(layer.weights.dim(1), kChannelMultiple)),
        is_conv_(layer.node.is("ConvInteger")),
        epilogue_(layer) {
    const std::vector<int32_t>& zeros = epilogue_.weight_zeros = signed_zeros(layer);
    PackedMatrix layout(channels_ * layer.taps(), layer.filters() / layer.groups,
                        best_int8_format(layer.matrix(0), !is_conv_));
    layout.needs_row_sums = !zeros.empty();
    memory_ = lowering.memory.allocate(DType::UInt8, {layer.groups, layout.room()});
    groups_.assign(layer.groups, layout);
    pack_matrices(groups_, memory_.raw(), [&](int64_t group) { return layer.matrix(group); });
    // The padding meets activations that are at their zero point, so what it holds does not matter.
    for (int64_t n = 0; n < layer.filters(); ++n) {
      const uint32_t sum = static_cast<uint32_t*>(groups_[n / layout.columns].initial)[n % layout.columns];
      epilogue_.weight_sums[n] = static_cast<int32_t>(sum - (zeros.empty() ? 0 : layout.depth * zeros[n]));
    }
    label_ = format("{}{}{}", is_conv_ ? "Conv " + layer.describe_window() : "MatMul",
                    layer.groups > 1 ? " grouped" : "", layout.format->suffix);
  }

  Work bind(BindContext& context) const override {
    const Shape shape = output_shape(context.infer());
    const Shape order = is_conv_ ? channels_last(static_cast<int>(shape.size())) : Shape{};
    const int64_t groups = std::ssize(groups_);
    const int64_t columns = groups_[0].columns;
    const BoundSums sums(context, epilogue_, shape, order);
    const int64_t rows = element_count(shape) / (groups * columns);
    if (rows == 0) return {};
    context.describe(label_, 2.0 * static_cast<double>(rows) * static_cast<double>(context.input(1).size()));

    const Tensor& given = context.input(0);
    const int axis = is_conv_ ? 1 : given.rank() - 1;
    const Window window =
        is_conv_ ? conv_window(context.node.attributes, given.shape(), context.input(1).shape()) : Window{};
    Shape padded_shape = given.shape();
    padded_shape[axis] = groups * channels_;
    const bool is_padded = padded_shape != given.shape();
    const Tensor& input = is_padded  ? context.scratch(DType::UInt8, padded_shape, order)
                          : is_conv_ ? channels_last_input(context)
                                     : pitched_input(context, 0, order);
    // With a pitch, the whole batch is one matrix.
    const auto pitch = is_pointwise(window) ? row_pitch(input, order) : std::nullopt;
    std::optional<ConvRows> stencils;
    if (!pitch) stencils.emplace(input, window, channels_);
    const int64_t image_rows = pitch ? rows : stencils->count();
    const Gemm gemm(rows / image_rows * groups, image_rows, groups_[0], pitch ? 1 : stencils->line_rows(),
                    pitch ? 1 : stencils->least_block());
    return [=, this, &given, &input, stencils = std::move(stencils), matrices = groups_]() mutable {
      sums.run([&](const EpilogueArgs& args) {
        const auto& own = static_cast<const Int8EpilogueArgs&>(args);
        const uint8_t zero = own.input_zero;
        for (int64_t group = 0; group < groups; ++group) matrices[group].initial = own.initial.at(group);
        if (is_padded) pad_input(given, input, axis, groups, zero);
        if (stencils) stencils->set_filler(zero);
        gemm.run(
            [&](int64_t item, Scratch&) {
              return Gemm::Item{&matrices[item % groups], item / groups * image_rows,
                                item % groups * columns};
            },
            [&](int64_t item, int64_t begin, int64_t end, const std::byte** pointers, Scratch& scratch) {
              if (stencils)
                return stencils->find(item / groups, item % groups * channels_, begin, end, pointers,
                                      scratch);
              point_at_rows(input.data<uint8_t>() + item * channels_ + begin * *pitch, *pitch, end - begin,
                            pointers);
              return contiguous(channels_);
            },
            args);
      });
    };
  }

 private:
  /// Of one group, padded.
  int64_t channels_;
  bool is_conv_;
  std::string label_;
  Tensor memory_;
  std::vector<PackedMatrix> groups_;
  SumEpilogue epilogue_;
};

Cycles cost(const Layer& layer, const ConvSizes& sizes) {
  // The measured cost of summing a row of a few short runs, which weights with zero points need.
  const Cycles summing_row = signed_zeros(layer).empty() ? 0 : 12;
  const int64_t depth = round_up(layer.weights.dim(1), kChannelMultiple) * layer.taps();
  return static_cast<double>(layer.groups) *
         (sizes.gemm_cycles(sizes.pixels(), depth, layer.filters() / layer.groups,
                            best_int8_format(layer.matrix(0))) +
          sizes.pixels() * summing_row);
}

}  // namespace

void pad_input(const Tensor& input, const Tensor& padded, int axis, int64_t groups, uint8_t zero) {
  const int64_t channels = input.dim(axis);
  // A planar picture is interleaved by whole vectors.
  if (axis == 1 && groups == 1 && channels < kChannelMultiple && input.is_dense()) {
    const int64_t plane = element_count(input.shape(), 2, input.rank());
    for (int64_t image = 0; plane >= int64_t{kAlignment} && image < input.dim(0); ++image) {
      split(plane, Machine::pass_over(1), [&](int64_t begin, int64_t end) {
        const uint8_t* lines[4] = {};
        for (int64_t c = 0; c < channels; ++c)
          lines[c] = input.data<uint8_t>() + (image * channels + c) * plane + begin;
        kernels<Int8MapKernels>().interleave(lines, 0, zero * 0x01010101U, {1, end - begin},
                                             static_cast<int32_t*>(padded.raw()) + image * plane + begin);
      });
    }
    if (plane >= int64_t{kAlignment}) return;
  }
  const auto by_group = [&](const Tensor& tensor) {
    Shape shape = tensor.shape();
    Shape strides = tensor.strides();
    shape[axis] = channels / groups;
    shape.push_back(groups);
    strides.push_back(tensor.dim(axis) / groups * tensor.stride(axis));
    return tensor.view(shape, strides);
  };
  split(padded.size(), Machine::pass_over(1) / 4,
        [&](int64_t begin, int64_t end) { std::memset(padded.data<uint8_t>() + begin, zero, end - begin); });
  copy(by_group(input), by_group(padded));
}

std::shared_ptr<const Kernel> make_int8_gemm(const Lowering& lowering, const Layer& layer) {
  return std::make_shared<Int8Gemm>(lowering, with_merged_groups(layer));
}

const ConvStrategy kInt8Direct = {[](const Layer&) { return true; }, cost,
                                  [](const Lowering& lowering, const Layer& layer, const ConvSizes&) {
                                    return make_int8_gemm(lowering, layer);
                                  }};

}  // namespace tercel::cpu
