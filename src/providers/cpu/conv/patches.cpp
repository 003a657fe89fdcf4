// One product gives what each input pixel adds to a whole patch of outputs, and each output pixel then sums
// the parts of the patches that cover it. That serves ConvTranspose, and a Conv with too few filters to fill
// a vector.
#include "providers/cpu/blend.h"
#include "providers/cpu/conv/conv.h"
#include "providers/cpu/product.h"
#include "providers/cpu/rules.h"

namespace tercel::cpu {
namespace {

class PatchConv final : public Kernel {
 public:
  /// `weights` are [C, M / groups, kernel...].
  PatchConv(const Lowering& lowering, const Tensor& weights, int64_t groups, ChannelAffine affine,
            Epilogue epilogue)
      : filters_(weights.dim(1)), bias_(std::move(affine.bias)), epilogue_(epilogue) {
    const int64_t channels = weights.dim(0) / groups;
    const int64_t columns = weights.size() / weights.dim(0);
    const Tensor by_tap =
        permute(weights.dense().reshaped({weights.dim(0), filters_, columns / filters_}), {0, 2, 1}).dense();
    std::vector<float> factors(columns, 1.0F);
    for (int64_t group = 0; group < groups; ++group) {
      for (int64_t i = 0; i < columns && !affine.factors.empty(); ++i)
        factors[i] = affine.factors[group * filters_ + i % filters_];
      groups_.push_back(pack_weights(
          {by_tap.data<float>() + group * channels * columns, channels, columns, columns, 1}, factors.data(),
          nullptr, best_arithmetic(channels, columns, lowering.options.fast_precision), lowering.memory));
    }
  }

  Work bind(BindContext& context) const override {
    const Shape shape = output_shape(context.infer());
    const Shape order = channels_last(static_cast<int>(shape.size()));
    const BoundEpilogue epilogue = epilogue_.bind(context, shape, order, false);
    if (element_count(shape) == 0) return {};
    const Tensor& input = pitched_input(context, 0, order);
    const bool is_transposed = context.node.is("ConvTranspose");
    const Window window = (is_transposed ? conv_transpose_window : conv_window)(
        context.node.attributes, input.shape(), context.input(1).shape());
    const int64_t groups = std::ssize(groups_);
    const int64_t pixels = input.size() / input.dim(1);
    const Tensor& patches = context.scratch(DType::Float32, {pixels, groups, groups_[0].columns});

    std::vector<BlendAxis> axes(window.size() + 1);
    int64_t pixel_stride = patches.stride(0);
    int64_t tap_stride = filters_;
    for (size_t i = window.size(); i-- > 0;) {
      axes[i + 1] = (is_transposed ? covering : reached)(window[i], pixel_stride, tap_stride);
      pixel_stride *= window[i].input;
      tap_stride *= window[i].kernel;
    }
    axes[0] = BlendAxis::plain(shape[0], pixel_stride);
    context.describe(is_transposed ? "ConvTranspose" : "Conv by patches",
                     2.0 * static_cast<double>(patches.size()) * static_cast<double>(groups_[0].depth));
    return [=, this, &input, &patches, pitch = *row_pitch(input, order),
            blend = Blend(std::move(axes), filters_)] {
      const PackedMatrix& first = groups_[0];
      if (pixels > 0) {
        Product(groups, pixels, first)
            .run([&](int64_t group) { return Product::Item{&groups_[group], 0, group * first.columns}; },
                 [&](int64_t group, int64_t begin, int64_t end, const std::byte** pointers) {
                   point_at_rows(input.data<float>() + begin * pitch + group * first.depth, pitch,
                                 end - begin, pointers);
                   return contiguous(first.depth);
                 },
                 {{patches.data<float>(), patches.stride(0)}});
      }
      epilogue.run([&](const Finish& finish) {
        for (int64_t group = 0; group < groups; ++group) {
          blend.run(patches.data<float>() + group * first.columns,
                    bias_.empty() ? nullptr : &bias_[group * filters_],
                    from_column(finish, group * filters_));
        }
      });
    };
  }

