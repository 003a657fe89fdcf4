// Attention by blocks of queries, whose scores never leave the first-level cache.
#include "providers/cpu/attention/prompt.h"

#include <cmath>
#include <numeric>

#include "core/scratch.h"
#include "ops/reference.h"
#include "providers/cpu/attention/prompt.simd.h"
#include "providers/cpu/attention/rules.h"
#include "providers/cpu/gemm/gemm.h"
#include "providers/cpu/machine/split.h"
#include "providers/cpu/rules.h"
#include "runtime/reference_step.h"

namespace tercel::cpu {
namespace {

/// Rounding to int16 and pairing pay only for this many queries.
constexpr int64_t kFewestQueries = 96;
/// Pairing the weighted sum was measured to gain nothing on heads of 32, and a tenth on heads of 64.
constexpr int64_t kLargeHead = 48;
/// The error of a paired weighted sum grows with the keys, and here is about twice that of a plain one.
constexpr int64_t kMostPairedValues = 4096;

const Tensor* optional_input(BindContext& context, int index) {
  return context.has(index) ? &context.dense_input(index) : nullptr;
}

bool is_packed(BindContext& context, int marks) {
  return context.has(marks) && context.input(marks).size() > 0;
}

template <class T>
Pitched<T> from_row(Pitched<T> rows, int64_t row) {
  return {rows.at(row), rows.pitch};
}

/// A bias or a mask, as it is broadcast to the scores.
struct Term {
  Term(BindContext& context, int index, const float* fill) : fill(fill) {
    if (!context.has(index)) return;
    // A dense copy would expand the axes that are broadcast.
    const Shape& strides = context.input(index).strides();
    tensor = std::ranges::count(strides, 0) > 0 ? &context.input(index) : &row_input(context, index);
  }

  /// The stride along an axis, counted from the end, or 0 if the term is broadcast along it.
  int64_t stride(int axis) const {
    return -axis > tensor->rank() || tensor->dim(axis) == 1 ? 0 : tensor->stride(axis);
  }

  const Tensor* tensor = nullptr;
  const float* fill;
};

class Prompt {
 public:
  Prompt(BindContext& context, const AttentionOptions& options, const Tensor& output,
         const AttentionSources& sources, bool fast_precision)
      : options_(options),
        query_(row_input(context, kAttentionQuery)),
        sources_(sources),
        output_(output),
        // A bias that stands alone may be a mask.
        bias_(context, context.has(kAttentionMask) ? kAttentionBias : kAttentionMask, nullptr),
        mask_(context, context.has(kAttentionMask) ? kAttentionMask : kAttentionBias,
              options.mask_fill && context.has(kAttentionMask) ? &*options.mask_fill : nullptr),
        key_counts_(optional_input(context, kAttentionKeyCounts)),
        first_positions_(optional_input(context, kAttentionFirstPositions)),
        query_marks_(optional_input(context, kAttentionQueryMarks)),
        key_marks_(optional_input(context, kAttentionKeyMarks)),
        leading_(attention_leading(output.shape(), query_marks_)),
        merged_(heads_to_merge()),
        matrices_(element_count(leading_) / merged_),
        lanes_(machine().lanes) {
    const bool packs_queries = is_packed(context, kAttentionQueryMarks),
               packs_keys = is_packed(context, kAttentionKeyMarks);
    most_keys_ = packs_keys ? key_marks_->dim(1) : sources.key.dim(-2);
    // The scores of a chunk are read once for each tile of the output, so they get a third of the cache.
    const int64_t tiles = machine().l1_bytes / 3 / (kQueryVectors * lanes_ * 4) / kMostTileKeys;
    chunk_ = std::clamp<int64_t>(tiles * kMostTileKeys, kMostTileKeys, kMostChunkKeys);
    may_round_ =
        best_format(query_.dim(-1), most_keys_, rounding_for(fast_precision))->rounding == Rounding::Int16;
    // If pairing needs smaller blocks, only large heads repay that.
    const PromptKernels& table = kernels<PromptKernels>();
    may_pair_ =
        table.pair_keys && machine().has_spare_adders && sees_all() && !may_round_ &&
        (table.paired_vectors == kQueryVectors || std::min(query_.dim(-1), output.dim(-1)) >= kLargeHead);
    most_blocks_ = blocks_for(packs_queries ? query_marks_->dim(1) : merged_ * query_.dim(-2));
    // The next head must not push this one's copy out of the cache.
    fetches_ahead_ = most_keys_ * (query_.dim(-1) + output.dim(-1)) * 4 * 3 < machine().l2_bytes;
    // Packed keys are taken to be spread evenly over the batch.
    multiply_adds_ = static_cast<double>(element_count(output.shape(), 0, output.rank() - 1)) *
                     static_cast<double>(sources.key.dim(-2) * (query_.dim(-1) + output.dim(-1))) /
                     static_cast<double>(packs_keys ? leading_[0] : 1);
    if (mask_.tensor) plan_surveys(context, packs_queries || packs_keys || key_counts_ || first_positions_);
  }

