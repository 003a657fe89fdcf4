#include "providers/cpu/cpu_provider.h"

#include <ranges>

#include "core/wide_loops.h"
#include "passes/editing.h"
#include "providers/cpu/attention/rules.h"
#include "providers/cpu/fuse/fusions.h"
#include "providers/cpu/gemm/unpacked_gemm.h"
#include "providers/cpu/language/rules.h"
#include "providers/cpu/machine/isa.h"
#include "providers/cpu/rules.h"

namespace tercel {
namespace cpu {
namespace {

// clang-format off
/// These go through the graph forwards, and may fuse the nodes that follow.
constexpr Fusion kFusions[] = {
    spell_out_gemm,
    repeat_filters,
    repeat_channels,
    split_group_norm,
    split_deform_conv,
    resize_as_floats,
    fuse_siblings,
    fuse_block_layer,
    fuse_float_layer,
    fuse_int8_mean,
    fuse_concat,
    keep_caches_float16,
    grow_search_caches,
    choose_constants,
};

/// For the nodes that are left. One that none of these takes runs on its reference kernel.
constexpr LoweringRule kKernels[] = {
    lower_recurrent,
    lower_decoding,
    lower_attention,
    lower_cache_attention,
    lower_experts,
    lower_linear_attention,
    lower_causal_conv,
    lower_pool,
    lower_resize,
    lower_sampling,
    lower_softmax,
    lower_layer_norm,
    lower_predictor,
    lower_int8_coder,
    lower_along_axes,
    lower_direct_product,
    lower_in_own_layout,
};
// clang-format on

/// Runs `step`, and says where in the model it failed.
bool at_node(const Node& node, FunctionRef<bool()> step) {
  try {
    return node.op && !node.is_custom && step();
  } catch (const Error& error) {
    rethrow_at(node, error);
  }
}

bool is_quantized(const Node& node) {
  return node.op_type.ends_with("uantizeLinear") || node.op_type.ends_with("Integer") ||
         node.op_type.starts_with("QLinear");
}

/// The size of the constants that are likely to be packed. An embedding table is not.
size_t weight_bytes(const Graph& graph) {
  const auto looks_up = [](const Node* user) { return user->op_type.starts_with("Gather"); };
  size_t bytes = 0;
  for (const Edge& edge : graph.edges()) {
    if (edge.constant && !std::ranges::all_of(edge.users, looks_up)) bytes += edge.constant->bytes();
  }
  return bytes;
}

class Lowerer {
 public:
  Lowerer(Graph& graph, const CpuOptions& options)
      : memory_(weight_bytes(graph)), lowering_{graph, options, memory_} {}

  void run() {
    Graph& graph = lowering_.graph;
    graph.prune();
    const bool has_int8 = std::ranges::any_of(graph.nodes(), is_quantized);
    if (has_int8) {
      fuse("keeping int8", std::array<Fusion, 1>{keep_int8});
      fuse("dequantizing vectors", std::array<Fusion, 1>{dequantize_vector});
      fuse("fusing int8 layers", std::array{fuse_int8_layer, fuse_int8_matmul});
    }
    fuse("fusing layers", kFusions);
    sweep(graph, [&](Node& node) { return kernel_of(node) && apply(fuse_chain, node); });
    if (has_int8) fuse("fusing tables", std::array<Fusion, 1>{fuse_int8_tables});
    // A group of elementwise nodes is found from its last one.
    for (Node& node : std::views::reverse(graph.nodes())) apply(fuse_elementwise, node);
    tidy("fusing chains and elementwise nodes");
    for (Node& node : graph.nodes()) {
      const auto takes = [&](LoweringRule rule) { return rule(lowering_, node); };
      if (!kernel_of(node)) at_node(node, [&] { return std::ranges::any_of(kKernels, takes); });
    }
  }

 private:
  bool apply(Fusion fusion, Node& node) const {
    Fuser fuser(lowering_, node);
    return node.output() && at_node(node, [&] { return fusion(fuser, node); });
  }

  /// Gives each node without a kernel to the fusions in turn, until one takes it.
  void fuse(std::string_view stage, std::span<const Fusion> fusions) const {
    sweep(lowering_.graph, [&](Node& node) {
      return !kernel_of(node) &&
             std::ranges::any_of(fusions, [&](Fusion fusion) { return apply(fusion, node); });
    });
    tidy(stage);
  }

  void tidy(std::string_view stage) const {
    lowering_.graph.prune();
    verify_after(stage, lowering_.graph, Weights::MayBePacked);
  }

  WeightMemory memory_;
  Lowering lowering_;
};

class CpuProvider final : public Provider {
 public:
  explicit CpuProvider(const CpuOptions& options) : options_(options) { wide_loops = &kernels<WideLoops>(); }

  void lower(Graph& graph) const override { Lowerer(graph, options_).run(); }

 private:
  CpuOptions options_;
};

}  // namespace
}  // namespace cpu

std::shared_ptr<const Provider> make_cpu_provider(const CpuOptions& options) {
  return std::make_shared<cpu::CpuProvider>(options);
}

}  // namespace tercel