 private:
  /// For each output along an axis, the inputs that its taps reach.
  static BlendAxis reached(const WindowAxis& axis, int64_t pixel_stride, int64_t tap_stride) {
    BlendAxis table;
    table.terms.reserve(axis.output * axis.kernel);
    for (int64_t output = 0; output < axis.output; ++output, table.close()) {
      for (int64_t k = 0; k < axis.kernel; ++k) {
        const int64_t i = axis.source(output, k);
        if (i >= 0 && i < axis.input) table.terms.push_back({i * pixel_stride + k * tap_stride, 1});
      }
    }
    return table;
  }

  /// For each output along an axis, the taps of the inputs that reach it.
  static BlendAxis covering(const WindowAxis& axis, int64_t pixel_stride, int64_t tap_stride) {
    const auto for_taps = [&](const auto& visit) {
      for (int64_t i = 0; i < axis.input; ++i) {
        for (int64_t k = 0; k < axis.kernel; ++k) {
          const int64_t output = axis.source(i, k);
          if (output >= 0 && output < axis.output) visit(output, i * pixel_stride + k * tap_stride);
        }
      }
    };
    // A counting sort, in which each start moves up to its place as the terms before it arrive.
    BlendAxis table = {Shape(axis.output + 2)};
    for_taps([&](int64_t output, int64_t) { ++table.starts[output + 2]; });
    for (size_t i = 1; i < table.starts.size(); ++i) table.starts[i] += table.starts[i - 1];
    table.terms.resize(table.starts.back());
    for_taps([&](int64_t output, int64_t offset) { table.terms[table.starts[output + 1]++] = {offset, 1}; });
    table.starts.pop_back();
    return table;
  }

  /// In each group.
  int64_t filters_;
  std::vector<float> bias_;
  Epilogue epilogue_;
  std::vector<PackedMatrix> groups_;
};

}  // namespace

std::shared_ptr<const Kernel> make_patch_conv(const Lowering& lowering, const ConvLayer& layer) {
  // In cycles for each pixel.
  const int64_t lanes = kernels<DotKernels>().lanes;
  const int64_t channels = layer.weights.dim(1);
  const int64_t filters = layer.weights.dim(0);
  const int64_t by_patches = ceil_div(layer.taps() * filters, lanes) * channels / 2 + 3 * layer.taps() + 20;
  if (layer.groups != 1 || filters >= lanes || by_patches >= layer.taps() * channels / 2 ||
      layer.window.strides != Shape(layer.window.strides.size(), 1)) {
    return nullptr;
  }
  const Tensor by_channel =
      permute(layer.weights.dense().reshaped({filters, channels, layer.taps()}), {1, 0, 2});
  return std::make_shared<PatchConv>(lowering, by_channel, 1, layer.affine, layer.epilogue);
}

bool lower_conv_transpose(const Lowering& lowering, Node& node) {
  // Narrower groups would leave most lanes idle.
  constexpr int64_t kFewestFilters = 4;
  if (!node.is("ConvTranspose") || !is_float32(node.input(0)) || !is_float32(node.input(1))) return false;
  const Tensor* weights = constant_of(node.input(1));
  const Tensor* bias = constant_of(node.input(2));
  const int64_t groups = node.attributes.integer("group", 1);
  if (!weights || weights->rank() < 3 || weights->size() == 0 || groups < 1 ||
      weights->dim(0) % groups != 0 || (groups > 1 && weights->dim(1) < kFewestFilters)) {
    return false;
  }
  const int64_t filters = groups * weights->dim(1);
  if (node.input(2) && (!bias || bias->size() != filters)) return false;
  ChannelAffine affine;
  if (bias) affine.bias = to_vector<float>(*bias);
  affine.absorb(lowering, node, 1 - weights->rank(), filters);
  attach_kernel(node, std::make_shared<PatchConv>(lowering, *weights, groups, std::move(affine),
                                                  Epilogue::absorb(lowering, node, 3)));
  absorb_input(lowering.graph, node, 1);
  return true;
}

}  // namespace tercel::cpu
