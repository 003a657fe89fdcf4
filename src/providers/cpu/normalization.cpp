// Softmax and the layer norms, along rows.
#include "ops/nn/normalization.h"

#include "core/parallel.h"
#include "ops/nn/softmax.h"
#include "ops/reference.h"
#include "providers/cpu/isa.h"
#include "providers/cpu/kernels/rows.h"
#include "providers/cpu/rules.h"
#include "runtime/reference_step.h"

namespace tercel::cpu {
namespace {

/// Elements that are worth another thread.
constexpr int64_t kGrain = 8192;

/// Input 0 and output 0 as rows over the axes [begin, end).
class RowPass {
 public:
  RowPass(BindContext& context, AxisRange axes) {
    const Tensor& given = context.input(0);
    length_ = element_count(given.shape(), axes.begin, axes.end);
    Shape order = axis_order(given);
    erase_if(order, [&](int64_t axis) { return axis >= axes.begin && axis < axes.end; });
    for (int axis = axes.begin; axis < axes.end; ++axis) order.push_back(axis);
    const bool is_one_axis = axes.end == axes.begin + 1;
    input_ = is_one_axis ? &pitched_input(context, 0, order) : &context.dense_input(0, order);
    input_pitch_ = is_one_axis ? *row_pitch(*input_, order) : length_;
    output_ = input_ == &given && input_pitch_ == length_ ? context.overwrite(0, 0) : nullptr;
    if (!output_) output_ = &context.output(0, DType::Float32, given.shape(), order);
  }

  template <class Body>
  void run(const Body& body) const {
    parallel_for(output_->size() / length_, ceil_div(kGrain, length_), [&](int64_t begin, int64_t end) {
      body(Pitched<const float>{input_->data<float>() + begin * input_pitch_, input_pitch_},
           Pitched<float>{output_->data<float>() + begin * length_, length_}, end - begin, length_);
    });
  }

 private:
  const Tensor* input_;
  const Tensor* output_;
  int64_t input_pitch_;
  int64_t length_;
};

class Softmax final : public Kernel {
 public:
  explicit Softmax(const Node& node) : reference_(reference_kernel(node)) {}

  Work bind(BindContext& context) const override {
    const InferContext types = context.infer();
    if (context.input(0).size() == 0) return bind_reference(context, types, reference_);
    return [pass = RowPass(context, softmax_axes(context.node, context.input(0).rank())),
            is_plain = context.node.is("Softmax")] {
      pass.run([=](auto input, auto output, int64_t rows, int64_t length) {
        if (is_plain) return kernels<RowKernels>().softmax(input, output, rows, length, false);
        for (int64_t row = 0; row < rows; ++row)
          kernels<RowKernels>().log_softmax(input.at(row), output.at(row), length);
      });
    };
  }

 private:
  ReferenceKernel reference_;
};

class LayerNorm final : public Kernel {
 public:
  explicit LayerNorm(const Node& node) : reference_(reference_kernel(node)) {}

  Work bind(BindContext& context) const override {
    const InferContext types = context.infer();
    const Tensor& input = context.input(0);
    const int axis = layer_norm_axis(context.node, input.rank());
    const int64_t length = element_count(input.shape(), axis, input.rank());
    const auto is_row = [&](int index) {
      if (!context.has(index)) return true;
      const Tensor& row = context.input(index);
      return row.size() == length &&
             element_count(row.shape(), std::max(row.rank() - (input.rank() - axis), 0), row.rank()) ==
                 length;
    };
    if (input.size() == 0 || !is_row(1) || !is_row(2)) return bind_reference(context, types, reference_);
    const RowNorm settings = {nullptr, nullptr, norm_epsilon(context.node),
                              context.node.is("LayerNormalization")};
    return [pass = RowPass(context, {axis, input.rank()}), settings, &gain = context.dense_input(1),
            bias = context.has(2) ? &context.dense_input(2) : nullptr] {
      RowNorm norm = settings;
      norm.gain = gain.data<float>();
      norm.bias = bias ? bias->data<float>() : nullptr;
      pass.run([&](auto from, auto to, int64_t rows, int64_t size) {
        kernels<RowKernels>().normalize(from, to, rows, size, norm);
      });
    };
  }

 private:
  ReferenceKernel reference_;
};

}  // namespace

bool lower_softmax(const Lowering& /*lowering*/, Node& node) {
  if ((!node.is("Softmax") && !node.is("LogSoftmax")) || !is_float32(node.input(0))) return false;
  attach_kernel(node, std::make_shared<Softmax>(node));
  return true;
}

bool lower_layer_norm(const Lowering& /*lowering*/, Node& node) {
  if (!node.is("LayerNormalization") && !node.is("RMSNormalization") &&
      !node.is("SimplifiedLayerNormalization"))
    return false;
  if (!is_float32(node.input(0)) || !is_float32(node.input(1)) ||
      (node.input(2) && !is_float32(node.input(2))))
    return false;
  if (!node.output() || node.output(1) || node.output(2)) return false;
  attach_kernel(node, std::make_shared<LayerNorm>(node));
  return true;
}

}  // namespace tercel::cpu
