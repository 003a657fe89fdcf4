// Recognising softmax(scale * Q * transpose(K) + bias) * V, wherever the scale is put.
#include <cmath>

#include "ops/attention/core.h"
#include "ops/nn/softmax.h"
#include "ops/shape/shape.h"
#include "passes/pattern.h"
#include "passes/rules.h"

namespace tercel {
namespace {

/// The node that makes `edge`, if it is this operator and the edge has no other use.
const Node* made_only_for_user(const Edge* edge, std::string_view op_type) {
  return edge->only_user() ? made_by(edge, op_type) : nullptr;
}

/// What `edge` was before a number multiplied or divided it; `scale` takes on that number.
Edge* unscaled(Edge* edge, double& scale) {
  static const Pattern x = Pattern::value(0);
  static const Pattern factor = Pattern::any_number(0);
  static const Pattern scaled = factor * x;
  const auto found = edge->only_user() ? match(scaled, edge) : std::nullopt;
  // Outside this range the place of the factor decides what overflows.
  if (!found || !(found->number(factor) >= 1e-6 && found->number(factor) <= 1e6)) return edge;
  scale *= found->number(factor);
  return (*found)[x];
}

/// As unscaled(), also behind a Transpose.
Edge* unscaled_operand(Rewriter& build, Edge* edge, double& scale) {
  edge = unscaled(edge, scale);
  const Node* transpose = made_only_for_user(edge, "Transpose");
  Edge* source = transpose ? unscaled(transpose->input(0), scale) : nullptr;
  if (!source || source == transpose->input(0)) return edge;
  return build.transposed(source, permutation(transpose->attributes, edge->type.rank()));
}

struct Scores {
  const Node* product = nullptr;
  double scale = 1;
  std::vector<Edge*> biases;
};

std::optional<Scores> scores_of(Edge* edge, int most_biases) {
  Scores scores;
  scores.product = made_only_for_user(unscaled(edge, scores.scale), "MatMul");
  if (scores.product) return scores;
  const Node* sum = most_biases > 0 ? made_only_for_user(edge, "Add") : nullptr;
  for (int i = 0; sum && i < 2; ++i) {
    auto inner = sum->input(1 - i)->type.shape ? scores_of(sum->input(i), most_biases - 1) : std::nullopt;
    if (!inner) continue;
    inner->biases.push_back(sum->input(1 - i));
    return inner;
  }
  return std::nullopt;
}

/// The Softmax over the last axis that makes `weights`. PyTorch zeroes the rows that are masked altogether.
const Node* softmax_of(Edge* weights, bool& zeroes_masked_rows) {
  static const Pattern x = Pattern::value(0);
  static const Pattern guarded = op("Where", op("IsNaN", x), 0, x);
  if (!weights->only_user()) return nullptr;
  if (const auto found = match(guarded, weights)) {
    const bool is_private = weights->producer->input(0)->only_user() && (*found)[x]->users.size() == 2 &&
                            (*found)[x]->output_count == 0;
    if (!is_private) return nullptr;
    zeroes_masked_rows = true;
    weights = (*found)[x];
  }
  const Node* softmax = made_by(weights, "Softmax");
  const int rank = weights->type.rank();
  return softmax && rank >= 2 && softmax_axes(*softmax, rank).begin == rank - 1 ? softmax : nullptr;
}

/// Whether broadcasting against `bias` provably leaves axes [begin, end) of `scores`, counted from the last.
bool keeps_sizes(const Dims& scores, const Dims& bias, size_t begin, size_t end) {
  for (size_t i = begin; i < std::min(end, bias.size()); ++i) {
    if (i >= scores.size() || broadcast(scores.rbegin()[i], bias.rbegin()[i]) != scores.rbegin()[i])
      return false;
  }
  return true;
}

/// Broadcasts all but the last axis of `operand` against some sizes of `bias`.
Edge* stretched(Rewriter& build, Edge* operand, Edge* bias, Attributes chosen_axes) {
  Edge* sizes = build("Shape", {bias}, std::move(chosen_axes));
  return build("Expand", {operand, build("Concat", {sizes, build.integers({1})}, {{"axis", int64_t{0}}})});
}

bool swaps_last_axes(const Node& transpose) {
  const int rank = transpose.output()->type.rank();
  if (rank < 2) return false;
  Shape order = permutation(transpose.attributes, rank);
  std::swap(order[rank - 2], order[rank - 1]);
  return std::is_sorted(order.begin(), order.end());
}

}  // namespace

bool recognise_attention(Rewriter& rewriter, Node& node) {
  if (!is_one_of(node, {"MatMul"}) || !is_float32(node.output())) return false;
  AttentionOptions options;
  const Node* softmax = softmax_of(node.input(0), options.zero_nan_rows);
  // Models that keep their channels first compute the transposed result, V' * transpose(weights).
  const Node* transpose = softmax ? nullptr : made_only_for_user(node.input(1), "Transpose");
  if (transpose && swaps_last_axes(*transpose)) {
    options = {};
    softmax = softmax_of(transpose->input(0), options.zero_nan_rows);
  }
  options.zero_masked_rows = options.zero_nan_rows;
  auto scores = softmax ? scores_of(softmax->input(0), 2) : std::nullopt;
  if (!scores) return false;
  Edge* query = scores->product->input(0);
  Edge* key = scores->product->input(1);
  Edge* value = node.input(transpose ? 0 : 1);
  // Products with weights are faster on their own, packed.
  if (std::min({query->type.rank(), key->type.rank(), value->type.rank()}) < 2 || constant_of(key) ||
      constant_of(value))
    return false;

  query = unscaled_operand(rewriter, query, scores->scale);
  key = rewriter.swapped(unscaled_operand(rewriter, key, scores->scale), -2, -1);
  if (transpose) value = rewriter.swapped(value, -2, -1);
  Edge* bias = nullptr;
  for (Edge* term : scores->biases) bias = bias ? rewriter("Add", {bias, term}) : term;
  if (bias) {
    // A bias may enlarge the scores here, but not in tercel.Attention.
    const Dims shape = scores->product->output()->type.shape.value_or(Dims{});
    if (!keeps_sizes(shape, *bias->type.shape, 1, kMaxRank))
      query = stretched(rewriter, query, bias, {{"end", int64_t{-1}}});
    if (!keeps_sizes(shape, *bias->type.shape, 0, 1))
      key = stretched(rewriter, key, bias, {{"start", int64_t{-1}}});
  }
  options.scale = static_cast<float>(scores->scale);
  Edge* result = rewriter("tercel.Attention", {query, key, value, bias}, options.attributes());
  rewriter.replace(node.output(), transpose ? rewriter.swapped(result, -2, -1) : result);
  return true;
}

}  // namespace tercel
