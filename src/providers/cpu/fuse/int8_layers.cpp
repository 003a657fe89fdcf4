// Makes layers from convolutions and GEMMs of uint8 with 8-bit weights, in any of the forms that models use.
#include <cmath>

#include "ops/reference.h"
#include "ops/table.h"
#include "providers/cpu/fuse/fusions.h"
#include "providers/cpu/gemm/int8_gemm.h"
#include "providers/cpu/rules.h"

namespace tercel::cpu {
namespace {

/// Integer operators check the shapes, and have room for the inputs that fusion adds.
void become_integer(Node& node) {
  node.op = &require_operator(node.op_type.starts_with("Conv") ? "ConvInteger" : "MatMulInteger");
  node.op_type = node.op->name;
}

/// True if the edge is one value, or one for each of `filters` along `axis`, which counts from the end.
bool goes_by_filter(const Edge* edge, int axis, int64_t filters, int most_rank) {
  const auto shape = known_shape(edge->type);
  if (!shape || std::ssize(*shape) > most_rank) return false;
  const int64_t count = element_count(*shape);
  return count == 1 || (count == filters && std::ssize(*shape) >= -axis && shape->end()[axis] == filters);
}

/// A constant scalar or row, with an entry for each filter; zeros if the edge is null.
template <class T>
std::optional<std::vector<T>> per_filter(const Edge* edge, int64_t filters) {
  if (!edge) return std::vector<T>(filters);
  const Tensor* values = constant_of(edge);
  if (!values || !goes_by_filter(edge, -1, filters, 2)) return std::nullopt;
  std::vector<T> result = to_vector<T>(*values);
  result.resize(filters, result[0]);
  return result;
}

class Matcher {
 public:
  Matcher(Fuser& fuser, Node& node)
      : fuser_(fuser),
        node_(node),
        is_conv_(node.op_type.starts_with("Conv")),
        layer_{.node = node, .int8 = Quantization{}} {}

  bool match_integer() {
    const Edge* zero = node_.input(2);
    if (node_.input(0)->type.dtype != DType::UInt8 || !read_weights(node_.input(1), node_.input(3)) ||
        (zero && !goes_by_filter(zero, -1, 1, 1))) {
      return false;
    }
    if (node_.input(3)) Fuser::set_input(node_, 3, nullptr);
    fuse_conversion();
    return true;
  }

  bool match_dequantized() {
    const Node* input = dequantizer_of(node_.input(0));
    const Node* weights = producer_of(node_.input(1), "DequantizeLinear");
    if (!input || !weights || !is_float32(node_.input(1)) ||
        !read_weights(weights->input(0), weights->input(2)))
      return false;
    auto scales = per_filter<float>(weights->input(1), filters());
    auto bias = per_filter<float>(node_.input(2), filters());
    const int rank = weights->input(0)->type.rank();
    if (!scales || !bias || layer_.weights.size() / filters() > kDeepestSum ||
        !std::all_of(scales->begin(), scales->end(), [](float scale) { return std::isfinite(scale); }) ||
        (!goes_by_filter(weights->input(1), -1, 1, 2) &&
         (weights->attributes.integer("block_size", 0) > 0 ||
          normalize_axis(weights->attributes.integer("axis", 1), rank) != (filters_first() ? 0 : 1)))) {
      return false;
    }
    Edge* x = input->input(0);
    const Coding coding = *coding_of(input);
    affine_ = {std::move(*scales), std::move(*bias)};
    for (float& scale : affine_.factors) scale *= coding.scale;
    int8_.zero = coding.zero;
    if (node_.is("Gemm")) {
      if (x->type.rank() != 2) return false;
      for (float& scale : affine_.factors) scale *= node_.attributes.number("alpha", 1.0F);
      for (float& value : affine_.bias) value *= node_.attributes.number("beta", 1.0F);
      if (node_.attributes.flag("transA")) x = fuser_("Transpose", {x});
    }
    Fuser::set_inputs(node_, {x, weights->input(0)});
    become_integer(node_);
    fuse_scaled();
    return true;
  }

