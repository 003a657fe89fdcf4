// Attention for the token that a decoder adds. Its time goes into reading the cache, so the query heads that
// share keys go through them together, and threads split the keys instead of the queries.
#include <cmath>

#include "core/scratch.h"
#include "ops/language/cache_attention.h"
#include "providers/cpu/attention/rules.h"
#include "providers/cpu/machine/split.h"

namespace tercel::cpu {
namespace {

/// Whether this is faster than copying the keys for the prompt's micro-kernel, which would leave many lanes
/// idle. As measured, many or long keys extend that from four queries in a head to ten.
bool are_few(int64_t queries, int64_t keys, int64_t depth) {
  return queries <= 4 || (queries <= 10 && depth >= 64 && keys * depth >= 1024 * queries);
}

/// The most spans that a head's keys are cut into. The cuts affect rounding, so they may depend only on the
/// sizes of one batch entry.
int64_t span_count(int64_t keys, int64_t heads) {
  // This many tasks give 16 threads three each, and 24 threads two.
  constexpr int64_t kTasks = 48;
  // With half as many, weighing and merging the spans added a tenth to the time on two cores.
  constexpr int64_t kFewestKeys = 64;
  return std::max(
      {ceil_div(keys, kSpanKeys), std::min(ceil_div(kTasks, heads), keys / kFewestKeys), int64_t{1}});
}

/// Q is [B, H, S, D], and K and V have the same batch and one head for each group of query heads.
class FewQueries {
 public:
  FewQueries(BindContext& context, const AttentionOptions& options, const Shape& shape)
      : options_(options),
        q_(row_input(context, kAttentionQuery)),
        k_(row_input(context, kAttentionKey)),
        v_(row_input(context, kAttentionValue)),
        bias_(context.has(kAttentionBias) ? &row_input(context, kAttentionBias) : nullptr),
        key_counts_(context.has(kAttentionKeyCounts) ? &context.input(kAttentionKeyCounts) : nullptr),
        first_positions_(context.has(kAttentionFirstPositions) ? &context.input(kAttentionFirstPositions)
                                                               : nullptr),
        sinks_(context.has(kAttentionSinks) ? &context.dense_input(kAttentionSinks) : nullptr),
        y_(context.output(0, DType::Float32, shape, {0, 2, 1, 3})),
        rows_(q_.dim(1) / k_.dim(1) * q_.dim(2)),
        most_spans_(span_count(k_.dim(2), k_.dim(1))),
        parts_(context.scratch(DType::UInt8, {k_.dim(0), k_.dim(1), most_spans_, rows_, sizeof(SpanQuery)})),
        sums_(context.scratch(DType::Float32, {k_.dim(0), k_.dim(1), most_spans_, rows_, shape[3]})) {
    if (bias_) bias_strides_ = broadcast_strides(*bias_, {shape[0], shape[1], shape[2], k_.dim(2)});
  }

  void operator()() const {
    int64_t spans = 0, length = 0;
    for (int64_t batch = 0; batch < k_.dim(0); ++batch) {
      const Spans own = spans_of(batch);
      spans = std::max(spans, own.count);
      length = std::max(length, own.length);
    }
    const int64_t groups = k_.dim(0) * k_.dim(1), numbers = length * (q_.dim(3) + y_.dim(3));
    const Cycles each =
        Machine::pass_over(numbers) + machine().multiply_adds(static_cast<double>(numbers * rows_));
    split(groups * spans, each, [&](int64_t begin, int64_t end) {
      for (int64_t group = begin / spans; group * spans < end; ++group) {
        const Spans own = spans_of(group / k_.dim(1));
        const Range some = {std::max<int64_t>(begin - group * spans, 0),
                            std::min(end - group * spans, own.count)};
        const int64_t at_once = kSpanKeys / own.length;
        for (int64_t span = some.begin; span < some.end; span += at_once)
          attend(group, own, {span, std::min(span + at_once, some.end)});
        for (int64_t row = 0; row < rows_; ++row) merge(parts_of(group, 0) + row, {0, own.count}, some);
      }
    });
    split_each(groups * rows_, Machine::pass_over(std::min<int64_t>(spans, 2 * thread_count()) * y_.dim(3)),
               [&](int64_t i) { finish(i / rows_, i % rows_); });
  }

 private:
  /// How the keys that a batch entry sees are cut.
  struct Spans {
    KeyVisibility visible;
    KeyRange all;
    int64_t length, count;
  };

  Spans spans_of(int64_t batch) const {
    const KeyVisibility visible =
        options_.visibility(q_.dim(2), k_.dim(2), key_counts_, first_positions_, batch);
    const KeyRange all = {visible.of(0).begin, visible.of(q_.dim(2) - 1).end};
    const int64_t keys = all.end - all.begin;
    const int64_t length =
        round_up(std::max<int64_t>(ceil_div(keys, span_count(keys, k_.dim(1))), 1), kBlockKeys);
    return {visible, all, length, ceil_div(keys, length)};
  }

  /// The results of a span, for each row.
  SpanQuery* parts_of(int64_t group, int64_t span) const {
    return static_cast<SpanQuery*>(parts_.raw()) + (group * most_spans_ + span) * rows_;
  }

  /// Where one of a group's rows is in a tensor with an entry for each query head.
  int64_t offset_of(const Shape& strides, int64_t group, int64_t row) const {
    const int64_t head = (group % k_.dim(1) * rows_ + row) / q_.dim(2);
    return group / k_.dim(1) * strides[0] + head * strides[1] + row % q_.dim(2) * strides[2];
  }

