#include "ops/reference.h"

#include "ops/infer.h"
#include "ops/table.h"

namespace tercel {
namespace {

DType widened(DType dtype, Widen widen) {
  if (is_float(dtype))
    return widen == Widen::ToDouble || dtype == DType::Float64 ? DType::Float64 : DType::Float32;
  if (widen != Widen::Numbers || !is_integer(dtype)) return dtype;
  if (dtype == DType::UInt32) return DType::Int64;
  return bits_of(dtype) < 32 && bits_of(dtype) != 8 ? DType::Int32 : dtype;
}

bool needs_widening(const Value& value, Widen widen) {
  return value.is_tensor() && widened(value.tensor().dtype(), widen) != value.tensor().dtype();
}

template <class T>
std::vector<T*> pointers_to(std::vector<Value>& values) {
  std::vector<T*> pointers;
  pointers.reserve(values.size());
  for (Value& value : values) pointers.push_back(&value);
  return pointers;
}

class ValueInputs final : public InferContext::Inputs {
 public:
  explicit ValueInputs(std::span<const Value> values) : values_(values) {
    for (const Value& value : values) types_.push_back(Type::of(value));
  }

  const Type& type(int index) const override { return types_[index]; }
  const Tensor* constant(int index) const override {
    return values_[index].is_tensor() ? &values_[index].tensor() : nullptr;
  }

 private:
  std::span<const Value> values_;
  std::vector<Type> types_;
};

/// Empty unless the operator can give every output as a view.
std::vector<Value> evaluate_views(const InferContext& context, const Value& source) {
  const Node& node = context.node;
  if (!node.op->view || !source.is_tensor()) return {};
  const Tensor tensor = source.tensor().is_dense() ? source.tensor() : source.tensor().clone();
  std::vector<Value> results;
  for (int i = 0; i < node.output_count(); ++i) {
    const auto shape = known_shape(context.outputs[i]);
    const auto view = shape ? node.op->view(context, dense_strides(tensor.shape()), i) : std::nullopt;
    if (!view) return {};
    const Tensor window = tensor.view(*shape, view->strides, view->offset);
    results.emplace_back(window.is_dense() ? window.owned() : window.clone());
  }
  return results;
}

void run_widened(const ReferenceKernel& kernel, RunContext& context) {
  const Node& node = context.node;
  const Widen widen = node.op->widen;
  std::vector<Value> inputs(node.inputs.size());
  std::vector<Value> outputs(node.outputs.size());
  for (int i = 0; i < node.input_count(); ++i) {
    if (!context.has(i)) continue;
    inputs[i] = context.value(i);
    if (needs_widening(inputs[i], widen))
      inputs[i] = cast(context.input(i), widened(context.input(i).dtype(), widen));
  }
  for (int i = 0; i < node.output_count(); ++i) {
    if (!context.wants(i)) continue;
    outputs[i] = context.result(i);
    if (!needs_widening(outputs[i], widen)) continue;
    outputs[i] = Tensor::empty(widened(context.output(i).dtype(), widen), context.output(i).shape());
  }
  const auto input_pointers = pointers_to<const Value>(inputs);
  const auto output_pointers = pointers_to<Value>(outputs);
  RunContext wide(node, input_pointers, output_pointers, nullptr);
  kernel(wide);
  for (int i = 0; i < node.output_count(); ++i) {
    if (!context.wants(i)) continue;
    if (!context.result(i).is_none()) {
      if (needs_widening(context.result(i), widen)) convert(outputs[i].tensor(), context.output(i));
      continue;
    }
    // The kernel made this output itself, in the wide type.
    const DType declared = node.output(i)->type.dtype;
    const bool narrows = outputs[i].is_tensor() && declared != DType::Undefined;
    context.set(i, narrows ? Value(cast(outputs[i].tensor(), declared)) : outputs[i]);
  }
}

}  // namespace

ReferenceKernel reference_kernel(const Node& node) {
  ReferenceKernel kernel = node.op->prepare ? node.op->prepare(node) : ReferenceKernel(node.op->run);
  if (!kernel || node.op->widen == Widen::None) return kernel;
  return [kernel = std::move(kernel), widen = node.op->widen](RunContext& context) {
    bool converts = false;
    for (int i = 0; i < context.node.input_count(); ++i) {
      converts |= context.has(i) && needs_widening(context.value(i), widen);
    }
    for (int i = 0; i < context.node.output_count(); ++i) {
      converts |= context.wants(i) && needs_widening(context.result(i), widen);
    }
    converts ? run_widened(kernel, context) : kernel(context);
  };
}

std::vector<Value> evaluate(const Node& node, std::span<const Value> inputs) {
  const ValueInputs known(inputs);
  InferContext types(node, known, true);
  apply_rule(types);
  if (auto views = evaluate_views(types, inputs.empty() ? Value() : inputs[0]); !views.empty()) return views;

  std::vector<Value> outputs(node.outputs.size());
  bool has_work = false;
  for (int i = 0; i < node.output_count(); ++i) {
    if (!node.output(i)) continue;
    if (const auto shape = known_shape(types.outputs[i]))
      outputs[i] = Tensor::empty(types.outputs[i].dtype, *shape);
    has_work |= outputs[i].is_none() || outputs[i].tensor().size() > 0;
  }
  if (!has_work) return outputs;
  std::vector<Value> dense(inputs.begin(), inputs.end());
  for (Value& value : dense) {
    if (value.is_tensor() && !node.op->reads_only_shapes) value = value.tensor().dense();
  }
  const ReferenceKernel kernel = reference_kernel(node);
  TERCEL_CHECK(kernel, ErrorCode::Unsupported, "{} cannot run on these inputs", node.op_type);
  const auto input_pointers = pointers_to<const Value>(dense);
  const auto output_pointers = pointers_to<Value>(outputs);
  RunContext context(node, input_pointers, output_pointers, nullptr);
  kernel(context);
  return outputs;
}

Tensor evaluate(std::string_view name, const std::vector<Value>& inputs, Attributes attributes) {
  Node node;
  node.op = &require_operator(name);
  node.op_type = node.op->name;
  node.attributes = std::move(attributes);
  Edge placeholder;
  for (const Value& input : inputs) node.inputs.push_back(input.is_none() ? nullptr : &placeholder);
  node.outputs = {&placeholder};
  return evaluate(node, inputs)[0].tensor();
}

}  // namespace tercel
