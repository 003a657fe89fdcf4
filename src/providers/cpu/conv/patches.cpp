// One product gives what each input pixel adds to a whole patch of outputs, and each output pixel then sums
// the parts of the patches that cover it. That serves ConvTranspose, and a Conv with too few filters to fill
// a vector.
#include <numeric>

#include "providers/cpu/blend.h"
#include "providers/cpu/conv/conv.h"
#include "providers/cpu/product.h"
#include "providers/cpu/rules.h"

namespace tercel::cpu {
namespace {

/// For each output along an axis, the inputs that it takes and their taps. A tap counts `tap_step` in a
/// filter, and `patch_step` floats in an input's patch.
BlendAxis terms_of(const WindowAxis& axis, bool is_transposed, int64_t pixel_stride, int64_t tap_step,
                   int64_t patch_step) {
  const auto for_terms = [&](const auto& visit) {
    for (int64_t position = 0; position < (is_transposed ? axis.input : axis.output); ++position) {
      for (int64_t k = 0; k < axis.kernel; ++k) {
        const int64_t other = axis.source(position, k);
        if (other < 0 || other >= (is_transposed ? axis.output : axis.input)) continue;
        visit(is_transposed ? other : position,
              Term{(is_transposed ? position : other) * pixel_stride + k * tap_step * patch_step, 1,
                   static_cast<int32_t>(k * tap_step)});
      }
    }
  };
  // A counting sort, in which each start moves up to its place as the terms before it arrive.
  BlendAxis table = {Shape(axis.output + 2)};
  for_terms([&](int64_t output, Term) { ++table.starts[output + 2]; });
  std::partial_sum(table.starts.begin(), table.starts.end(), table.starts.begin());
  table.terms.resize(table.starts.back());
  for_terms([&](int64_t output, Term term) { table.terms[table.starts[output + 1]++] = term; });
  table.starts.pop_back();
  return table;
}

/// Makes the node's output from pixels that lie `pitch` apart.
Blend blend_of(const BindContext& context, int64_t pitch, int64_t patch_step, int64_t channels) {
  const bool is_transposed = context.node.is("ConvTranspose");
  const Window window = (is_transposed ? conv_transpose_window : conv_window)(
      context.node.attributes, context.input(0).shape(), context.input(1).shape());
  std::vector<BlendAxis> axes(window.size() + 1);
  int64_t tap_step = 1;
  for (size_t i = window.size(); i-- > 0;) {
    axes[i + 1] = terms_of(window[i], is_transposed, pitch, tap_step, patch_step);
    pitch *= window[i].input;
    tap_step *= window[i].kernel;
  }
  axes[0] = BlendAxis::plain(context.input(0).dim(0), pitch);
  return {std::move(axes), channels};
}

/// A kernel that reads its input as a row for each pixel.
class BlendingConv : public Kernel {
 public:
  explicit BlendingConv(const Epilogue& epilogue) : epilogue_(epilogue) {}

  Work bind(BindContext& context) const final {
    const Shape shape = output_shape(context.infer());
    const Shape order = channels_last(static_cast<int>(shape.size()));
    const BoundEpilogue epilogue = epilogue_.bind(context, shape, order, false);
    if (element_count(shape) == 0) return {};
    const Tensor& input = pitched_input(context, 0, order);
    return bind_rows(context, input, *row_pitch(input, order), epilogue);
  }

  virtual Work bind_rows(BindContext& context, const Tensor& input, int64_t pitch,
                         const BoundEpilogue& epilogue) const = 0;

 private:
  Epilogue epilogue_;
};

/// With a filter for each channel there are no patches to make.
class DepthwiseTranspose final : public BlendingConv {
 public:
  DepthwiseTranspose(const Tensor& weights, ChannelAffine affine, Epilogue epilogue)
      : BlendingConv(epilogue),
        filters_(permute(weights.dense().reshaped({weights.dim(0), weights.size() / weights.dim(0)}), {1, 0})
                     .clone()),
        affine_(std::move(affine)) {
    for (int64_t i = 0; i < filters_.size() && !affine_.factors.empty(); ++i)
      filters_.data<float>()[i] *= affine_.factors[i % weights.dim(0)];
  }

  Work bind_rows(BindContext& context, const Tensor& input, int64_t pitch,
                 const BoundEpilogue& epilogue) const override {
    context.describe("ConvTranspose depthwise");
    return [this, &input, epilogue, blend = blend_of(context, pitch, 0, input.dim(1))] {
      epilogue.run([&](const Finish& finish) {
        blend.run(input.data<float>(), finish, affine_.bias_or_null(), filters_.data<float>());
      });
    };
  }

 private:
  Tensor filters_;
  ChannelAffine affine_;
};

class PatchConv final : public BlendingConv {
 public:
  /// `weights` are [C, M / groups, kernel...].
  PatchConv(const Lowering& lowering, const Tensor& weights, int64_t groups, ChannelAffine affine,
            Epilogue epilogue)
      : BlendingConv(epilogue), filters_(weights.dim(1)), bias_(std::move(affine.bias)) {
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

  Work bind_rows(BindContext& context, const Tensor& input, int64_t pitch,
                 const BoundEpilogue& epilogue) const override {
    const int64_t groups = std::ssize(groups_);
    const int64_t pixels = input.size() / input.dim(1);
    const Tensor& patches = context.scratch(DType::Float32, {pixels, groups, groups_[0].columns});
    context.describe(context.node.is("ConvTranspose") ? "ConvTranspose" : "Conv by patches",
                     2.0 * static_cast<double>(patches.size()) * static_cast<double>(groups_[0].depth));
    return [=, this, &input, &patches, blend = blend_of(context, patches.stride(0), filters_, filters_)] {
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
          blend.run(patches.data<float>() + group * first.columns, from_column(finish, group * filters_),
                    bias_.empty() ? nullptr : &bias_[group * filters_]);
        }
      });
    };
  }

 private:
  /// In each group.
  int64_t filters_;
  std::vector<float> bias_;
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
      weights->dim(0) % groups != 0) {
    return false;
  }
  const bool is_depthwise = groups > 1 && groups == weights->dim(0) && weights->dim(1) == 1;
  if (groups > 1 && !is_depthwise && weights->dim(1) < kFewestFilters) return false;
  const int64_t filters = groups * weights->dim(1);
  if (node.input(2) && (!bias || bias->size() != filters)) return false;
  ChannelAffine affine;
  if (bias) affine.bias = to_vector<float>(*bias);
  affine.absorb(lowering, node, 1 - weights->rank(), filters);
  const Epilogue epilogue = Epilogue::absorb(lowering, node, 3);
  if (is_depthwise) {
    attach_kernel(node, std::make_shared<DepthwiseTranspose>(*weights, std::move(affine), epilogue));
  } else {
    attach_kernel(node, std::make_shared<PatchConv>(lowering, *weights, groups, std::move(affine), epilogue));
  }
  absorb_input(lowering.graph, node, 1);
  return true;
}

}  // namespace tercel::cpu
