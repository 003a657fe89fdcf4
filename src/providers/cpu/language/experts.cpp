// A mixture of experts. Tokens are sorted by expert, so that only the chosen experts are read, once each.
#include "ops/language/experts.h"

#include <cmath>
#include <cstring>
#include <numeric>

#include "ops/attention/heads.h"
#include "ops/infer.h"
#include "ops/quantized/block_weights.h"
#include "ops/table.h"
#include "providers/cpu/gemm/block_matrix.h"
#include "providers/cpu/gemm/gemm.h"
#include "providers/cpu/language/experts.simd.h"
#include "providers/cpu/language/rules.h"

namespace tercel::cpu {
namespace {

/// One layer of one expert. All experts of a layer share a format.
using Weights = std::variant<PackedMatrix, BlockMatrix>;

const PackedMatrix& for_rows(const Weights& weights, int64_t rows) {
  const auto* blocks = std::get_if<BlockMatrix>(&weights);
  return blocks ? blocks->for_rows(rows) : std::get<PackedMatrix>(weights);
}

/// A view of float weights, whose columns are numbered through all the experts.
MatrixView view_of(const ExpertLayer& layer, int64_t first, int64_t columns) {
  return {.data = static_cast<const std::byte*>(layer.weights.raw()) + first * layer.depth * sizeof(float),
          .depth = layer.depth,
          .columns = columns,
          .depth_stride = 1,
          .column_stride = layer.depth,
          .bias = layer.bias ? layer.bias->data<float>() + first : nullptr};
}

Weights pack_blocks(const ExpertLayer& layer, int64_t first, const BlockLayout& layout, RowForm form,
                    WeightMemory& memory) {
  const auto read = [&](int64_t column, const BlockColumn& to) {
    const uint8_t* from = layer.codes(first + column);
    if (layer.bits == layout.bits) std::memcpy(to.codes, from, layer.depth * layer.bits / 8);
    for (int64_t i = 0; layer.bits == 2 && i < layer.depth / 2; ++i)
      to.codes[i] = packed_code(from, 2 * i, 2) | packed_code(from, 2 * i + 1, 2) << 4;
    for (int64_t group = 0; group < layout.groups; ++group) {
      const int64_t block = group * layout.group_size / layer.block_size;
      to.scales[group] = layer.scale(first + column, block);
      if (layout.zero_vectors > 0) to.zero_points[group] = layer.zero_point(first + column, block);
    }
  };
  std::vector<float> bias;
  if (layer.bias)
    bias.assign(layer.bias->data<float>() + first, layer.bias->data<float>() + first + layer.columns);
  return BlockMatrix(layout, layer.depth, layer.columns, bias, form, memory, read);
}

std::vector<Weights> pack_experts(const Node& node, const ExpertLayer& layer, WeightMemory& memory) {
  BlockLayout layout = {};
  if (layer.bits != 0) {
    const int64_t group = std::min<int64_t>(
        layer.blocks() == 1 ? kLargestGroup : layer.block_size & -layer.block_size, kLargestGroup);
    // 2-bit codes are stored in 4 bits, so they need explicit zero points.
    layout = {std::max(layer.bits, 4), group, ceil_div(layer.depth, group),
              BlockMatrix::vectors_for(layer.scales), layer.zero_points || layer.bits == 2 ? 1 : 0};
  }
  const WeightFormat* float_format =
      layer.bits == 0
          ? smallest_format(view_of(layer, 0, layer.weights.dim(0) * layer.columns), plain_format())
          : nullptr;
  std::vector<Weights> experts;
  const RowForm form = row_form_of(node.attributes);
  for (int64_t expert = 0; expert < layer.weights.dim(0); ++expert) {
    const int64_t first = expert * layer.columns;
    experts.push_back(layer.bits == 0
                          ? pack_weights(view_of(layer, first, layer.columns), float_format, memory)
                          : pack_blocks(layer, first, layout, form, memory));
    // A layer of experts is so large that holding it twice would set the peak of the process's memory.
    const Tensor packed = narrow(layer.weights, 0, expert, 1);
    if (packed.owner()) packed.owner()->release_pages(packed.raw(), packed.bytes());
  }
  return experts;
}

class Experts final : public Kernel {
 public:
  Experts(const Node& node, const Mixture& mixture, const ExpertLayer& first, const ExpertLayer& second,
          WeightMemory& memory)
      : mixture_(mixture),
        hidden_(first.depth),
        inner_(second.depth),
        first_columns_(first.columns),
        first_(pack_experts(node, first, memory)),
        second_(pack_experts(node, second, memory)),
        expert_bytes_(
            (first.weights.bytes() + first.scales.bytes() + second.weights.bytes() + second.scales.bytes()) /
            first_.size()) {}

