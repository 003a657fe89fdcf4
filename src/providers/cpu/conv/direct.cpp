// Convolution as a product of stencil rows with the weights.
#include "providers/cpu/conv/conv.h"
#include "providers/cpu/conv/conv_rows.h"
#include "providers/cpu/product.h"

namespace tercel::cpu {
namespace {

/// With so few channels, a planar picture is read as it is instead of being transposed first.
constexpr int64_t kMostPlanarChannels = 4;

class DirectConv final : public Kernel {
 public:
  DirectConv(const Lowering& lowering, const ConvLayer& layer)
      : channels_(layer.weights.dim(1)), epilogue_(layer.epilogue) {
    for (int64_t group = 0; group < layer.groups; ++group) {
      const MatrixView view = layer.matrix(group);
      const auto part = [&](const float* values) { return values ? values + group * view.columns : nullptr; };
      const Arithmetic arithmetic =
          best_arithmetic(view.depth, view.columns, lowering.options.fast_precision);
      groups_.push_back(pack_weights(view, part(layer.affine.factors_or_null()),
                                     part(layer.affine.bias_or_null()), arithmetic, lowering.memory));
    }
    label_ = format("Conv {}{}{}", layer.describe_window(), layer.groups > 1 ? " grouped" : "",
                    suffix_of(groups_[0].arithmetic));
  }

  Work bind(BindContext& context) const override {
    const BoundConv conv(context, epilogue_, label_, true);
    if (conv.is_empty()) return {};
    const Tensor& given = context.input(0);
    const bool reads_planes = given.dim(1) <= kMostPlanarChannels && given.rank() > 3 && given.dim(-2) > 1 &&
                              given.stride(-1) == 1 && groups_[0].arithmetic == Arithmetic::Plain;
    const Tensor& input = reads_planes ? given : channels_last_input(context);
    const bool is_pointwise = std::all_of(conv.window.begin(), conv.window.end(), [](const WindowAxis& axis) {
      return axis.kernel == 1 && axis.stride == 1 && axis.output == axis.input;
    });
    const auto pitch = is_pointwise ? row_pitch(input, conv.order) : std::nullopt;
    return pitch ? bind_pointwise(input, *pitch, conv.epilogue) : bind_stencil(input, conv);
  }

 private:
  /// The whole batch is one matrix.
  Work bind_pointwise(const Tensor& input, int64_t pitch, const BoundEpilogue& epilogue) const {
    return
        [=, this, &input, product = Product(std::ssize(groups_), input.size() / input.dim(1), groups_[0])] {
          epilogue.run([&](const Finish& finish) {
            product.run(
                [&](int64_t group) { return Product::Item{&groups_[group], 0, group * groups_[0].columns}; },
                [&](int64_t group, int64_t begin, int64_t end, const std::byte** pointers) {
                  point_at_rows(input.data<float>() + begin * pitch + group * channels_, pitch, end - begin,
                                pointers);
                  return contiguous(channels_);
                },
                finish);
          });
        };
  }

  Work bind_stencil(const Tensor& input, const BoundConv& conv) const {
    ConvRows rows(input, conv.window, channels_);
    const int64_t groups = std::ssize(groups_);
    const Product product(input.dim(0) * groups, rows.count(), groups_[0], rows.line_rows(),
                          rows.least_block());
    return [=, this, epilogue = conv.epilogue, rows = std::move(rows)] {
      epilogue.run([&](const Finish& finish) {
        product.run(
            [&](int64_t item) {
              return Product::Item{&groups_[item % groups], item / groups * rows.count(),
                                   item % groups * groups_[0].columns};
            },
            [&](int64_t item, int64_t begin, int64_t end, const std::byte** pointers) {
              return rows.find(item / groups, item % groups * channels_, begin, end, pointers);
            },
            finish);
      });
    };
  }

  int64_t channels_;
  Epilogue epilogue_;
  std::vector<PackedMatrix> groups_;
  std::string label_;
};

}  // namespace

std::shared_ptr<const Kernel> make_direct_conv(const Lowering& lowering, const ConvLayer& layer) {
  return std::make_shared<DirectConv>(lowering, layer);
}

}  // namespace tercel::cpu