  double multiply_adds() const { return multiply_adds_; }

  void operator()() const {
    const Batch batch = {{query_, query_marks_}, {sources_.key, key_marks_}};
    if (surveys_) survey_mask(batch);
    const int64_t threads = threads_for(machine().multiply_adds(multiply_adds_));
    // With four or more heads for each thread, the imbalance costs less than copying a head twice would.
    const int64_t parts = matrices_ % threads == 0 || matrices_ >= 4 * threads ? 1 : most_blocks_;
    parallel_work(matrices_ * parts, threads, [&](TaskQueue& queue) { work(batch, queue, parts); });
  }

 private:
  struct Batch {
    AttentionRows queries, keys;
  };

  /// One matrix of scores. If several heads are merged, each query has a row for each of them in turn.
  struct Head {
    int64_t matrix, merged;
    AttentionRows::Entry queries, keys;
    KeyVisibility visible;
    int64_t blocks;
    /// These start at the batch entry's first row.
    Pitched<const float> q, k, v;
    Pitched<float> y;

    int64_t rows() const { return queries.count * merged; }
    int64_t token(int64_t row) const { return queries.token(merged == 1 ? row : row / merged); }
    KeyRange seen_by(int64_t row) const { return keys.rows_of(visible.of(token(row))); }
  };

  /// Rows [first, first + windows.count) of a head.
  struct Block {
    int64_t first;
    BlockWindows windows;
  };

  /// Heads that may be paired get as many blocks of the paired size as fit.
  int64_t blocks_for(int64_t queries) const {
    const int64_t vectors = ceil_div(queries, lanes_);
    const bool pairs = may_pair_ && queries >= kFewestQueries;
    return std::max(ceil_div(vectors, kQueryVectors),
                    pairs ? vectors / kernels<PromptKernels>().paired_vectors : 0);
  }
  /// Pairing and rounded values take their scales over all keys, so no key may be hidden.
  bool sees_all() const { return !mask_.tensor && !has_window(); }
  bool has_window() const { return options_.left_window >= 0 || options_.right_window >= 0; }

  float* matrix_of(const Tensor& tensor, int64_t matrix) const {
    return tensor.data<float>() + attention_matrix_offset(tensor, leading_, matrix * merged_);
  }

  template <class T = const float>
  Pitched<T> rows_of(const Tensor& tensor, int64_t matrix, int64_t first) const {
    return {matrix_of(tensor, matrix) + first * tensor.stride(-2), tensor.stride(-2)};
  }