  void finish() {
    fuser_.finish(node_, layer_);
    if (!is_conv_) node_.input(1)->type.shape = Dims{layer_.weights.dim(1), filters()};
  }

 private:
  int64_t filters() const { return layer_.weights.dim(0); }
  bool filters_first() const { return is_conv_ || (node_.is("Gemm") && node_.attributes.flag("transB")); }

  bool read_weights(const Edge* edge, const Edge* zero_points) {
    const Tensor* weights = is_8_bit(edge) ? constant_of(edge) : nullptr;
    if (!weights || weights->size() == 0 || (is_conv_ ? weights->rank() < 3 : weights->rank() != 2))
      return false;
    layer_.weights = filters_first() ? *weights : permute(*weights, {1, 0});
    if (is_conv_) {
      axis_ = 1 - weights->rank();
      layer_.groups = node_.attributes.integer("group", 1);
      layer_.window = WindowAttributes(node_.attributes, weights->rank() - 2);
    }
    auto zeros = per_filter<int32_t>(zero_points, filters());
    if (!zeros || layer_.groups < 1 || filters() % layer_.groups != 0 ||
        (zero_points && zero_points->type.dtype != weights->dtype())) {
      return false;
    }
    int8_.weight_zeros = std::move(*zeros);
    return true;
  }

  /// The other input of the next node, if that is an `op_type` whose result is no larger.
  Edge* operand_by_filter(std::string_view op_type, int64_t count) const {
    const Node* user = free_user(node_);
    if (!user || !user->is(op_type) || user->opset < 7) return nullptr;
    Edge* operand = user->input(user->input(0) == node_.output() ? 1 : 0);
    return goes_by_filter(operand, axis_, count, std::max(node_.output()->type.rank(), 1)) ? operand
                                                                                           : nullptr;
  }

  int take(Edge* operand) { return fuser_.fuse_with_operand(node_, operand); }

  /// Fuses the Add, Cast and Mul that turn int32 sums into floats.
  void fuse_conversion() {
    if (Edge* offsets = operand_by_filter("Add", filters())) int8_.offsets = take(offsets);
    Node* user = free_user(node_);
    if (!user || !user->is("Cast") || !is_float32(user->output())) return;
    fuser_.fuse(node_, *user);
    affine_.factors.assign(filters(), 1.0F);
    if (Edge* scale = operand_by_filter("Mul", filters()); scale && !constant_of(scale)) {
      const auto is_single = [&](const Edge* edge) { return goes_by_filter(edge, axis_, 1, kMaxRank); };
      const Node* product = producer_of(scale, "Mul");
      for (int side = 0; product && side < 2; ++side) {
        if (!constant_of(product->input(side)) || !is_single(product->input(1 - side))) continue;
        affine_.factors = to_vector<float>(*constant_of(product->input(side)));
        affine_.factors.resize(filters(), affine_.factors[0]);
        scale = product->input(1 - side);
        break;
      }
      if (is_single(scale)) int8_.factor = take(scale);
    }
    fuse_scaled();
  }

  void fuse_scaled() {
    fuser_.fuse_affine(node_, layer_, axis_, filters());
    if (!fuse_quantizer()) fuser_.fuse_epilogue(node_, layer_);
  }

