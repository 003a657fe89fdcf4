// The epilogue of a quantized layer, which turns its int32 sums into its output.
#include <cmath>

#include "providers/cpu/gemm/int8_gemm.h"
#include "providers/cpu/machine/isa.h"

namespace tercel::cpu {

bool rounds_within_int32(int64_t depth, float scale, float bias) {
  return std::abs(scale) * 255 * 255 * static_cast<float>(depth) + std::abs(bias) < 2e9F;
}

SumEpilogue::SumEpilogue(const Layer& layer)
    : Quantization(*layer.int8),
      weight_sums(layer.filters()),
      scales(layer.affine.factors),
      bias(layer.affine.bias),
      floats(layer.epilogue),
      groups(layer.groups) {
  weight_zeros.clear();
  scales.resize(padded_filters(layer.filters()));
  bias.resize(scales.size());
}

BoundSums::BoundSums(BindContext& context, const SumEpilogue& epilogue, const Shape& shape,
                     const Shape& order)
    : epilogue_(epilogue),
      initial_(Tensor::zeros(DType::Int32, {epilogue.groups, padded_filters(std::ssize(epilogue.weight_sums) /
                                                                            epilogue.groups)})),
      zero_(context.has(2) ? &context.input(2) : nullptr),
      offsets_(epilogue.offsets >= 0 ? &context.dense_input(epilogue.offsets) : nullptr),
      factor_(epilogue.factor >= 0 ? &context.input(epilogue.factor) : nullptr) {
  if (factor_) scales_ = Tensor::of(epilogue.scales);
  if (!zero_ && !offsets_) start_sums(epilogue.zero);
  const DType dtype = context.node.output()->type.dtype;
  if (dtype == DType::Float32) {
    floats_ = epilogue.floats.bind(context, shape, order, true);
    return;
  }
  if (epilogue.operand_is_row) {
    operand_ = &context.dense_input(epilogue.operand);
  } else if (epilogue.operand >= 0) {
    operand_ = &pitched_input(context, epilogue.operand, order);
    TERCEL_CHECK(operand_->shape() == shape, "expected an operand of the shape {}, but got {}", shape,
                 *operand_);
    operand_pitch_ = *row_pitch(*operand_, order);
    if (operand_ == &context.input(epilogue.operand) && operand_pitch_ == std::ssize(epilogue.weight_sums) &&
        dtype == DType::UInt8)
      output_ = context.overwrite(0, epilogue.operand);
  }
  if (!output_) output_ = &context.pitched_output(0, dtype, shape, order);
  output_pitch_ = *row_pitch(*output_, order);
}

void BoundSums::start_sums(int zero) const {
  // Unsigned, since sums wrap round.
  const auto stored_zero = static_cast<uint32_t>(zero - kernels<Int8Kernels>().layout.offset);
  const int32_t* offsets = offsets_ ? offsets_->data<int32_t>() : nullptr;
  const int64_t step = offsets && offsets_->size() > 1 ? 1 : 0;
  const int64_t filters = std::ssize(epilogue_.weight_sums) / epilogue_.groups;
  for (int64_t group = 0; group < epilogue_.groups; ++group) {
    int32_t* to = initial_.data<int32_t>() + group * initial_.dim(1);
    const int32_t* sums = epilogue_.weight_sums.data() + group * filters;
    for (int64_t n = 0; n < filters; ++n) to[n] = static_cast<int32_t>(-stored_zero * sums[n]);
    for (int64_t n = 0; n < filters && offsets; ++n) to[n] += offsets[(group * filters + n) * step];
  }
}

void BoundSums::run(FunctionRef<void(const EpilogueArgs&)> kernel) const {
  Int8EpilogueArgs args;
  args.input_zero = zero_ ? *zero_->data<uint8_t>() : epilogue_.zero;
  if (zero_ || offsets_) start_sums(args.input_zero);
  args.initial = {initial_.data<int32_t>(), initial_.dim(1)};
  args.scaling = {epilogue_.weight_zeros.empty() ? nullptr : epilogue_.weight_zeros.data(),
                  epilogue_.scales.data(), epilogue_.bias.data()};
  if (factor_) {
    std::transform(epilogue_.scales.begin(), epilogue_.scales.end(), scales_.data<float>(),
                   [factor = *factor_->data<float>()](float scale) { return factor * scale; });
    args.scaling.scales = scales_.data<float>();
  }
  const auto run_with = [&](const EpilogueArgs& floats) {
    static_cast<EpilogueArgs&>(args) = floats;
    kernel(args);
  };
  if (!output_) return floats_.run(run_with);
  const auto entries = [](const std::optional<Table>& table) { return table ? table->data() : nullptr; };
  if (output_->dtype() == DType::Int32) {
    args.integers = {output_->data<int32_t>(), output_pitch_};
  } else {
    args.int8 = {{static_cast<uint8_t*>(output_->raw()), output_pitch_},
                 epilogue_.output.zero,
                 entries(epilogue_.table),
                 {operand_ ? operand_->data<uint8_t>() : nullptr, operand_pitch_},
                 epilogue_.pair,
                 entries(epilogue_.last_table)};
  }
  args.step = epilogue_.output.scale;
  run_with({.activation = epilogue_.floats.activation});
}

}  // namespace tercel::cpu
