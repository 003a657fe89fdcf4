// ONNX Runtime's forms of attention, as tercel.Attention.
#include "ops/attention/decoding.h"
#include "ops/attention/heads.h"
#include "ops/microsoft/expansion.h"

namespace tercel {
namespace {

void refuse_if(bool used, std::string_view feature) {
  TERCEL_CHECK(!used, ErrorCode::Unsupported, "{} is not supported", feature);
}

std::optional<float> nonzero_scale(const Node& node) {
  const float scale = node.attributes.number("scale", 0);
  return scale != 0 ? std::optional(scale) : std::nullopt;
}

Edge* part(Builder& make, Edge* edge, int64_t axis, int64_t begin, int64_t end) {
  return slice_axis(make, edge, axis, make.integers({begin}), make.integers({end}));
}

/// Index `index` of an axis, without that axis.
Edge* pick(Builder& make, Edge* edge, int64_t axis, int64_t index) {
  return make("Squeeze", {part(make, edge, axis, index, index + 1), make.integers({axis})});
}

Edge* as_length(Builder& make, Edge* edge) {
  return make("Reshape", {make.cast(edge, DType::Int64), make.integers({1})});
}

// tercel.PaddingBias(mask, shape of K) turns a mask of zeros and ones, [B, T] or [B, S, T], or the bounds of
// the valid keys, [B] ends and perhaps [B] starts, into a bias. Only bounds need the shape.

void infer_padding_bias(InferContext& context) {
  context.set_dtype(0, DType::Float32);
  const Dims& mask = context.shape(0);
  if (mask.size() == 2 || mask.size() == 3) {
    return context.set_shape(0, {mask[0], 1, mask.size() == 3 ? mask[1] : 1, mask.back()});
  }
  TERCEL_CHECK(mask.size() == 1, ErrorCode::Unsupported, "the mask must have rank 1, 2 or 3, but {}",
               context.describe(0));
  const Dims keys = context.elements(1).value_or(unknown_dims(4));
  TERCEL_CHECK(keys.size() == 4 && !(differ(mask[0], keys[0]) && differ(mask[0], keys[0] * 2) &&
                                     differ(mask[0], keys[0] * 3 + 2)),
               "the mask does not fit keys of shape {}: {}", keys, context.describe(0));
  context.set_shape(0, {keys[0], 1, 1, keys[2]});
}

void run_padding_bias(RunContext& context) {
  const auto mask = context.input(0).span<const int32_t>();
  const auto bias = context.output().span<float>();
  const float filter = context.attributes.number("mask_filter_value", -10000);
  if (context.input(0).rank() > 1) {
    for (size_t i = 0; i < bias.size(); ++i) bias[i] = mask[i] > 0 ? 0 : filter;
    return;
  }
  const int64_t batches = context.output().dim(0), keys = context.output().dim(3);
  for (int64_t batch = 0; batch < batches; ++batch) {
    const int64_t start = std::ssize(mask) == 2 * batches ? mask[batches + batch] : 0;
    for (int64_t key = 0; key < keys; ++key)
      bias[batch * keys + key] = key >= start && key < mask[batch] ? 0 : filter;
  }
}

/// What MultiHeadAttention, Attention and QAttention take besides Q, K and V; each may be null.
struct Context {
  Edge *mask, *bias, *past_key, *past_value;
  /// Given if the past is a buffer with room to spare.
  Edge* past_length;
};

/// Completes `call`, and returns the output and the present keys and values.
std::vector<Edge*> attend(Builder& make, const Node& node, AttentionCall& call, const Context& given) {
  call.options.scale = nonzero_scale(node);
  const bool is_self = known_size(call.query, 2) == known_size(call.key, 2);
  Edge* total = nullptr;
  if (given.past_key && given.past_length) {
    call.first_positions = as_length(make, given.past_length);
    total = make("Add", {call.first_positions, size_of_axis(make, call.key, 2)});
    const Attributes starts = {positions_attribute(Positions::Starts)};
    call.key = make("tercel.AppendCache", {call.key, given.past_key, call.first_positions}, starts);
    call.value = make("tercel.AppendCache", {call.value, given.past_value, call.first_positions}, starts);
  } else {
    call.prepend(make, given.past_key, given.past_value);
  }
  std::vector<Edge*> results = {nullptr, call.key, call.value};
  if (total) call.limit_keys(make, total);
  if (node.attributes.flag("unidirectional")) {
    call.options.right_window = 0;
    if (!is_self) {  // A lone query sees every key.
      Edge* is_lone = make("Equal", {size_of_axis(make, call.query, 2), make.integers({1})});
      call.first_positions =
          make("Where", {is_lone, size_of_axis(make, call.key, 2),
                         call.first_positions ? call.first_positions : make.integers({0})});
    }
  }
  call.bias = given.bias;
  if (given.mask) {
    Edge* keys = given.mask->type.rank() > 1 ? nullptr : make("Shape", {call.key});
    Edge* padding = make("tercel.PaddingBias", {given.mask, keys},
                         {{"mask_filter_value", node.attributes.number("mask_filter_value", -10000)}});
    padding = make.cast(padding, call.query->type.dtype);
    call.bias = call.bias ? make("Add", {call.bias, padding}) : padding;
  }
  results[0] = merge_heads(make, call.output(make));
  return results;
}

std::vector<Edge*> expand_multi_head(Builder& make, const Node& node) {
  refuse_if(node.input(9), "cache_indirection");
  const int64_t heads = head_count(node, "num_heads");
  // Packed inputs are [B, S, H, 3, D] for all three, or [B, T, H, 2, D] for the keys and values.
  const int packed = !node.input(1) ? 0 : !node.input(2) ? 1 : 3;
  Edge* parts[3];
  Edge* start = make.integers({0});
  for (int i = 0; i < 3; ++i) {
    Edge*& edge = parts[i];
    edge = i < packed ? node.input(i)
                      : merge_heads(make, make("Transpose", {pick(make, node.input(packed), 3, i - packed)},
                                               {{"perm", Shape{0, 2, 1, 3}}}));
    if (i > 0 && edge->type.rank() == 4) continue;  // Split into heads already, and with its bias.
    if (node.input(3)) {
      Edge* end = make("Add", {start, size_of_axis(make, edge, -1)});
      edge = make("Add", {edge, slice_axis(make, node.input(3), 0, start, end)});
      start = end;
    }
    edge = split_heads(make, edge, heads);
  }
  AttentionCall call = {parts[0], parts[1], parts[2]};
  auto results =
      attend(make, node, call, {node.input(4), node.input(5), node.input(6), node.input(7), node.input(8)});
  if (node.output(3)) results.push_back(call.scores(make, ScoreStage::Masked));
  results.resize(node.outputs.size());
  return results;
}

/// `projected` holds Q, K and V side by side, and `past` the keys above the values.
std::vector<Edge*> attend_projected(Builder& make, const Node& node, Edge* projected, Edge* past,
                                    Context given) {
  refuse_if(node.attributes.flag("do_rotary"), "do_rotary");
  const int64_t heads = head_count(node, "num_heads");
  const Shape& sizes = node.attributes.integers("qkv_hidden_sizes");
  const Node& split =
      sizes.empty() ? make.node("Split", {projected}, {{"axis", int64_t{2}}, {"num_outputs", int64_t{3}}}, 3)
                    : make.node("Split", {projected, make.integers(sizes)}, {{"axis", int64_t{2}}}, 3);
  AttentionCall call = {split_heads(make, split.output(0), heads), split_heads(make, split.output(1), heads),
                        split_heads(make, split.output(2), heads)};
  if (past) {
    given.past_key = pick(make, past, 0, 0);
    given.past_value = pick(make, past, 0, 1);
  }
  auto results = attend(make, node, call, given);
  if (node.output(1)) {
    const auto layer = [&](Edge* edge) { return make("Unsqueeze", {edge, make.integers({0})}); };
    results[1] = make("Concat", {layer(results[1]), layer(results[2])}, {{"axis", int64_t{0}}});
  }
  results.resize(node.outputs.size());
  return results;
}

std::vector<Edge*> expand_attention(Builder& make, const Node& node) {
  Edge* projected = make("MatMul", {node.input(0), node.input(1)});
  if (node.input(2)) projected = make("Add", {projected, node.input(2)});
  Edge* past_length = node.attributes.flag("past_present_share_buffer") ? node.input(6) : nullptr;
  return attend_projected(make, node, projected, node.input(4),
                          {.mask = node.input(3), .bias = node.input(5), .past_length = past_length});
}

std::vector<Edge*> expand_quantized_attention(Builder& make, const Node& node) {
  refuse_if(node.attributes.flag("past_present_share_buffer"), "past_present_share_buffer");
  Edge* projected = integer_product(make, {node.input(0), node.input(3), node.input(6)},
                                    {node.input(1), node.input(4), node.input(7)}, node.input(2));
  return attend_projected(make, node, projected, node.input(8), {.mask = node.input(5)});
}

enum GroupInput : uint8_t {
  kQuery,
  kKey,
  kValue,
  kPastKey,
  kPastValue,
  kLastKeys,
  kTotalLength,
  kCosines,
  kSines,
  kPositionIds,
  kBias,
  kSinks,
  kKeyScale,
  kValueScale,
  kQueryGain,
  kKeyGain,
  kQueryCounts,
};

AttentionCall split_groups(Builder& make, const Node& node) {
  const int64_t heads = head_count(node, "num_heads"), groups = head_count(node, "kv_num_heads");
  TERCEL_CHECK(heads % groups == 0 && !node.input(kKey) == !node.input(kValue), ErrorCode::InvalidModel,
               "num_heads must be a multiple of kv_num_heads, and keys and values must come together");
  if (node.input(kKey)) {
    return {split_heads(make, node.input(kQuery), heads), split_heads(make, node.input(kKey), groups),
            split_heads(make, node.input(kValue), groups)};
  }
  Edge* packed = split_heads(make, node.input(kQuery), heads + 2 * groups);
  const Node& split =
      make.node("Split", {packed, make.integers({heads, groups, groups})}, {{"axis", int64_t{1}}}, 3);
  return {split.output(0), split.output(1), split.output(2)};
}

/// In a first prompt, where there is no past, the positions count on from the very first one.
Edge* effective_positions(Builder& make, Edge* ids, Edge* total_length) {
  Edge* tokens = size_of_axis(make, ids, -1);
  Edge* first = part(make, make("Reshape", {ids, make.integers({-1})}), 0, 0, 1);
  Edge* steps = make("Range", {make.integer(0), make("Squeeze", {tokens}), make.integer(1)});
  return make("Where",
              {make("Equal", {tokens, as_length(make, total_length)}), make("Add", {first, steps}), ids});
}

/// Normalizes and rotates the queries and the new keys.
void embed_positions(Builder& make, const Node& node, AttentionCall& call, Edge* given, Positions positions) {
  const auto normalize = [&](Edge*& edge, Edge* gain, std::string_view name) {
    const float epsilon = node.attributes.number(name, node.attributes.number("qk_norm_epsilon", 1e-6F));
    if (gain) edge = make("RMSNormalization", {edge, gain}, {{"epsilon", epsilon}});
  };
  normalize(call.query, node.input(kQueryGain), "q_norm_epsilon");
  normalize(call.key, node.input(kKeyGain), "k_norm_epsilon");
  if (!node.attributes.flag("do_rotary")) return;
  TERCEL_CHECK(node.input(kCosines) && node.input(kSines), ErrorCode::InvalidModel,
               "do_rotary needs cos_cache and sin_cache");
  if (node.input(kPositionIds)) {
    given = effective_positions(make, node.input(kPositionIds), node.input(kTotalLength));
    positions = Positions::Tokens;
  }
  const Attributes attributes = {{"interleaved", node.attributes.integer("rotary_interleaved", 0)},
                                 {"rotary_embedding_dim", int64_t{-1}},
                                 positions_attribute(positions)};
  for (Edge** edge : {&call.query, &call.key}) {
    *edge =
        make("tercel.RotaryEmbedding", {*edge, node.input(kCosines), node.input(kSines), given}, attributes);
  }
}

/// The share of each row's weight that is left when a sink, one more score for each head, takes its own.
Edge* share_beside_sinks(Builder& make, const AttentionCall& call, Edge* sinks) {
  Edge* total = make("ReduceLogSumExp", {call.scores(make, ScoreStage::Masked), make.integers({-1})});
  if (sinks) total = make("Sub", {total, make("Reshape", {sinks, make.integers({-1, 1, 1})})});
  return make("Sigmoid", {total});
}

std::vector<Edge*> expand_group_query(Builder& make, const Node& node) {
  const Attributes& attributes = node.attributes;
  refuse_if(node.input(kKeyScale) || node.input(kValueScale), "a quantized cache");
  refuse_if(attributes.flag("sliding_window_cache"), "sliding_window_cache");
  TERCEL_CHECK(node.input(kLastKeys) && node.input(kTotalLength), ErrorCode::InvalidModel,
               "seqlens_k and total_sequence_length are required");
  AttentionCall call = split_groups(make, node);
  const int64_t window = attributes.integer("local_window_size", -1);
  call.options = {.scale = nonzero_scale(node),
                  .softcap = attributes.number("softcap", 0),
                  .left_window = window > 0 ? window - 1 : -1,
                  .right_window = attributes.flag("causal", true) ? 0 : -1,
                  .alignment = AttentionOptions::Alignment::Appended,
                  .zero_masked_rows = true};
  // These are the same in every layer, so they are merged into one.
  call.key_counts = make("Add", {node.input(kLastKeys), make.scalar(1, node.input(kLastKeys))});
  if (node.input(kQueryCounts))
    call.first_positions = make("Sub", {call.key_counts, node.input(kQueryCounts)});
  Edge* given = call.first_positions ? call.first_positions : call.key_counts;
  const Positions positions = call.first_positions ? Positions::Starts : Positions::Ends;

  embed_positions(make, node, call, given, positions);
  const auto append = [&](Edge* rows, Edge* past) {
    return make("tercel.AppendCache", {rows, past, given, node.input(kTotalLength)},
                {positions_attribute(positions)});
  };
  call.key = append(call.key, node.input(kPastKey));
  call.value = append(call.value, node.input(kPastValue));
  std::vector<Edge*> results = {nullptr, call.key, call.value, nullptr};

  if ((call.bias = node.input(kBias)) || node.output(3)) {
    Edge* total = as_length(make, node.input(kTotalLength));
    call.limit_keys(make, total);
    if (call.bias) call.bias = slice_axis(make, call.bias, -1, make.integers({0}), total);
  }
  const bool has_sinks = node.input(kSinks) || attributes.integer("smooth_softmax", 0) == 1;
  Edge* share = has_sinks ? share_beside_sinks(make, call, node.input(kSinks)) : nullptr;
  const auto shared = [&](Edge* edge) { return share ? make("Mul", {edge, share}) : edge; };
  results[0] = merge_heads(make, shared(call.output(make)));
  if (node.output(3)) {
    refuse_if(attributes.integer("qk_output", 0) != 2, "a qk_output other than 2");
    results[3] = shared(call.scores(make, ScoreStage::Weights));
  }
  results.resize(node.outputs.size());
  return results;
}

}  // namespace

std::span<const OpDef> microsoft_attention_operators() {
  static const OpDef ops[] = {
      expanded("Attention", {2, 7}, expand_attention, {1, 2}),
      expanded("GroupQueryAttention", {1, 17}, expand_group_query, {1, 4}),
      expanded("MultiHeadAttention", {1, 10}, expand_multi_head, {1, 4}),
      expanded("QAttention", {5, 9}, expand_quantized_attention, {1, 2}),
      {.name = "PaddingBias",
       .domain = kTercelDomain,
       .inputs = {1, 2},
       .infer = infer_padding_bias,
       .run = run_padding_bias},
  };
  return ops;
}

}  // namespace tercel