  Work bind(BindContext& context) const override {
    const Tensor& y = context.output(0, DType::Float32, output_shape(context.infer()));
    if (y.size() == 0) return {};
    const Tensor &x = context.dense_input(kMixtureTokens), &logits = context.dense_input(kMixtureLogits);
    const Tensor* shares = context.has(kMixtureShares) ? &context.dense_input(kMixtureShares) : nullptr;
    const int64_t tokens = logits.dim(0), routes = tokens * mixture_.chosen;
    // Experts run in waves, whose results take twice the output's memory, or a few MB for a short prompt.
    constexpr int64_t kLeastWaveRows = 512;
    const Tensor& results =
        context.scratch(DType::Float32, {std::min(routes, std::max(2 * tokens, kLeastWaveRows)), hidden_});
    context.describe("Mixture of experts",
                     2.0 * static_cast<double>(routes * hidden_ * (first_columns_ + inner_)),
                     static_cast<double>(std::min(routes, logits.dim(1)) * expert_bytes_));
    return [=, this, &x, &logits, &y, &results] {
      Scratch scratch;
      run(sort_routes(logits, shares, scratch), x, results, y);
    };
  }

 private:
  /// One token that is routed to one expert, and the weight of the result.
  struct Visit {
    int64_t token;
    float share;
  };
  /// The visits to one expert.
  using Batch = std::span<const Visit>;
  struct Schedule {
    /// The chosen experts in ascending order, and their visits, which are contiguous in memory.
    std::vector<int64_t> experts;
    std::vector<Batch> batches;
    /// The mean over all experts. It chooses the weights' format, since an expert's own count would make a
    /// token's rounding depend on where the other tokens go.
    int64_t mean_visits = 0;
  };

  Schedule sort_routes(const Tensor& logits, const Tensor* shares, Scratch& scratch) const {
    const int64_t experts = logits.dim(1), chosen = mixture_.chosen;
    const std::span routes(scratch.take<Route>(logits.dim(0) * chosen), logits.dim(0) * chosen);
    split_each(logits.dim(0), Machine::pass_over(16 * experts), [&](int64_t token) {
      mixture_.route(std::span(logits.data<float>() + token * experts, experts),
                     shares ? shares->data<float>() + token * experts : nullptr, &routes[token * chosen]);
    });
    std::vector<int64_t> starts(experts + 1);
    for (const Route& route : routes) ++starts[route.expert + 1];
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    auto* visits = scratch.take<Visit>(std::ssize(routes));
    Schedule schedule = {.mean_visits = std::ssize(routes) / experts};
    for (int64_t expert = 0; expert < experts; ++expert) {
      if (starts[expert] == starts[expert + 1]) continue;
      schedule.experts.push_back(expert);
      schedule.batches.emplace_back(visits + starts[expert], visits + starts[expert + 1]);
    }
    for (int64_t i = 0; i < std::ssize(routes); ++i)
      visits[starts[routes[i].expert]++] = {i / chosen, routes[i].share};
    return schedule;
  }

  void run(const Schedule& schedule, const Tensor& x, const Tensor& results, const Tensor& y) const {
    const std::vector<Batch>& batches = schedule.batches;
    for (int64_t first = 0, end = 0; first < std::ssize(batches); first = end) {
      int64_t rows = 0;
      for (; end < std::ssize(batches) && rows + std::ssize(batches[end]) <= results.dim(0); ++end)
        rows += std::ssize(batches[end]);
      const Batch wave(batches[first].data(), rows);
      const std::span experts(&schedule.experts[first], end - first);
      const auto run_one = [&](int64_t i) {
        const Batch& batch = batches[first + i];
        run_experts(experts.subspan(i, 1), batch, schedule.mean_visits, x,
                    results.data<float>() + (batch.data() - wave.data()) * hidden_);
      };
      // Threads take whole experts if that leaves few of them idle, and for less time than they would wait
      // in each expert's three loops. Otherwise they divide the columns. If each expert has one row, they do
      // that for all experts at once.
      const int64_t count = end - first, threads = thread_count();
      const Cycles each = machine().multiply_adds(
          static_cast<double>(ceil_div(rows, count) * hidden_ * (first_columns_ + inner_)));
      const bool are_short = each / 2 < static_cast<double>(3 * count) * synchronizing_cycles(threads);
      if ((count >= 8 * threads && are_short) || (count == rows && count % threads == 0)) {
        parallel_tasks(count, run_one);
      } else if (count == rows) {
        run_experts(experts, wave, schedule.mean_visits, x, results.data<float>());
      } else {
        for (int64_t i = 0; i < count; ++i) run_one(i);
      }
      add_results(wave, results, y, first == 0);
    }
  }