  bool fuse_quantizer() {
    Node* user = free_user(node_);
    if (!user || user->input(0) != node_.output() || int8_.factor >= 0) return false;
    const auto activation = activation_of(*user);
    Node* quantizer = activation ? free_user(*user) : user;
    const auto coding = coding_of(quantizer);
    if (!coding) return false;
    ChannelAffine steps = affine_;
    steps.bias.resize(filters());
    const int64_t depth = int8_.offsets >= 0 ? kDeepestSum : layer_.weights.size() / filters();
    for (int64_t n = 0; n < filters(); ++n) {
      if (!rounds_within_int32(depth, steps.factors[n] /= coding->scale, steps.bias[n] /= coding->scale))
        return false;
    }
    int8_.output = *coding;
    if (activation) {
      layer_.epilogue.activation = *activation;
      fuser_.fuse(node_, *user);
    } else {
      affine_ = std::move(steps);
    }
    fuser_.fuse(node_, *quantizer);
    int8_.table = fuse_tables(fuser_, node_);
    user = free_user(node_);
    const PairOperation* operation = pair_of(user);
    if (!operation) return true;
    const int own = user->input(0) == node_.output() ? 0 : 1;
    Edge* operand = user->input(1 - own);
    const Type& type = node_.output()->type;
    int8_.operand_is_row =
        goes_by_filter(operand, axis_, filters(), type.rank()) && product(*operand->type.shape) == filters();
    if (int8_.operand_is_row || (type.shape && type.shape == operand->type.shape)) {
      int8_.pair = operation->starting_with(own);
      int8_.operand = take(operand);
      int8_.last_table = fuse_tables(fuser_, node_);
    }
    return true;
  }

  Fuser& fuser_;
  Node& node_;
  bool is_conv_;
  /// The output's axis of filters, counted from the end.
  int axis_ = -1;

  Layer layer_;
  Quantization& int8_ = *layer_.int8;
  ChannelAffine& affine_ = layer_.affine;
};

}  // namespace

bool fuse_int8_layer(Fuser& fuser, Node& node) {
  const bool is_integer = node.is("ConvInteger") || node.is("MatMulInteger");
  if (is_integer || is_layer(node)) {
    if (Matcher matcher(fuser, node); is_integer ? matcher.match_integer() : matcher.match_dequantized()) {
      matcher.finish();
      return true;
    }
  }
  // Otherwise a layer that computes in floats would dequantize its weights in every run.
  return (node.is("Conv") || node.is("ConvTranspose")) && fold_dequantizer(fuser, node.input(1));
}

bool fuse_int8_matmul(Fuser& fuser, Node& node) {
  if (!is_one_of(node, {"MatMul", "MatMulInteger"}) || node.input(0)->type.rank() < 2 ||
      node.input(1)->type.rank() < 2)
    return false;
  if (node.is("MatMulInteger")) {
    for (const int side : {0, 1}) {
      const Edge* zero = node.input(2 + side);
      if (node.input(side)->type.dtype != DType::UInt8 ||
          (zero && (!zero->type.shape || product(*zero->type.shape) != 1)))
        return false;
    }
    attach_kernel(node, make_int8_matmul({}, {}, std::nullopt));
    return true;
  }
  const Node* left = dequantizer_of(node.input(0));
  const Node* right = dequantizer_of(node.input(1));
  Node* quantizer = free_user(node);
  const auto result = coding_of(quantizer);
  if (!left || !right || !result || quantizer->input(0) != node.output()) return false;
  attach_kernel(node, make_int8_matmul(*coding_of(left), *coding_of(right), result));
  Fuser::set_inputs(node, {left->input(0), right->input(0)});
  become_integer(node);
  fuser.fuse(node, *quantizer);
  return true;
}

bool fuse_int8_mean(Fuser& /*fuser*/, Node& node) {
  const Node* dequantizer = dequantizer_of(node.input(0));
  const auto kernel = dequantizer && node.input(0)->type.rank() >= 3
                          ? make_spatial_mean(node, *coding_of(dequantizer))
                          : nullptr;
  if (!kernel) return false;
  attach_kernel(node, kernel);
  Fuser::set_input(node, 0, dequantizer->input(0), &node);
  return true;
}

bool fuse_int8_tables(Fuser& fuser, Node& node) {
  if (const Table* table = table_of(&node))
    attach_kernel(node, make_lookup(*fuse_tables(fuser, node, *table)));
  if (const PairOperation* operation = pair_of(&node))
    attach_kernel(node, make_pair_operation(*operation, fuse_tables(fuser, node)));
  return kernel_of(node) != nullptr;
}

}  // namespace tercel::cpu
