// LinearAttention: a recurrence over one matrix of state for each head.
#include <cmath>

#include "core/parallel.h"
#include "ops/attention/heads.h"

namespace tercel {
namespace {

enum Input : uint8_t { kQuery, kKey, kValue, kPast, kDecay, kBeta };

struct Heads {
  explicit Heads(const Node& node)
      : query(head_count(node, "q_num_heads")), key(head_count(node, "kv_num_heads")), state(key) {
    const bool own_values = node.attributes.integer("v_num_heads", 0) != 0;
    if (own_values) state = head_count(node, "v_num_heads");
    output = std::max(query, state);
    TERCEL_CHECK(output % key == 0 && (!own_values || (query == key && state >= key)) && query >= key,
                 ErrorCode::InvalidModel, "{} query heads and {} value heads cannot share {} key heads",
                 query, state, key);
  }

  int64_t query, key, state, output;
};

void infer_linear_attention(InferContext& context) {
  const DType state_type = context.dtype(context.has(kPast) ? kPast : kQuery);
  context.set_dtype(1, state_type);
  context.set_dtype(2, state_type);
  context.require_same_dtype({kQuery, kKey, kValue, kDecay, kBeta});
  const int rule = context.attributes.choice("update_rule", {"gated_delta", "gated", "delta", "linear"});
  TERCEL_CHECK(context.has(kDecay) == (rule < 2) && context.has(kBeta) == (rule % 2 == 0),
               ErrorCode::InvalidModel,
               "the gated rules, and no others, take a decay; the delta rules, and no others, take a beta");
  const Heads heads(context.node);
  const Dims q = context.shape(kQuery, 3);
  const Dim depth = floor_div(q[2], heads.query), width = floor_div(context.shape(kValue, 3)[2], heads.state);
  const auto require_features = [&](int index, const Dim& features, const Dim& otherwise) {
    if (!context.has(index)) return;
    const Dims shape = context.shape(index, 3);
    TERCEL_CHECK(!differ(shape[0], q[0]) && !differ(shape[1], q[1]) &&
                     !(differ(shape[2], features) && differ(shape[2], otherwise)),
                 "expected [{},{},{}], but {}", q[0], q[1], features, context.describe(index));
  };
  require_features(kQuery, depth * heads.query, -1);
  require_features(kKey, depth * heads.key, -1);
  require_features(kValue, width * heads.state, -1);
  require_features(kDecay, heads.state, depth * heads.state);
  require_features(kBeta, heads.state, 1);
  const Dims state = {q[0], heads.state, depth, width},
             past = context.has(kPast) ? context.shape(kPast, 4) : state;
  for (int axis = 0; axis < 4; ++axis) {
    TERCEL_CHECK(!differ(past[axis], state[axis]), "the state must be {}, but {}", state,
                 context.describe(kPast));
  }
  context.set_shape(0, {q[0], q[1], width * heads.output});
  context.set_shape(1, state);
  context.set_shape(2, {q[0], q[1], heads.state, depth, width});
}

/// sums = transpose(state) * weights
void combine_rows(std::span<const float> state, const float* weights, std::span<float> sums) {
  std::fill(sums.begin(), sums.end(), 0);
  for (size_t start = 0; start < state.size(); start += sums.size(), ++weights) {
    const float weight = *weights;
    for (size_t j = 0; j < sums.size(); ++j) sums[j] += weight * state[start + j];
  }
}

void run_head(const RunContext& context, const Heads& heads, int64_t batch, int64_t head) {
  const int64_t tokens = context.input(kQuery).dim(1), depth = context.input(kQuery).dim(2) / heads.query;
  const int64_t width = context.input(kValue).dim(2) / heads.state, size = depth * width;
  float scale = context.attributes.number("scale", 0);
  if (scale == 0) scale = 1 / std::sqrt(static_cast<float>(depth));
  std::vector<float> state(size), update(width);
  const int64_t place = (batch * heads.state + head) * size, readers = heads.output / heads.state;
  if (context.has(kPast)) std::copy_n(context.input(kPast).data<float>() + place, size, state.data());

  for (int64_t token = batch * tokens; token < (batch + 1) * tokens; ++token) {
    const auto row = [&](int index) {
      return context.input(index).data<float>() + token * context.input(index).dim(2);
    };
    const float *key = row(kKey) + head / (heads.state / heads.key) * depth,
                *value = row(kValue) + head * width;
    for (int64_t i = 0; context.has(kDecay) && i < depth; ++i) {
      const float factor =
          std::exp(row(kDecay)[context.input(kDecay).dim(2) == heads.state ? head : head * depth + i]);
      for (int64_t j = 0; j < width; ++j) state[i * width + j] *= factor;
    }
    if (context.has(kBeta)) {
      const float beta = row(kBeta)[context.input(kBeta).dim(2) == 1 ? 0 : head];
      combine_rows(state, key, update);
      for (int64_t j = 0; j < width; ++j) update[j] = beta * (value[j] - update[j]);
      value = update.data();
    }
    for (int64_t i = 0; i < depth; ++i) {
      for (int64_t j = 0; j < width; ++j) state[i * width + j] += key[i] * value[j];
    }
    for (int64_t reader = head * readers; context.wants(0) && reader < (head + 1) * readers; ++reader) {
      const std::span out(context.output().data<float>() + (token * heads.output + reader) * width, width);
      combine_rows(state, row(kQuery) + reader / (heads.output / heads.query) * depth, out);
      for (float& element : out) element *= scale;
    }
    if (context.wants(2))
      std::copy_n(state.data(), size, context.output(2).data<float>() + (token * heads.state + head) * size);
  }
  if (context.wants(1)) std::copy_n(state.data(), size, context.output(1).data<float>() + place);
}

void run_linear_attention(RunContext& context) {
  const Heads heads(context.node);
  parallel_tasks(context.input(kQuery).dim(0) * heads.state,
                 [&](int64_t task) { run_head(context, heads, task / heads.state, task % heads.state); });
}

}  // namespace

std::span<const OpDef> linear_attention_operators() {
  static const OpDef ops[] = {
      {.name = "LinearAttention",
       .since = 27,
       .inputs = {3, 6},
       .outputs = {1, 3},
       .infer = infer_linear_attention,
       .run = run_linear_attention,
       .widen = Widen::Floats},
  };
  return ops;
}

}  // namespace tercel
