// Resize of channels-last images.
#include "ops/nn/resize.h"

#include <cstring>

#include "core/parallel.h"
#include "ops/reference.h"
#include "providers/cpu/rules.h"
#include "runtime/reference_step.h"

namespace tercel::cpu {
namespace {

constexpr int64_t kGrain = 16384;

class Resize final : public Kernel {
 public:
  explicit Resize(const Node& node) : reference_(reference_kernel(node)) {}

  Work bind(BindContext& context) const override {
    const InferContext types = context.infer();
    const Shape shape = output_shape(types);
    const Tensor& input = context.input(0);
    if (input.rank() != 4 || input.stride(1) != 1 || input.dim(1) == 1 || element_count(shape) == 0)
      return bind_reference(context, types, reference_);
    auto axes = resize_tables(context.node, input.shape(), [&](int index) { return *types.constant(index); });
    if (!axes[0].is_identity || !axes[1].is_identity || !axes[2].outside.empty() ||
        !axes[3].outside.empty()) {
      return bind_reference(context, types, reference_);
    }
    const Tensor& output = context.pitched_output(0, input.dtype(), shape, channels_last(4));
    return [&input, &output, down = std::move(axes[2].sources), across = std::move(axes[3].sources)] {
      const auto element = static_cast<int64_t>(size_of(input.dtype()));
      parallel_for(output.dim(0) * output.dim(2), ceil_div(kGrain, output.dim(1) * output.dim(3)),
                   [&](int64_t begin, int64_t end) {
                     for (int64_t line = begin; line < end; ++line) {
                       const int64_t image = line / output.dim(2);
                       const int64_t y = line % output.dim(2);
                       const auto* from = static_cast<const std::byte*>(input.raw()) +
                                          (image * input.stride(0) + down[y] * input.stride(2)) * element;
                       auto* to = static_cast<std::byte*>(output.raw()) +
                                  (image * output.stride(0) + y * output.stride(2)) * element;
                       for (int64_t x = 0; x < output.dim(3); ++x) {
                         std::memcpy(to + x * output.stride(3) * element,
                                     from + across[x] * input.stride(3) * element, input.dim(1) * element);
                       }
                     }
                   });
    };
  }

 private:
  ReferenceKernel reference_;
};

}  // namespace

bool lower_resize(const Lowering& /*lowering*/, Node& node) {
  if ((!node.is("Resize") && !node.is("Upsample")) || resize_mode(node) != ResizeMode::Nearest) return false;
  if (!is_float(node.input(0)->type.dtype) && !is_integer(node.input(0)->type.dtype)) return false;
  attach_kernel(node, std::make_shared<Resize>(node));
  return true;
}

}  // namespace tercel::cpu
