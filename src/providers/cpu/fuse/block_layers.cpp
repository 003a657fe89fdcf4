// Makes layers of products whose weights are quantized in blocks, whichever way the model spells them.
#include <bit>
#include <cstring>

#include "ops/infer.h"
#include "ops/quantized/block_weights.h"
#include "ops/quantized/linear.h"
#include "ops/table.h"
#include "providers/cpu/fuse/fusions.h"
#include "providers/cpu/gemm/block_matrix.h"

namespace tercel::cpu {
namespace {

BlockLayout layout_for(int bits, int64_t block_size, int64_t depth, const Tensor& scales,
                       const Tensor* zero_points) {
  const int64_t group = std::min<int64_t>(block_size & -block_size, kLargestGroup);
  return {std::max(bits, 4), group, ceil_div(depth, group), BlockMatrix::vectors_for(scales),
          zero_points ? BlockMatrix::vectors_for(*zero_points) : 0};
}

bool has_constant_parameters(const Node& node, int first) {
  return std::all_of(node.inputs.begin() + first, node.inputs.end(),
                     [](const Edge* edge) { return !edge || constant_of(edge); });
}

/// Lets go of the constants among the first `count` inputs.
void absorb_weights(Graph& graph, Node& node, int count) {
  for (int index = 1; index < count; ++index) {
    if (constant_of(node.input(index))) absorb_input(graph, node, index);
  }
}

/// `weights` and `bias` stand for all of the node's inputs but the first.
bool add_block_layer(Fuser& fuser, Node& node, BlockWeights weights, std::vector<float> bias = {}) {
  const int own_inputs = node.input_count();
  fuser.finish(node, {.node = node,
                      .affine = {.bias = std::move(bias)},
                      .epilogue = fuser.fuse_epilogue(node),
                      .blocks = std::move(weights)});
  absorb_weights(fuser.graph, node, own_inputs);
  return true;
}

/// Whether the node is a MatMulNBits or MatMulBnb4 whose weights can be packed.
bool has_packable_codes(Node& node) {
  if (!is_float32(node.input(0)) || !has_constant_parameters(node, 1) || node.input(kBlockGroups))
    return false;
  const Tensor& codes = *constant_of(node.input(1));
  if (codes.size() == 0 || codes.dtype() != DType::UInt8) return false;
  infer_types(node);  // In a subgraph, a fault in the weights has been put off until now.
  return true;
}

BlockWeights nbits_weights(const Node& node) {
  const BlockFormat format(node.attributes);
  const Tensor codes = *constant_of(node.input(kBlockCodes));
  const Tensor scales = cast(*constant_of(node.input(kBlockScales)), DType::Float32);
  std::optional<Tensor> zeros;
  if (const Tensor* given = constant_of(node.input(kBlockZeroPoints))) {
    zeros = given->dtype() == DType::UInt8 ? *given : cast(*given, DType::Float32);
  }
  BlockLayout layout =
      layout_for(format.bits, format.block_size, format.depth, scales, zeros ? &*zeros : nullptr);
  if (format.bits == 2) layout.zero_vectors = std::max(layout.zero_vectors, 1);  // They are stored as 4 bits.

  const int64_t bytes = layout.groups * layout.group_size * layout.bits / 8;
  const int sharing = std::countr_zero(static_cast<uint64_t>(format.block_size / layout.group_size));
  const auto read = [=](int64_t column, const BlockColumn& to) {
    const uint8_t* from = codes.data<uint8_t>() + column * format.column_bytes();
    if (format.bits == 2) {
      for (int64_t i = 0; i < bytes; ++i)
        to.codes[i] = packed_code(from, 2 * i, 2) | packed_code(from, 2 * i + 1, 2) << 4;
    } else {
      std::memcpy(to.codes, from, bytes);
    }
    const float* column_scales = scales.data<float>() + column * format.blocks();
    for (int64_t group = 0; group < layout.groups; ++group) {
      to.scales[group] = column_scales[group >> sharing];
      if (layout.zero_vectors > 0)
        to.zero_points[group] = format.zero_point(zeros ? &*zeros : nullptr, column, group >> sharing);
    }
  };
  return {layout, format.depth, format.columns, read, row_form_of(node.attributes)};
}

std::vector<float> nbits_bias(const Node& node) {
  const Tensor* given = constant_of(node.input(kBlockBias));
  return given ? to_vector<float>(*given) : std::vector<float>(node.attributes.integer("N"));
}

/// A gated feed-forward layer, activation(x * gate) * (x * up), becomes one product. That rounds its rows
/// once, and its threads meet once. `node` is either of the two.
bool fuse_gated(Fuser& fuser, Node& node) {
  Node* next = free_user(node);
  Node* mul = next && activation_of(*next) ? free_user(*next) : next;
  if (!mul || !mul->is("Mul")) return false;
  const Edge *own = (mul == next ? node : *next).output(), *other = other_input(*mul, own);
  const Node* activation = mul == next ? other->producer : next;
  if (!activation || other == own || other->only_user() != mul || kernel_of(*activation) ||
      !activation_of(*activation))
    return false;
  Node* partner = (mul == next ? activation->input(0) : other)->producer;
  if (!partner || !partner->is("MatMulNBits", kMicrosoftDomain) || kernel_of(*partner) ||
      !free_user(*partner) || partner->input(0) != node.input(0) || !has_packable_codes(*partner))
    return false;
  const Node &gate = mul == next ? *partner : node, &up = mul == next ? node : *partner;
  const BlockWeights gates = nbits_weights(gate), ups = nbits_weights(up);
  const auto form = [](const BlockWeights& w) {
    return std::tuple(w.row_form, w.depth, w.columns, w.layout.bits, w.layout.group_size,
                      w.layout.zero_vectors);
  };
  if (gates.row_form != RowForm::Int8 || form(gates) != form(ups)) return false;

  BlockWeights both = gates;
  both.layout.is_gated = true;
  both.layout.scale_vectors = std::max(gates.layout.scale_vectors, ups.layout.scale_vectors);
  both.read = [&](int64_t column, const BlockColumn& to) {
    (column < gates.columns ? gates : ups).read(column % gates.columns, to);
  };
  std::vector<float> bias = nbits_bias(gate);
  std::ranges::copy(nbits_bias(up), std::back_inserter(bias));
  fuser.finish(node, {.node = node,
                      .affine = {.bias = std::move(bias)},
                      .epilogue = {.activation = *activation_of(*activation)},
                      .blocks = std::move(both)});
  for (Node* product : {&node, partner}) absorb_weights(fuser.graph, *product, product->input_count());
  fuser.fuse(node, *mul);
  return true;
}

bool fuse_bnb4(Fuser& fuser, Node& node) {
  const int64_t depth = node.attributes.integer("K"), block = node.attributes.integer("block_size");
  const Tensor &codes = *constant_of(node.input(1)),
               scales = cast(*constant_of(node.input(2)), DType::Float32);
  // Otherwise blocks run on from one column into the next.
  if (!node.attributes.flag("transB", true) || depth % block != 0) return false;
  BlockLayout layout = layout_for(4, block, depth, scales, nullptr);
  layout.levels = kBnb4Levels[node.attributes.integer("quant_type")];
  const auto read = [&](int64_t column, const BlockColumn& to) {
    const uint8_t* from = codes.data<uint8_t>() + column * depth / 2;
    for (int64_t i = 0; i < depth / 2; ++i) to.codes[i] = from[i] << 4 | from[i] >> 4;
    for (int64_t group = 0; group < layout.groups; ++group) {
      to.scales[group] = scales.data<float>()[(column * depth + group * layout.group_size) / block];
    }
  };
  return add_block_layer(fuser, node, {layout, depth, node.attributes.integer("N"), read});
}

/// The DequantizeLinear of a constant matrix of small integers that makes this edge, or null.
Node* matrix_dequantizer(const Edge* edge) {
  Node* node = made_by(edge, "DequantizeLinear");
  if (!node || !is_float32(edge) || !has_constant_parameters(*node, 0)) return nullptr;
  const Tensor& codes = *constant_of(node->input(0));
  return codes.rank() == 2 && codes.size() > 0 && is_integer(codes.dtype()) && bits_of(codes.dtype()) <= 8
             ? node
             : nullptr;
}

bool fuse_dequantized(Fuser& fuser, Node& node) {
  Node* transpose = made_by(node.input(1), "Transpose");
  if (transpose && transpose->attributes.integers("perm") == Shape{0, 1}) transpose = nullptr;
  Node* source = matrix_dequantizer(transpose ? transpose->input(0) : node.input(1));
  if (!source) return false;
  infer_types(*source);
  const Tensor &codes = *constant_of(source->input(0)),
               scales = cast(*constant_of(source->input(1)), DType::Float32);
  const Tensor* given_zeros = constant_of(source->input(2));
  const Tensor zeros =
      given_zeros ? cast(*given_zeros, DType::Float32) : Tensor::zeros(DType::Float32, scales.shape());
  const Granularity granularity(source->attributes, codes.shape(), scales.shape());
  const int depth_axis = transpose ? 1 : 0;
  const bool is_blocked = granularity.kind == Granularity::Kind::Blocked;
  if (granularity.kind != Granularity::Kind::PerTensor && (granularity.axis == depth_axis) != is_blocked)
    return false;
  const int64_t depth = codes.dim(depth_axis), columns = codes.dim(1 - depth_axis);
  const int64_t block =
      is_blocked && granularity.block_size < depth ? granularity.block_size : round_up(depth, kLargestGroup);
  // Signed codes become unsigned ones about the middle of the range, where the kernels put a missing zero
  // point.
  const int bits = bits_of(codes.dtype()), flip = is_signed(codes.dtype()) ? 1 << (bits - 1) : 0;
  BlockLayout layout = layout_for(bits, block, depth, scales, &codes);
  if (layout.group_size < 16) return false;
  const auto is_middle = [&](float zero) { return zero + flip == 1 << (layout.bits - 1); };
  if (std::all_of(zeros.data<float>(), zeros.data<float>() + zeros.size(), is_middle))
    layout.zero_vectors = 0;

  const int64_t column_step = is_blocked ? scales.stride(1 - depth_axis) : scales.size() > 1,
                block_step = is_blocked ? scales.stride(depth_axis) : 0;
  const auto read = [&](int64_t column, const BlockColumn& to) {
    const uint8_t* from = static_cast<const uint8_t*>(codes.raw()) + column * codes.stride(1 - depth_axis);
    const int64_t stride = codes.stride(depth_axis);
    const auto code = [&](int64_t k) {
      return k < depth ? (from[k * stride] & ((1 << bits) - 1)) ^ flip : 0;
    };
    for (int64_t i = 0; i < ceil_div(depth * layout.bits, 8); ++i)
      to.codes[i] = layout.bits == 8 ? code(i) : code(2 * i) | code(2 * i + 1) << 4;
    for (int64_t group = 0; group < layout.groups; ++group) {
      const int64_t at = column * column_step + group * layout.group_size / block * block_step;
      to.scales[group] = scales.data<float>()[at];
      to.zero_points[group] = zeros.data<float>()[at] + static_cast<float>(flip);
    }
  };
  add_block_layer(fuser, node, {layout, depth, columns, read});
  Fuser::set_input(node, 1, nullptr, &node);
  return true;
}

}  // namespace

bool fuse_block_layer(Fuser& fuser, Node& node) {
  if (node.is("MatMul")) return is_float32(node.input(0)) && fuse_dequantized(fuser, node);
  if (node.is("MatMulBnb4", kMicrosoftDomain)) return has_packable_codes(node) && fuse_bnb4(fuser, node);
  return node.is("MatMulNBits", kMicrosoftDomain) && has_packable_codes(node) &&
         (fuse_gated(fuser, node) || add_block_layer(fuser, node, nbits_weights(node), nbits_bias(node)));
}

}  // namespace tercel::cpu