  Head head_of(const Batch& batch, int64_t matrix) const {
    const int64_t entry = leading_.empty() ? 0 : matrix / (matrices_ / leading_[0]);
    const AttentionRows::Entry queries = batch.queries.of(entry), keys = batch.keys.of(entry);
    return {matrix,
            merged_,
            queries,
            keys,
            options_.visibility(batch.queries.token_count(), batch.keys.token_count(), key_counts_,
                                first_positions_, entry),
            blocks_for(merged_ * queries.count),
            rows_of(query_, matrix, queries.first),
            rows_of(sources_.key, matrix, keys.first),
            rows_of(sources_.value, matrix, keys.first),
            rows_of<float>(output_, matrix, queries.first)};
  }

  /// The blocks of a head differ by one vector at most.
  Block block_of(const Head& head, int64_t index) const {
    const int64_t vectors = ceil_div(head.rows(), lanes_);
    Block block;
    block.first = vectors * index / head.blocks * lanes_;
    block.windows.count = std::min(vectors * (index + 1) / head.blocks * lanes_, head.rows()) - block.first;
    KeyRange seen;
    for (int64_t i = 0; i < block.windows.count; ++i) {
      if (i == 0 || has_window()) seen = head.seen_by(block.first + i);
      block.windows.begin[i] = seen.begin;
      block.windows.end[i] = seen.end;
    }
    return block;
  }

  /// Returns a term's rows for a block: in place if they are contiguous and evenly spaced, or else gathered.
  ScoreTerm term_of(const Term& term, const Head& head, const Block& block, Scratch& scratch) const {
    const int64_t count = block.windows.count, keys = head.keys.count;
    if (!term.tensor || keys == 0) return {};
    const float* start = matrix_of(*term.tensor, head.matrix);
    const int64_t pitch = term.stride(-2), step = term.stride(-1);
    const int64_t query = head.token(block.first), key = head.keys.token(0);
    const bool is_contiguous = step == 1 && head.keys.token(keys - 1) == key + keys - 1;
    if (is_contiguous &&
        (pitch == 0 || (merged_ == 1 && head.token(block.first + count - 1) == query + count - 1)))
      return {{start + query * pitch + key, pitch}, term.fill};
    const int64_t rows = pitch == 0 ? 1 : count;
    float* gathered = scratch.take<float>(rows * keys);
    for (int64_t i = 0; i < rows; ++i) {
      const float* row = start + head.token(block.first + i) * pitch;
      if (is_contiguous) std::copy_n(row + key, keys, gathered + i * keys);
      for (int64_t k = 0; k < keys && !is_contiguous; ++k)
        gathered[i * keys + k] = row[head.keys.token(k) * step];
    }
    return {{gathered, pitch == 0 ? 0 : keys}, term.fill};
  }

  /// Allocates a KeySurvey for each block of each matrix that can differ in its mask or in its visible keys.
  void plan_surveys(BindContext& context, bool entries_differ) {
    Shape shape = leading_;
    const int rank = static_cast<int>(leading_.size());
    for (int axis = entries_differ ? 1 : 0; axis < rank; ++axis) {
      if (mask_.stride(axis - rank - 2) == 0) shape[axis] = 1;
    }
    Shape index(rank, 0);
    const Shape strides = dense_strides(leading_);
    do {
      surveyed_.push_back(std::inner_product(index.begin(), index.end(), strides.begin(), int64_t{0}) /
                          merged_);
    } while (next_index(index, shape));
    shape.push_back(mask_.stride(-2) == 0 && !has_window() ? 1 : most_blocks_);
    shape.push_back(2 * most_keys_);
    surveys_ = &context.scratch(DType::Float32, shape);
  }

  KeySurvey survey_of(int64_t matrix, int64_t block) const {
    if (!surveys_) return {};
    float* slack = rows_of<float>(*surveys_, matrix, surveys_->dim(-2) == 1 ? 0 : block).data;
    return {slack, slack + most_keys_};
  }

