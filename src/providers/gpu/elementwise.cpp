// Elementwise operators, as formulas that fuse.
#include <cmath>

#include "ops/math/activation.h"
#include "providers/gpu/lowering.h"

namespace tercel::gpu {
namespace {

void give_formula(Lowering& lowering, std::string pattern, std::vector<Term> operands) {
  if (lowering.types().outputs[0].dtype == DType::Float16) pattern = "to_half(" + pattern + ")";
  lowering.give(lowering.combine(std::move(pattern), std::move(operands), lowering.shape()));
}

/// The operands are the inputs, and for a unary operator its two coefficients.
void lower_formula(Lowering& lowering) {
  const Node& node = lowering.node();
  const std::string pattern(find_rule(node)->pattern);
  std::vector<Term> operands(node.input_count());
  for (int i = 0; i < node.input_count(); ++i) operands[i] = lowering.term(i);
  if (operands.size() == 1 && pattern.find("{1}") != std::string::npos) {
    const Coefficients k = coefficients_of(node);
    operands.push_back(Term::of(k.alpha, {}));
    operands.push_back(Term::of(k.beta, {}));
  }
  give_formula(lowering, pattern, std::move(operands));
}

void lower_clip(Lowering& lowering) {
  const auto bound = [&](int index, float none) {
    return lowering.has(index) ? lowering.term(index) : Term::of(none, {});
  };
  give_formula(lowering, "smaller(larger({0}, {1}), {2})",
               {lowering.term(0), bound(1, -INFINITY), bound(2, INFINITY)});
}

void lower_cast(Lowering& lowering) {
  const bool to_bool = lowering.types().outputs[0].dtype == DType::Bool;
  give_formula(lowering, to_bool ? "truth(is_nan({0}) || {0} != 0.0f)" : "{0}", {lowering.term(0)});
}

constexpr Rule formula(std::string_view name, std::string_view signature, std::string_view pattern) {
  return {name, signature, lower_formula, pattern};
}

}  // namespace

std::span<const Rule> elementwise_rules() {
  static constexpr Rule rules[] = {
      formula("Abs", "n", "abs({0})"),
      formula("Ceil", "n", "ceil({0})"),
      formula("Celu", "n", "select({1} * exp_less_one({0} / {1}), {0}, {0} > 0.0f)"),
      formula("Elu", "n", "select({0}, {1} * exp_less_one({0}), {0} < 0.0f)"),
      formula("Erf", "n", "error_function({0})"),
      formula("Exp", "n", "exponential({0})"),
      formula("Floor", "n", "floor({0})"),
      formula("Gelu", "n", "gelu({0}, {1})"),
      formula("HardSigmoid", "n", "to_unit({1} * {0} + {2})"),
      formula("HardSwish", "n", "{0} * to_unit({0} / 6.0f + 0.5f)"),
      formula("IsNaN", "n", "truth(is_nan({0}))"),
      formula("LeakyRelu", "n", "select({0}, {1} * {0}, {0} < 0.0f)"),
      formula("Log", "n", "logarithm({0})"),
      formula("Mish", "n", "{0} * hyperbolic_tangent(softplus({0}))"),
      formula("Neg", "n", "-{0}"),
      formula("Not", "b", "1.0f - {0}"),
      formula("Reciprocal", "n", "1.0f / {0}"),
      formula("Relu", "n", "larger({0}, 0.0f)"),
      formula("Round", "n", "round({0})"),
      formula("Selu", "n", "{2} * select({1} * exp_less_one({0}), {0}, {0} > 0.0f)"),
      formula("Sigmoid", "n", "logistic({0})"),
      formula("Sign", "n", "select(truth({0} > 0.0f) - truth({0} < 0.0f), {0}, is_nan({0}))"),
      formula("Softplus", "n", "softplus({0})"),
      formula("Softsign", "n", "{0} / (1.0f + abs({0}))"),
      formula("Sqrt", "n", "root({0})"),
      formula("Swish", "n", "{0} * logistic({1} * {0})"),
      formula("Tanh", "n", "hyperbolic_tangent({0})"),
      formula("ThresholdedRelu", "n", "select(0.0f, {0}, !is_nan({0}) && {0} > {1})"),

      formula("Add", "n", "{0} + {1}"),
      formula("Div", "n", "{0} / {1}"),
      formula("Max", "nnx", "larger({0}, {1})"),
      formula("Min", "nnx", "smaller({0}, {1})"),
      formula("Mul", "n", "{0} * {1}"),
      formula("Pow", "nw", "power({0}, {1})"),
      formula("PRelu", "n", "select({0}, {1} * {0}, {0} < 0.0f)"),
      formula("Sub", "n", "{0} - {1}"),

      formula("And", "b", "min({0}, {1})"),
      formula("Equal", "r", "truth(ordered({0}, {1}) && {0} == {1})"),
      formula("Greater", "n", "truth(ordered({0}, {1}) && {0} > {1})"),
      formula("GreaterOrEqual", "n", "truth(ordered({0}, {1}) && {0} >= {1})"),
      formula("Less", "n", "truth(ordered({0}, {1}) && {0} < {1})"),
      formula("LessOrEqual", "n", "truth(ordered({0}, {1}) && {0} <= {1})"),
      formula("Or", "b", "max({0}, {1})"),
      formula("Where", "br", "select({2}, {1}, {0} != 0.0f)"),
      formula("Xor", "b", "abs({0} - {1})"),

      {"Cast", "a", lower_cast},
      {"Clip", "n", lower_clip},
  };
  return rules;
}

}  // namespace tercel::gpu
