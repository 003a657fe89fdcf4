// GridSample of channels-last images.
#include "ops/nn/grid_sample.h"

#include "core/parallel.h"
#include "ops/reference.h"
#include "providers/cpu/isa.h"
#include "providers/cpu/kernels/blend.h"
#include "providers/cpu/rules.h"
#include "runtime/reference_step.h"

namespace tercel::cpu {
namespace {

/// Points whose pixels are found at once, which is work enough for another thread.
constexpr int64_t kBlock = 256;

class GridSample final : public Kernel {
 public:
  explicit GridSample(const Node& node) : sampler_(node.attributes), reference_(reference_kernel(node)) {}

  Work bind(BindContext& context) const override {
    const InferContext types = context.infer();
    const Shape shape = output_shape(types);
    const Tensor& input = context.input(0);
    const Shape order = channels_last(input.rank());
    const auto pitch = input.size() > 0 ? row_pitch(narrow(input, 0, 0, 1), order) : std::nullopt;
    if (!pitch || input.dim(1) == 1 || element_count(shape) == 0)
      return bind_reference(context, types, reference_);
    return [this, &input, pitch = *pitch, &grid = context.dense_input(1),
            &output = context.output(0, DType::Float32, shape, order)] {
      const int64_t points = element_count(output.shape(), 2, output.rank());
      const int64_t blocks = ceil_div(points, kBlock);
      parallel_for(input.dim(0) * blocks, ceil_div(kBlock, points), [&](int64_t begin, int64_t end) {
        std::vector<SampleTap<float>> taps;
        std::vector<Term> terms;
        int64_t starts[kBlock + 1] = {};
        for (int64_t task = begin; task < end; ++task) {
          const int64_t first = task / blocks * points + task % blocks * kBlock;
          const int64_t count = std::min(kBlock, points - task % blocks * kBlock);
          taps.clear();
          for (int64_t i = 0; i < count; starts[++i] = std::ssize(taps))
            add_taps(sampler_, std::span(input.shape()).subspan(2),
                     grid.data<float>() + (first + i) * grid.dim(-1), taps);
          terms.resize(taps.size());
          // The nearest pixel is taken as it is.
          for (size_t i = 0; i < taps.size(); ++i)
            terms[i] = {taps[i].offset * pitch, sampler_.taps > 1 ? taps[i].weight : 1};
          const Term image = {task / blocks * input.stride(0), 1};
          const int64_t channels = input.dim(1);
          kernels<BlendKernels>().blend({input.data<float>(),
                                         &image,
                                         1,
                                         terms.data(),
                                         starts,
                                         count,
                                         channels,
                                         nullptr,
                                         nullptr,
                                         {output.data<float>() + first * channels, channels}});
        }
      });
    };
  }

 private:
  GridSampler sampler_;
  ReferenceKernel reference_;
};

}  // namespace

bool lower_grid_sample(const Lowering& /*lowering*/, Node& node) {
  if (!node.is("GridSample") || !is_float32(node.input(0)) || !is_float32(node.input(1))) return false;
  attach_kernel(node, std::make_shared<GridSample>(node));
  return true;
}

}  // namespace tercel::cpu
