#include "ops/op.h"

#include "core/strided.h"

namespace tercel {
namespace {

constexpr int64_t kMostTracked = 64;

void require_input(const Node& node, int index) {
  TERCEL_CHECK(index < std::ssize(node.inputs) && node.inputs[index], ErrorCode::InvalidModel,
               "input {} is missing", index);
}

Shape integers_of(const Tensor& tensor) {
  TERCEL_CHECK(is_integer(tensor.dtype()) || tensor.dtype() == DType::Bool, "expected integers, but got {}",
               tensor);
  if (tensor.dtype() != DType::Int64 || !tensor.is_dense()) return to_vector<int64_t>(tensor);
  Shape values(tensor.size());
  convert(tensor.raw(), DType::Int64, values.data(), DType::Int64, tensor.size());
  return values;
}

}  // namespace

InferContext::InferContext(const Node& node, const Inputs& inputs, bool actual)
    : node(node),
      attributes(node.attributes),
      actual(actual),
      outputs(node.outputs.size(), Type::tensor(node.input(0) ? inputs.type(0).dtype : DType::Undefined)),
      inputs_(inputs) {}

const Type& InferContext::type(int index) const {
  require_input(node, index);
  return inputs_.type(index);
}

const Dims& InferContext::shape(int index) const {
  const Type& input = type(index);
  if (input.shape) return *input.shape;
  TERCEL_CHECK(!actual && (input.is_tensor() || input.kind == Type::Kind::Unknown),
               "expected a tensor, but {}", describe(index));
  throw NotKnown{};
}

Dims InferContext::shape(int index, int rank) const {
  if (!actual && !has_rank(index)) return unknown_dims(rank);
  TERCEL_CHECK(this->rank(index) == rank, "expected rank {}, but {}", rank, describe(index));
  return shape(index);
}

void InferContext::require_same_dtype(std::initializer_list<int> indices) const {
  int first = -1;
  for (const int index : indices) {
    if (!has(index) || dtype(index) == DType::Undefined) continue;
    if (first < 0) first = index;
    TERCEL_CHECK(dtype(index) == dtype(first), "the element types must match, but {} and {}", describe(first),
                 describe(index));
  }
}

std::string InferContext::describe(int index) const {
  const Type& input = type(index);
  const std::string& name = node.inputs[index]->name;
  return name.empty() ? format("input {} is {}", index, input) : format("\"{}\" is {}", name, input);
}

std::optional<Tensor> InferContext::constant(int index) const {
  require_input(node, index);
  const Tensor* tensor = inputs_.constant(index);
  return tensor ? std::optional(tensor->dense()) : std::nullopt;
}

std::optional<Dims> InferContext::elements(int index) const {
  require_input(node, index);
  if (const Dims* symbolic = inputs_.elements(index)) return *symbolic;
  const Tensor* tensor = inputs_.constant(index);
  return tensor ? std::optional(to_dims(integers_of(*tensor))) : std::nullopt;
}

std::optional<Shape> InferContext::integers(std::string_view attribute, int index) const {
  if (!has(index)) return attributes.integers(attribute);
  if (const Tensor* tensor = inputs_.constant(index)) return integers_of(*tensor);
  const Dims* symbolic = inputs_.elements(index);
  return symbolic ? to_shape(*symbolic) : std::nullopt;
}

Type& InferContext::output(int index) {
  if (index >= std::ssize(outputs)) outputs.resize(index + 1, Type::tensor(DType::Undefined));
  return outputs[index];
}

std::optional<Dims> InferContext::tracked(int index) const {
  if (actual || !has(index)) return std::nullopt;
  const Type& input = type(index);
  const bool is_countable =
      input.dtype == DType::Int64 || input.dtype == DType::Int32 || input.dtype == DType::Bool;
  if (!is_countable || !input.shape || input.rank() > 1) return std::nullopt;
  const Dim count = product(*input.shape);
  return count.is_known() && count.value() <= kMostTracked ? elements(index) : std::nullopt;
}

void InferContext::set_tracked(int index, Dims elements) {
  if (actual || std::ssize(elements) > kMostTracked) return;
  output_elements.resize(std::max<size_t>(output_elements.size(), index + 1));
  output_elements[index] = std::move(elements);
}

const Value& RunContext::value(int index) const {
  require_input(node, index);
  return *inputs_[index];
}

Shape RunContext::integers(std::string_view attribute, int index) const {
  return has(index) ? integers_of(input(index)) : attributes.integers(attribute);
}

const Tensor& RunContext::output(int index) const {
  TERCEL_CHECK(wants(index), ErrorCode::InvalidModel, "output {} is missing", index);
  return outputs_[index]->tensor();
}

const Tensor& RunContext::allocate(int index, DType dtype, Shape shape) {
  if (wants(index) && outputs_[index]->is_none()) *outputs_[index] = Tensor::empty(dtype, shape);
  const Tensor& tensor = output(index);
  TERCEL_CHECK(tensor.dtype() == dtype && tensor.shape() == shape, ErrorCode::Failed,
               "output {} should be {}, but came out as {}{}", index, tensor, dtype, shape);
  return tensor;
}

void RunContext::set(int index, const Value& value) {
  if (!wants(index)) return;
  if (outputs_[index]->is_none()) {
    *outputs_[index] = value.owned();
  } else {
    copy(value.tensor(), allocate(index, value.tensor().dtype(), value.tensor().shape()));
  }
}

std::vector<Value> RunContext::call(std::string_view attribute, std::vector<Value> inputs) const {
  for (const Value* capture : inputs_.last(node.captures)) inputs.push_back(*capture);
  return subgraphs_->call(attribute, inputs);
}

void same_type(InferContext& context) { context.output() = context.type(0); }

}  // namespace tercel