  void survey_mask(const Batch& batch) const {
    const int64_t blocks = surveys_->dim(-2);
    const bool is_one_row = mask_.stride(-2) == 0 && !has_window();
    const Cycles each = Machine::pass_over(most_keys_ * (is_one_row ? 1 : kQueryVectors * lanes_));
    split_each(std::ssize(surveyed_) * blocks, each, [&](int64_t task) {
      const Head head = head_of(batch, surveyed_[task / blocks]);
      if (task % blocks >= head.blocks || head.keys.count == 0) return;
      Block block = block_of(head, task % blocks);
      if (is_one_row) block.windows.count = 1;
      Scratch scratch;
      kernels<PromptKernels>().survey(term_of(mask_, head, block, scratch), block.windows,
                                      survey_of(head.matrix, task % blocks));
    });
  }

  HeadCopy room_for_head(Scratch& scratch) const {
    const auto take = [&](int64_t pitch) {
      return Pitched<float>{scratch.take<float>((most_keys_ + kMostTileKeys) * pitch), pitch};
    };
    // Values are read down their columns, which must spread over the cache's sets.
    return {
        .keys = take(round_up(query_.dim(-1), kLineFloats)),
        .values = take(odd_lines(output_.dim(-1))),
        .key_units = take(2).data,
        .value_units = scratch.take<float>(odd_lines(output_.dim(-1))),
        .value_pairs = scratch.take<float>(2 * ceil_div(most_keys_, chunk_) * odd_lines(output_.dim(-1)))};
  }

  /// How many consecutive heads share their keys and values, and see the same range of them.
  int64_t heads_per_group() const {
    // The first axis is the batch, whose entries may see different keys.
    if (leading_.size() < 2) return 1;
    const auto sharing = [&](const Tensor& source) {
      return leading_.back() / (source.rank() < 3 ? 1 : source.dim(-3));
    };
    return std::gcd(sharing(sources_.key), sharing(sources_.value));
  }

  /// Heads that share their keys are merged, so that a few queries still fill the lanes. That affects
  /// rounding, so it may depend only on the sizes of one batch entry.
  int64_t heads_to_merge() const {
    // Fewer blocks would leave a small CPU's cores idle.
    constexpr int64_t kFewestBlocks = 4;
    // A term's rows would be copied and surveyed for each head, which only few queries repay.
    const auto varies = [&](const Term& term) {
      return term.tensor &&
             (term.stride(-3) != 0 || (term.stride(-2) != 0 && query_.dim(-2) > kMostBlockQueries));
    };
    const int64_t group = heads_per_group();
    if (group == 1 || query_.rank() < 3 || query_.dim(-3) != leading_.back() || query_marks_ ||
        sources_.sinks || varies(bias_) || varies(mask_))
      return 1;
    const int64_t blocks = ceil_div(group * query_.dim(-2), kQueryVectors * machine().lanes);
    return leading_.back() / group * blocks >= kFewestBlocks ? group : 1;
  }