  void attend(int64_t group, const Spans& spans, Range some) const {
    const int64_t batch = group / k_.dim(1), head = group % k_.dim(1), width = y_.dim(3);
    const auto start_of = [&](int64_t span) {
      return std::min(spans.all.begin + span * spans.length, spans.all.end);
    };
    for (int64_t row = 0; row < rows_; ++row) {
      const KeyRange seen = spans.visible.of(row % q_.dim(2));
      const float* query = q_.data<float>() + offset_of(q_.strides(), group, row);
      const float* bias = bias_ ? bias_->data<float>() + offset_of(bias_strides_, group, row) : nullptr;
      for (int64_t span = some.begin; span < some.end; ++span) {
        const int64_t first = start_of(span), count = start_of(span + 1) - first;
        parts_of(group, span)[row] = {
            .query = query,
            .bias = bias ? bias + first : nullptr,
            .begin = std::clamp<int64_t>(seen.begin - first, 0, count),
            .end = std::clamp<int64_t>(seen.end - first, 0, count),
            .sums = sums_.data<float>() + ((group * most_spans_ + span) * rows_ + row) * width};
      }
    }
    Scratch scratch;
    const int64_t first = start_of(some.begin);
    kernels<DecodingKernels>().attend_spans(
        {.keys = cache_rows(k_, batch, head, first),
         .values = cache_rows(v_, batch, head, first),
         .count = start_of(some.end) - first,
         .length = spans.length,
         .queries = {parts_of(group, some.begin), rows_},
         .scale = static_cast<float>(options_.scale_for(q_.dim(3))),
         .softcap = options_.softcap,
         .headroom = headroom_for(k_.dim(2)),
         .weights = scratch.take<float>(rows_ * kSpanKeys),
         .block = scratch.take<float>(kBlockKeys * std::max(q_.dim(3), width))});
  }

  /// Merges one row's results for the spans `all` pairwise, as far as they lie within `ready`. The fixed tree
  /// keeps long sums accurate, and lets each thread merge its own spans without affecting the result.
  void merge(SpanQuery* parts, Range all, Range ready) const {
    if (all.size() < 2 || all.end <= ready.begin || all.begin >= ready.end) return;
    const bool is_ready = all.begin >= ready.begin && all.end <= ready.end;
    SpanQuery& first = parts[all.begin * rows_];
    if (is_ready && first.merged == all.size()) return;
    const int64_t middle = all.begin + all.size() / 2;
    merge(parts, {all.begin, middle}, ready);
    merge(parts, {middle, all.end}, ready);
    if (!is_ready) return;
    kernels<DecodingKernels>().merge(first, parts[middle * rows_], y_.dim(3));
    first.merged = all.size();
  }

  void finish(int64_t group, int64_t row) const {
    const Range all = {0, spans_of(group / k_.dim(1)).count};
    SpanQuery& result = parts_of(group, 0)[row];
    merge(&result, all, all);
    float* out = y_.data<float>() + offset_of(y_.strides(), group, row);
    if (all.size() == 0 || result.total == 0 || (options_.zero_nan_rows && std::isnan(result.total))) {
      std::fill_n(out, y_.dim(3), options_.zero_masked_rows ? 0.0F : NAN);
      return;
    }
    const int64_t head = (group % k_.dim(1) * rows_ + row) / q_.dim(2);
    const float factor = headroom_for(k_.dim(2)) /
                         (result.total + (sinks_ ? std::exp(sinks_->data<float>()[head] - result.most) : 0));
    std::transform(result.sums, result.sums + y_.dim(3), out, [&](float sum) { return sum * factor; });
  }

  AttentionOptions options_;
  const Tensor &q_, &k_, &v_;
  const Tensor *bias_, *key_counts_, *first_positions_, *sinks_;
  const Tensor& y_;
  /// The queries that share one head of keys.
  int64_t rows_;
  int64_t most_spans_;
  const Tensor &parts_, &sums_;
  Shape bias_strides_;
};

}  // namespace

CacheRows cache_rows(const Tensor& cache, int64_t batch, int64_t head, int64_t first) {
  using enum CacheRows::Element;
  const DType dtype = cache.dtype();
  const auto size = static_cast<int64_t>(size_of(dtype));
  const int64_t offset = batch * cache.stride(0) + head * cache.stride(1) + first * cache.stride(2);
  return {{static_cast<const std::byte*>(cache.raw()) + offset * size, cache.stride(2) * size},
          dtype == DType::Float32   ? Float32
          : dtype == DType::Float16 ? Float16
          : dtype == DType::Int8    ? Int8
                                    : Int4,
          cache.dim(3) * numbers_per_element(dtype)};
}

Work bind_few_queries(BindContext& context, const AttentionOptions& options, const Shape& shape) {
  const Tensor &q = context.input(kAttentionQuery), &k = context.input(kAttentionKey),
               &v = context.input(kAttentionValue);
  for (const Tensor* tensor : {&q, &k, &v}) {
    if (tensor->rank() != 4 || tensor->size() == 0 || tensor->dim(0) != shape[0]) return {};
  }
  const Tensor* bias = context.has(kAttentionBias) ? &context.input(kAttentionBias) : nullptr;
  if (!are_few(q.dim(2), k.dim(2), q.dim(3)) || q.dim(1) != shape[1] || k.dim(1) != v.dim(1) ||
      (bias && (bias->rank() == 0 || bias->dim(-1) != k.dim(2))))
    return {};
  context.describe("Attention for few queries", 2.0 * static_cast<double>(q.dim(0) * q.dim(1) * q.dim(2) *
                                                                          k.dim(2) * (q.dim(3) + shape[3])));
  return FewQueries(context, options, shape);
}

}  // namespace tercel::cpu
