// Finds the elementwise nodes after a layer that its kernel can apply as an epilogue.
#include <cfloat>
#include <cmath>
#include <numbers>

#include "ops/math/activation.h"
#include "passes/affine.h"
#include "providers/cpu/attention/new_tokens.h"
#include "providers/cpu/fuse/fuser.h"

namespace tercel::cpu {
namespace {

using Kind = Activation::Kind;

std::optional<Activation> clamp_of(const Node& node) {
  const auto bound = [&](int index, std::string_view attribute, float sign) -> std::optional<float> {
    if (node.opset < 11)
      return node.attributes.number(attribute, sign * (node.opset < 6 ? INFINITY : FLT_MAX));
    return node.input(index) ? scalar_of(node.input(index)) : sign * INFINITY;
  };
  const auto low = bound(1, "min", -1);
  const auto high = bound(2, "max", 1);
  if (!low || !high || std::isnan(*low) || std::isnan(*high)) return std::nullopt;
  return Activation{Kind::Clamp, *low, *high};
}

/// The other operand of the Add or Mul `user`, unless it is known to enlarge the node's output.
Edge* operand_of(const Node& node, const Node* user, std::string_view op_type) {
  if (!user || !(user->is(op_type) || (op_type == "Add" && user->is("Sum"))) || user->input_count() != 2)
    return nullptr;
  Edge* operand = other_input(*user, node.output());
  const Type& own = node.output()->type;
  if (!is_float32(operand) || own.rank() < 0 || user->output()->type.rank() != own.rank()) return nullptr;
  for (int axis = 0; axis < own.rank(); ++axis) {
    if ((*own.shape)[axis] == 1 && (*user->output()->type.shape)[axis] != 1) return nullptr;
  }
  return operand;
}

}  // namespace

std::optional<Activation> activation_of(const Node& node) {
  if (!is_float32(node.input(0))) return std::nullopt;
  if (node.is("Relu")) return Activation{Kind::Clamp, 0, INFINITY};
  if (node.is("Clip")) return clamp_of(node);
  if (node.is("Sigmoid")) return Activation{Kind::Sigmoid};
  if (node.is("Tanh")) return Activation{Kind::Tanh};
  if (node.is("HardSwish")) return Activation{Kind::HardSwish, 1.0F / 6, 0.5F};
  if (!node.is("LeakyRelu") && !node.is("HardSigmoid") && !node.is("Gelu") && !node.is("Swish"))
    return std::nullopt;
  const auto [alpha, beta] = coefficients_of(node);
  if (node.is("LeakyRelu")) return Activation{Kind::Leaky, alpha};
  if (node.is("HardSigmoid")) return Activation{Kind::HardSigmoid, alpha, beta};
  if (node.is("Gelu")) return Activation{alpha == 0 ? Kind::Gelu : Kind::GeluTanh};
  return Activation{alpha == 1 ? Kind::Silu : Kind::Swish, alpha};
}

void Fuser::fuse_affine(Node& node, Layer& layer, int axis, int64_t filters) {
  if (!free_user(node)) return;
  Affine affine = Affine::of_layer(node.output(), axis, filters);
  if (!affine.is_usable()) return;
  if (layer.has_weights() && !layer.int8) affine.protect(layer.weights);
  auto& [factors, bias] = layer.affine;
  const auto widened = [](const std::vector<float>& values, double otherwise) {
    return values.empty() ? std::vector{otherwise} : std::vector<double>(values.begin(), values.end());
  };
  affine.start_from(widened(factors, 1), widened(bias, 0));
  std::vector<Node*> users;
  for (Node* user = &node; (user = free_user(*user)) && affine.absorb(*user);) users.push_back(user);
  if (users.empty()) return;
  if (!factors.empty() || affine.scales()) factors = to_vector<float>(affine.scale());
  bias = to_vector<float>(affine.shift());
  for (Node* user : users) fuse(node, *user);
}

Epilogue Fuser::fuse_epilogue(Node& node) {
  Epilogue epilogue;
  const auto take = [&](std::string_view op_type) {
    Edge* operand = operand_of(node, free_user(node), op_type);
    return operand ? fuse_with_operand(node, operand) : -1;
  };
  epilogue.before = take("Add");
  if (Node* user = free_user(node); user && user->input(0) == node.output() && activation_of(*user)) {
    epilogue.activation = *activation_of(*user);
    fuse(node, *user);
  }
  epilogue.after = take("Add");
  if (epilogue.after < 0) {
    epilogue.after = take("Mul");
    epilogue.after_multiplies = true;
  }
  return epilogue;
}

void Fuser::fuse_epilogue(Node& node, Layer& layer) {
  layer.epilogue = fuse_epilogue(node);
  // With AVX2, SiLU multiplies its input by log2(e) on the pipes that the layer needs. The weights can do
  // that for nothing, but they would then no longer fit the float16 that serves few rows.
  Activation& activation = layer.epilogue.activation;
  if (activation.kind != Kind::Silu || machine().lanes != 8 || layer.epilogue.before >= 0 ||
      makes_few_rows(node, 1 - layer.weights.rank()) || multiplies_new_tokens(graph, node))
    return;
  activation.is_scaled = true;
  layer.affine.factors.resize(layer.filters(), 1);
  for (float& factor : layer.affine.factors) factor *= std::numbers::log2e_v<float>;
  for (float& bias : layer.affine.bias) bias *= std::numbers::log2e_v<float>;
}

}  // namespace tercel::cpu