  /// Copies a head's keys and values. In place, their rows are often a page or more apart, and would keep
  /// evicting each other from the cache.
  void copy_head(const Head& head, HeadCopy& copy) const {
    if (head.blocks == 0) return;
    const int64_t begin = head.seen_by(0).begin, end = head.seen_by(head.rows() - 1).end;
    const auto copy_rows = [&](Pitched<const float> from, int64_t length, float factor, Pitched<float> to) {
      return kernels<PromptKernels>().copy_rows(from_row(from, begin), end - begin, length, factor,
                                                from_row(to, begin));
    };
    copy.key_peak = copy_rows(head.k, query_.dim(-1), 1, copy.keys);
    copy.value_peak = copy_rows(head.v, output_.dim(-1), 1 / headroom_for(most_keys_), copy.values);
    std::fill_n(copy.keys.at(end), kMostTileKeys * copy.keys.pitch, 0.0F);

    // Rounding to int16 and pairing need sums of squares that fit float32.
    const auto repays = [&](float peak) {
      return head.rows() >= kFewestQueries && peak > 1e-8F && peak < 1e15F;
    };
    copy.has_rounded_keys = may_round_ && repays(copy.key_peak);
    if (copy.has_rounded_keys) {
      kernels<PromptKernels>().round_keys(from_row(copy.keys, begin), end - begin, query_.dim(-1),
                                          copy.key_units + begin);
    }
    copy.paired_norm =
        may_pair_ && repays(copy.key_peak)
            ? kernels<PromptKernels>().pair_keys(copy.keys, end, query_.dim(-1), copy.key_units)
            : 0;
    copy.has_paired_values = may_pair_ && repays(copy.value_peak) && output_.dim(-1) >= kLargeHead &&
                             end <= kMostPairedValues &&
                             kernels<PromptKernels>().pair_values(copy.values, end, output_.dim(-1), chunk_,
                                                                  copy.value_units, copy.value_pairs);
    copy.has_rounded_values = may_round_ && repays(copy.value_peak) && sees_all();
    if (copy.has_rounded_values)
      kernels<PromptKernels>().round_values(copy.values, end, output_.dim(-1), chunk_, copy.value_units);
  }

  /// A task is a whole head if it has one part, and otherwise one of its blocks.
  void work(const Batch& batch, TaskQueue& queue, int64_t parts) const {
    const int64_t group = heads_per_group() / merged_;
    Scratch scratch;
    HeadCopy copy = room_for_head(scratch);
    Head next = {.matrix = -1};
    int64_t copied = -1;
    for (int64_t task = queue.next(); task >= 0; task = queue.next()) {
      const int64_t matrix = task / parts;
      const Head head = next.matrix == matrix ? next : head_of(batch, matrix);
      if (std::exchange(copied, matrix / group) != matrix / group) copy_head(head, copy);
      const bool fetches = parts == 1 && matrix + 1 < matrices_ && fetches_ahead_;
      if (fetches) next = head_of(batch, matrix + 1);
      for (int64_t turn = task % parts; turn < head.blocks; turn += parts) {
        // Causal blocks grow along a head, so threads that share it take them from its two ends in turn.
        const int64_t from_ends = turn % 2 == 0 ? head.blocks - 1 - turn / 2 : turn / 2;
        attend(head, copy, parts == 1 ? turn : from_ends, fetches ? next : head);
      }
    }
  }

  /// Each block prefetches its share of the `next` head, unless that is the same head.
  void attend(const Head& head, const HeadCopy& copy, int64_t index, const Head& next) const {
    const int64_t depth = query_.dim(-1), width = output_.dim(-1);
    const auto upcoming = [&](Pitched<const float> rows, int64_t count, int64_t length) {
      const int64_t begin = count * index / head.blocks, end = count * (index + 1) / head.blocks;
      return UpcomingRows{from_row(rows, begin), &next == &head ? 0 : end - begin, length};
    };
    const Block block = block_of(head, index);
    const Tensor* sinks = sources_.sinks;
    Scratch scratch;
    Pitched<const float> queries = from_row(head.q, block.first);
    Pitched<float> output = from_row(head.y, block.first);
    // The rows of merged heads are not evenly spaced, so they go through copies.
    const auto row_in = [&](const Tensor& tensor, auto rows, int64_t i) {
      return rows.at((block.first + i) / merged_) + (block.first + i) % merged_ * tensor.stride(-3);
    };
    if (merged_ > 1) {
      float* gathered = scratch.take<float>(block.windows.count * depth);
      for (int64_t i = 0; i < block.windows.count; ++i)
        std::copy_n(row_in(query_, head.q, i), depth, gathered + i * depth);
      queries = {gathered, depth};
      output = {scratch.take<float>(block.windows.count * width), width};
    }
    kernels<PromptKernels>().attend(
        {.queries = queries,
         .output = output,
         .windows = block.windows,
         .head = copy,
         .depth = depth,
         .width = width,
         .chunk = chunk_,
         .scale = static_cast<float>(options_.scale_for(depth)),
         .softcap = options_.softcap,
         .sink = sinks ? sinks->data<float>()[head.matrix % sinks->size()] : -INFINITY,
         .headroom = headroom_for(most_keys_),
         .zero_masked_rows = options_.zero_masked_rows,
         .zero_nan_rows = options_.zero_nan_rows,
         .bias = term_of(bias_, head, block, scratch),
         .mask = term_of(mask_, head, block, scratch),
         .survey = survey_of(head.matrix, index),
         .upcoming = {upcoming(next.q, next.queries.count, depth), upcoming(next.k, next.keys.count, depth),
                      upcoming(next.v, next.keys.count, width),
                      upcoming({next.y.data, next.y.pitch}, next.queries.count, width)}},
        scratch.take<float>(kMostBlockQueries * (depth + 2 * width + chunk_ + 64)));
    for (int64_t i = 0; i < block.windows.count && merged_ > 1; ++i)
      std::copy_n(output.at(i), width, row_in(output_, head.y, i));
  }

