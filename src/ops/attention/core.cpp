#include "ops/attention/core.h"

#include <cmath>
#include <limits>

#include "core/parallel.h"
#include "core/strided.h"
#include "ops/table.h"

namespace tercel {
namespace {

/// Beyond any tensor's size, yet small enough that sums of a few cannot overflow.
constexpr int64_t kFarAway = int64_t{1} << 60;

Dim shared_heads(const Dim& heads, const Dim& other) {
  if (heads == other || other == 1) return heads;
  if (heads == 1) return other;
  if (!heads.is_known()) return Dim::unknown();
  TERCEL_CHECK(!other.is_known() || (other.value() > 0 && heads.value() % other.value() == 0),
               "{} query heads cannot share {} key or value heads", heads, other);
  return heads;
}

/// The leading axes of the output, given those so far and the whole shape of K or V.
Dims join_leading(Dims leading, const Dims& operand) {
  Dims other(operand.begin(), operand.end() - 2);
  if (leading.empty() || other.empty()) return broadcast(leading, other);
  const Dim heads = shared_heads(leading.back(), other.back());
  leading.pop_back();
  other.pop_back();
  leading = broadcast(leading, other);
  leading.push_back(heads);
  return leading;
}

void infer_attention(InferContext& context) {
  AttentionOptions::of(context.attributes);
  context.require_same_dtype({kAttentionQuery, kAttentionKey, kAttentionValue, kAttentionBias});
  for (int i = 0; i < 3; ++i)
    TERCEL_CHECK(context.rank(i) >= 2, "expected matrices, but {}", context.describe(i));
  const Dims &q = context.shape(0), &k = context.shape(1), &v = context.shape(2);
  TERCEL_CHECK(!differ(q.back(), k.back()), "queries and keys must have one head size, but {} and {}",
               context.describe(0), context.describe(1));
  TERCEL_CHECK(!differ(k.end()[-2], v.end()[-2]), "there must be as many keys as values, but {} and {}",
               context.describe(1), context.describe(2));
  Dims shape = join_leading(join_leading({q.begin(), q.end() - 2}, k), v);
  const Dim batch = shape.empty() ? 1 : shape[0];
  shape.insert(shape.end(), {q.end()[-2], v.back()});
  context.set_shape(0, shape);

  require_batch_integers(context, kAttentionKeyCounts, batch);
  require_batch_integers(context, kAttentionFirstPositions, batch);
  if (!context.has(kAttentionBias)) return;
  shape.back() = k.end()[-2];
  const Dims& bias = context.shape(kAttentionBias);
  const auto fits = [](const Dim& size, const Dim& scores) { return size == 1 || !differ(size, scores); };
  TERCEL_CHECK(bias.size() <= shape.size() && std::equal(bias.rbegin(), bias.rend(), shape.rbegin(), fits),
               "the mask must broadcast to the scores, {}, but {}", shape, context.describe(kAttentionBias));
}

/// Turns scores into weights that sum to 1.
void softmax(std::span<double> scores) {
  double most = -std::numeric_limits<double>::infinity();
  for (const double score : scores) most = std::max(most, score);
  double sum = 0;
  for (double& score : scores) sum += score = std::exp(score - most);
  for (double& score : scores) score /= sum;
}

template <class T>
void attend(const RunContext& context) {
  const auto options = AttentionOptions::of(context.attributes);
  const Tensor &q = context.input(0), &k = context.input(1), &v = context.input(2), &y = context.output();
  const auto optional = [&](int index) { return context.has(index) ? &context.input(index) : nullptr; };
  const int64_t queries = q.dim(-2), keys = k.dim(-2), depth = q.dim(-1), width = v.dim(-1);
  const double scale = options.scale_for(depth);
  const auto leading = std::span(y.shape()).first(y.rank() - 2);
  const int64_t matrices = element_count(leading), per_batch = leading.empty() ? 1 : matrices / leading[0];
  Shape scores_shape = y.shape();
  scores_shape.back() = keys;
  Tensor bias = context.has(kAttentionBias) ? context.input(kAttentionBias) : Tensor::scalar(T{0});
  bias = bias.view(scores_shape, broadcast_strides(bias, scores_shape));

  const int64_t grain = 1 + (1 << 15) / (1 + keys * (depth + width));
  parallel_for(matrices * queries, grain, [&](int64_t begin, int64_t end) {
    std::vector<double> scores, sums;
    for (int64_t row = begin; row < end; ++row) {
      const int64_t matrix = row / queries, query = row % queries;
      const auto row_of = [&](const Tensor& operand, int64_t index) {
        return operand.data<T>() + attention_matrix_offset(operand, leading, matrix) +
               index * operand.stride(-2);
      };
      const KeyRange seen = options
                                .visibility(queries, keys, optional(kAttentionKeyCounts),
                                            optional(kAttentionFirstPositions), matrix / per_batch)
                                .of(query);
      const T *q_row = row_of(q, query), *bias_row = row_of(bias, query), *k_row = row_of(k, seen.begin);
      scores.clear();
      bool masked = true;
      for (int64_t key = seen.begin; key < seen.end; ++key, k_row += depth) {
        double score = 0;
        for (int64_t d = 0; d < depth; ++d) score += static_cast<double>(q_row[d]) * k_row[d];
        score *= scale;
        if (options.softcap > 0) score = options.softcap * std::tanh(score / options.softcap);
        scores.push_back(score + bias_row[key * bias.stride(-1)]);
        masked &= scores.back() == -std::numeric_limits<double>::infinity();
      }
      T* y_row = y.data<T>() + row * width;
      if (masked) {
        std::fill_n(y_row, width,
                    options.zero_masked_rows || keys == 0 ? 0 : std::numeric_limits<T>::quiet_NaN());
        continue;
      }
      softmax(scores);
      sums.assign(width, 0);
      const T* v_row = row_of(v, seen.begin);
      for (const double weight : scores) {
        for (int64_t d = 0; d < width; ++d) sums[d] += weight * v_row[d];
        v_row += width;
      }
      std::copy(sums.begin(), sums.end(), y_row);
    }
  });
}

void run_attention(RunContext& context) {
  dispatch<float, double>(context.input(0).dtype(), [&]<class T>(T) { attend<T>(context); });
}

}  // namespace

AttentionOptions AttentionOptions::of(const Attributes& attributes) {
  const auto window = [&](std::string_view name) {
    return std::clamp<int64_t>(attributes.integer(name, -1), -1, kFarAway);
  };
  return {.scale = attributes.has("scale") ? std::optional(attributes.number("scale")) : std::nullopt,
          .softcap = attributes.number("softcap", 0),
          .left_window = window("left_window"),
          .right_window = window("right_window"),
          .alignment = static_cast<Alignment>(attributes.choice("alignment", {"start", "end", "appended"})),
          .zero_masked_rows = attributes.flag("zero_masked_rows")};
}

Attributes AttentionOptions::attributes() const {
  static constexpr const char* kAlignments[] = {"start", "end", "appended"};
  Attributes result = {{"softcap", softcap},
                       {"left_window", left_window},
                       {"right_window", right_window},
                       {"alignment", std::string(kAlignments[static_cast<int>(alignment)])},
                       {"zero_masked_rows", int64_t{zero_masked_rows}}};
  if (scale) result.set("scale", *scale);
  return result;
}

double AttentionOptions::scale_for(int64_t head_size) const {
  return scale ? *scale : 1 / std::sqrt(static_cast<double>(std::max<int64_t>(head_size, 1)));
}

KeyVisibility AttentionOptions::visibility(int64_t queries, int64_t keys, const Tensor* key_counts,
                                           const Tensor* first_positions, int64_t batch) const {
  const auto read = [&](const Tensor* integers, int64_t fallback) {
    return integers ? std::clamp(batch_integer(*integers, batch), -kFarAway, kFarAway) : fallback;
  };
  const int64_t count = read(key_counts, keys);
  int64_t position = alignment == Alignment::Start ? 0 : count - queries;
  if (alignment == Alignment::Appended) position = std::max<int64_t>(position, 0);
  return {std::clamp<int64_t>(count, 0, keys), read(first_positions, position), left_window, right_window};
}

int64_t attention_matrix_offset(const Tensor& operand, std::span<const int64_t> leading, int64_t matrix) {
  int64_t offset = 0;
  auto size = leading.rbegin();
  for (int axis = operand.rank() - 3; axis >= 0; --axis, ++size) {
    // The division covers an axis that matches, one that is broadcast, and grouped heads alike.
    offset += matrix % *size / (*size / operand.dim(axis)) * operand.stride(axis);
    matrix /= *size;
  }
  return offset;
}

int64_t batch_integer(const Tensor& integers, int64_t batch) {
  const int64_t index = integers.size() == 1 ? 0 : batch * integers.stride(0);
  return integers.dtype() == DType::Int32 ? integers.data<int32_t>()[index] : integers.data<int64_t>()[index];
}

void require_batch_integers(const InferContext& context, int index, const Dim& batch) {
  if (!context.has(index) || !context.has_rank(index)) return;
  const Dims& shape = context.shape(index);
  const Dim count = product(shape);
  TERCEL_CHECK(count == 1 || shape.empty() || !(differ(count, batch) || differ(count, shape[0])),
               "expected an integer for each of {} batch entries, but {}", batch, context.describe(index));
}

std::span<const OpDef> attention_core_operators() {
  static const OpDef ops[] = {
      {.name = "Attention",
       .domain = kTercelDomain,
       .inputs = {3, 6},
       .infer = infer_attention,
       .run = run_attention,
       .widen = Widen::Floats},
  };
  return ops;
}

}  // namespace tercel