  /// Runs experts that each have the same number of consecutive visits in `batch`.
  void run_experts(std::span<const int64_t> experts, Batch batch, int64_t mean_visits, const Tensor& x,
                   float* results) const {
    using Kind = Activation::Kind;
    static constexpr Activation kActivations[] = {
        {Kind::Clamp, 0, INFINITY}, {Kind::GeluTanh}, {Kind::Silu}, {}, {}, {}};
    const int64_t count = std::ssize(batch);
    Scratch scratch;
    const int64_t each = count / std::ssize(experts), pitch = odd_lines(first_columns_);
    const auto multiply = [&](const std::vector<Weights>& layer, const auto& row_at,
                              const EpilogueArgs& args) {
      const PackedMatrix& usual = for_rows(layer[experts[0]], mean_visits);
      const auto blocks_of = [&](int64_t i) -> const BlockMatrix& {
        return std::get<BlockMatrix>(layer[experts[i / each]]);
      };
      if (multiply_unusual_rows(count, row_at, usual, blocks_of, args)) return;
      Gemm(std::ssize(experts), each, usual)
          .run([&](int64_t i,
                   Scratch&) { return Gemm::Item{&for_rows(layer[experts[i]], mean_visits), i * each}; },
               [&](int64_t i, int64_t begin, int64_t end, const std::byte** pointers, Scratch&) {
                 for (int64_t row = begin; row < end; ++row)
                   *pointers++ = reinterpret_cast<const std::byte*>(row_at(i * each + row));
                 return contiguous(usual.depth);
               },
               args);
    };
    const Pitched<float> inner = {scratch.take<float>(count * pitch), pitch};
    multiply(first_, [&](int64_t i) { return x.data<float>() + batch[i].token * hidden_; },
             {.output = inner, .activation = kActivations[static_cast<int>(mixture_.activation)]});
    if (mixture_.is_gated()) {
      split_each(count, Machine::pass_over(2 * first_columns_), [&](int64_t i) {
        if (mixture_.activation == Mixture::Activation::GeGlu)
          return kernels<ExpertKernels>().geglu(inner.at(i), inner_);
        kernels<ExpertKernels>().swiglu(inner.at(i), inner_, mixture_.alpha, mixture_.beta, mixture_.limit);
      });
    }
    multiply(second_, [&](int64_t i) { return inner.at(i); }, {.output = {results, hidden_}});
  }

  /// Each token's results are added in the order of the experts, whichever threads made them.
  void add_results(Batch wave, const Tensor& results, const Tensor& y, bool is_first) const {
    const int64_t tokens = y.size() / hidden_;
    split(tokens, Machine::pass_over(hidden_ * ceil_div(std::ssize(wave), tokens)),
          [&](int64_t begin, int64_t end) {
            if (is_first) std::fill(y.data<float>() + begin * hidden_, y.data<float>() + end * hidden_, 0.0F);
            for (int64_t i = 0; i < std::ssize(wave); ++i) {
              if (wave[i].token < begin || wave[i].token >= end) continue;
              kernels<ExpertKernels>().add_share(results.data<float>() + i * hidden_, wave[i].share, hidden_,
                                                 y.data<float>() + wave[i].token * hidden_);
            }
          });
  }

  Mixture mixture_;
  int64_t hidden_, inner_, first_columns_;
  std::vector<Weights> first_, second_;
  size_t expert_bytes_;
};

}  // namespace

bool lower_experts(const Lowering& lowering, Node& node) {
  if ((!node.is("MoE", kMicrosoftDomain) && !node.is("QMoE", kMicrosoftDomain)) || !is_float32(node.input(0)))
    return false;
  const Mixture mixture(node);
  for (const Mixture::Slots& slots : mixture.slots) {
    for (const int slot : {slots.weights, slots.scales, slots.bias, slots.zero_points}) {
      if (slot < 0 || !node.input(slot)) continue;
      const bool has_codes = mixture.is_quantized && (slot == slots.weights || slot == slots.zero_points);
      if (!constant_of(node.input(slot)) ||
          node.input(slot)->type.dtype != (has_codes ? DType::UInt8 : DType::Float32))
        return false;
    }
  }
  const Dim hidden = known_size(node.input(0), -1);
  if (!hidden.is_known() || mixture.block_size % 16 != 0) return false;
  infer_types(node);  // In a subgraph, a fault in the weights has been put off until now.
  const auto input = [&](int slot) { return constant_of(node.input(slot)); };
  attach_kernel(node, std::make_shared<Experts>(node, mixture, mixture.layer(0, hidden.value(), input),
                                                mixture.layer(1, hidden.value(), input), lowering.memory));
  for (const Mixture::Slots& slots : mixture.slots) {
    absorb_input(lowering.graph, node, slots.weights);
    if (mixture.is_quantized) absorb_input(lowering.graph, node, slots.scales);
  }
  return true;
}

}  // namespace tercel::cpu