  const AttentionOptions& options_;
  const Tensor& query_;
  AttentionSources sources_;
  const Tensor& output_;
  Term bias_, mask_;
  const Tensor *key_counts_, *first_positions_, *query_marks_, *key_marks_;
  Shape leading_;
  /// How many heads are merged into each matrix of scores, and the number of those.
  int64_t merged_, matrices_;
  int64_t lanes_, most_keys_, most_blocks_, chunk_;
  double multiply_adds_;
  bool fetches_ahead_, may_round_, may_pair_;
  /// The surveys, [leading axes, blocks, KeySurvey], and the first matrix that uses each leading index.
  const Tensor* surveys_ = nullptr;
  std::vector<int64_t> surveyed_;
};

class Attention final : public Kernel {
 public:
  Attention(const Node& node, bool fast_precision)
      : options_(AttentionOptions::of(node.attributes)),
        fast_precision_(fast_precision),
        reference_(reference_kernel(node)) {}

  Work bind(BindContext& context) const override {
    const InferContext types = context.infer();
    const Shape shape = output_shape(types);
    if (element_count(shape) == 0 || context.input(kAttentionKey).size() == 0)
      return bind_reference(context, types, reference_);
    if (!context.has(kAttentionMask) && !is_packed(context, kAttentionQueryMarks) &&
        !is_packed(context, kAttentionKeyMarks)) {
      if (Work work = bind_few_queries(context, options_, shape)) return work;
    }
    return bind_prompt(context, options_, shape,
                       {row_input(context, kAttentionKey), row_input(context, kAttentionValue)},
                       fast_precision_);
  }

 private:
  AttentionOptions options_;
  bool fast_precision_;
  ReferenceKernel reference_;
};

}  // namespace

Work bind_prompt(BindContext& context, const AttentionOptions& options, const Shape& shape,
                 const AttentionSources& sources, bool fast_precision) {
  // The output takes the query's layout, which makes the usual Transpose and Reshape after attention free.
  const Tensor& query = context.input(kAttentionQuery);
  Shape order = query.rank() == std::ssize(shape) ? axis_order(query) : Shape{};
  if (!order.empty() && order.back() != query.rank() - 1) {
    erase_if(order, [&](int64_t axis) { return axis == query.rank() - 1; });
    order.push_back(query.rank() - 1);
  }
  Prompt prompt(context, options, context.output(0, DType::Float32, shape, order), sources, fast_precision);
  context.describe("Attention", 2 * prompt.multiply_adds());
  return prompt;
}

bool lower_attention(const Lowering& lowering, Node& node) {
  if (!node.is("Attention", "tercel") || !is_float32(node.input(0))) return false;
  attach_kernel(node, std::make_shared<Attention>(node, lowering.options.fast_precision));
  return true;
}

}  // namespace tercel::cpu
