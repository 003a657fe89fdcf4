// Makes layers from float32 convolutions and matrix multiplications.
#include "providers/cpu/fuse/fusions.h"
#include "providers/cpu/gemm/unpacked_gemm.h"

namespace tercel::cpu {
namespace {

std::optional<Layer> conv_layer_of(const Node& node, const Tensor& weights, const Tensor* bias) {
  const int64_t groups = node.attributes.integer("group", 1);
  if (weights.rank() < 3 || groups < 1 || weights.dim(0) % groups != 0) return std::nullopt;
  Layer layer = {node, weights, groups, WindowAttributes(node.attributes, weights.rank() - 2)};
  if (bias && bias->size() != layer.filters()) return std::nullopt;
  if (bias) layer.affine.bias = to_vector<float>(*bias);
  return layer;
}

std::optional<Layer> product_layer_of(const Node& node, const Tensor& weights, const Tensor* bias) {
  if (weights.rank() != 2) return std::nullopt;
  const bool is_gemm = node.is("Gemm");
  Layer layer = {node, is_gemm && node.attributes.flag("transB") ? weights : permute(weights, {1, 0})};
  if (!is_gemm) return layer.filters() > kFew ? std::optional(layer) : std::nullopt;
  if (bias && bias->size() != 1 && (bias->size() != layer.filters() || bias->dim(-1) != bias->size()))
    return std::nullopt;
  if (const float alpha = node.attributes.number("alpha", 1.0F); alpha != 1)
    layer.affine.factors.assign(layer.filters(), alpha);
  if (const float beta = node.attributes.number("beta", 1.0F); bias && beta != 0) {
    layer.affine.bias = to_vector<float>(*bias);
    layer.affine.bias.resize(layer.filters(), layer.affine.bias[0]);
    for (float& value : layer.affine.bias) value *= beta;
  }
  return layer;
}

/// Fuses the Mul of a squeeze-and-excite block into the pointwise layer that follows it.
int fuse_gate(Node& node, const Layer& layer) {
  const Edge* gated = node.input(0);
  const Node* product = made_by(gated, "Mul");
  if (!product || kernel_of(*product) || !gated->only_user() || gated->type.rank() != 4 ||
      !is_pointwise_conv(&node) || layer.weights.dim(1) == 1) {
    return -1;
  }
  const Dims& shape = *gated->type.shape;
  for (const int side : {0, 1}) {
    Edge* image = product->input(side);
    Edge* gate = product->input(1 - side);
    if (image->type.shape != shape || gate->type.shape != Dims{shape[0], shape[1], 1, 1}) continue;
    const int index = Fuser::add_input(node, gate);
    Fuser::set_input(node, 0, image, &node);
    return index;
  }
  return -1;
}

/// Fuses a node whose weights or bias are known only at run time.
bool fuse_without_weights(Fuser& fuser, Node& node) {
  Layer layer = {.node = node, .groups = node.attributes.integer("group", 1)};
  const Type& weights = node.input(1)->type;
  if (node.is("MatMul")) {
    const auto is_wide = [](const Type& type, int axis) {
      return type.rank() >= 2 && type.shape->end()[axis].is_known() && type.shape->end()[axis].value() > kFew;
    };
    // Packing applies factors at no cost, but a GEMM with few rows or columns is not packed.
    if (is_wide(node.input(0)->type, -2) && is_wide(weights, -1))
      fuser.fuse_affine(node, layer, -1, weights.shape->back().value());
    // A vector on the right leaves no columns for an epilogue to run along.
    if (weights.rank() >= 2) layer.epilogue = fuser.fuse_epilogue(node);
  } else if (node.output()->type.rank() >= 3) {
    layer.epilogue = fuser.fuse_epilogue(node);
  }
  fuser.finish(node, layer);
  return true;
}

bool is_float_layer(const Node& node) {
  return is_one_of(node, {"Conv", "ConvTranspose", "MatMul", "Gemm"}) && is_float32(node.input(0)) &&
         is_float32(node.input(1));
}

bool has_constant_weights(const Node& node) {
  return constant_of(node.input(1)) && (!node.input(2) || constant_of(node.input(2)));
}

}  // namespace

std::optional<Layer> float_layer_of(const Node& node) {
  if (!is_float_layer(node) || !has_constant_weights(node) || node.input(1)->constant->size() == 0)
    return std::nullopt;
  const auto read = node.op_type.starts_with("Conv") ? conv_layer_of : product_layer_of;
  return read(node, *node.input(1)->constant, constant_of(node.input(2)));
}

bool fuse_float_layer(Fuser& fuser, Node& node) {
  if (!is_float_layer(node)) return false;
  std::optional<Layer> layer = float_layer_of(node);
  if (!layer) {
    const bool has_kernel = node.is("MatMul") || (!node.is("Gemm") && !has_constant_weights(node));
    return has_kernel && fuse_without_weights(fuser, node);
  }
  fuser.fuse_affine(node, *layer, 1 - layer->weights.rank(), layer->filters());
  fuser.fuse_epilogue(node, *layer);
  layer->gate = fuse_gate(node, *layer);
  fuser.finish(node, *layer);
  return true;
}

}  // namespace tercel::cpu
