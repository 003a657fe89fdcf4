#include "tercel/inspect.h"

#include <unordered_map>

#include "api/compiled_model.h"
#include "api/value_type.h"
#include "format/onnx_reader.h"
#include "ops/table.h"
#include "passes/passes.h"
#include "tools/as_written.h"

namespace tercel {
namespace {

class CostCounter {
 public:
  explicit CostCounter(const Graph& graph) {
    std::unordered_map<const Edge*, size_t> readers_left;
    double live = 0;
    for (const Edge* input : graph.inputs()) live += bytes(input);
    for (const Node& node : graph.nodes()) {
      cost.is_complete &= node.subgraphs().empty();
      cost.flops += 2 * multiply_adds(node);
      for (const Edge* output : node.outputs) live += output && output->is_used() ? bytes(output) : 0;
      cost.activation_bytes = std::max(cost.activation_bytes, live);
      for (const Edge* input : node.inputs) {
        if (!input || input->constant || input->output_count > 0) continue;
        if (--readers_left.try_emplace(input, input->users.size()).first->second == 0) live -= bytes(input);
      }
    }
  }

  RunCost cost;

 private:
  /// The product of the sizes in [begin, end), where a negative axis counts from the end; 0 if it is not
  /// known.
  double sizes(const Edge* edge, int begin = 0, int end = kMaxRank) {
    const int rank = edge ? edge->type.rank() : -1;
    const auto position = [&](int axis) {
      return std::clamp(axis < 0 ? axis + rank : axis, 0, std::max(rank, 0));
    };
    bool known = rank >= 0;
    double count = 1;
    for (int axis = position(begin); axis < position(end); ++axis) {
      const Dim& dim = (*edge->type.shape)[axis];
      known &= dim.is_known();
      if (known) count *= static_cast<double>(dim.value());
    }
    cost.is_complete &= known;
    return known ? count : 0;
  }

  double bytes(const Edge* edge) { return sizes(edge) * static_cast<double>(size_of(edge->type.dtype)); }

  double multiply_adds(const Node& node) {
    const std::string& op = node.op_type;
    const Edge* x = node.input(0);
    const Edge* y = node.output();
    if (op == "ConvTranspose") return sizes(x) * sizes(node.input(1), 1);
    if (op == "QLinearConv") return sizes(y) * sizes(node.input(3), 1);
    if (op.ends_with("Conv") || op == "ConvInteger") return sizes(y) * sizes(node.input(1), 1);
    if (op.ends_with("Gemm")) return sizes(x) * sizes(y, -1);
    if (op.find("MatMul") != std::string::npos) return sizes(y) * sizes(x, -1);
    if (op == "LSTM" || op == "GRU" || op == "RNN")
      return sizes(x, 0, 2) * (sizes(node.input(1)) + sizes(node.input(2)));
    if (node.is("Attention", kTercelDomain)) {
      return sizes(y, 0, -1) * sizes(node.input(1), -2, -1) * (sizes(x, -1) + sizes(y, -1));
    }
    return 0;
  }
};

RunCost cost_of(Model model, const std::vector<std::optional<Shape>>& shapes) {
  freeze_defaults(model.graph);
  for (size_t i = 0; i < shapes.size(); ++i) {
    if (shapes[i]) model.graph.inputs()[i]->type.shape = to_dims(*shapes[i]);
  }
  Graph graph = import_graph(std::move(model));
  RunCost cost = CostCounter(graph).cost;
  if (!cost.is_complete) {  // Folding, which takes longer, may settle more shapes and branches.
    optimize(graph);
    cost = CostCounter(graph).cost;
  }
  cost.input_shapes = shapes;
  return cost;
}

void count_contents(const Graph& graph, ModelSummary& summary) {
  const auto count = [&](const Tensor& tensor) {
    WeightCount& weights = summary.weights[tensor.dtype()];
    weights.elements += tensor.size();
    if (tensor.dtype() != DType::String) {
      weights.bytes += ceil_div(tensor.size() * bits_of(tensor.dtype()), 8);
    } else {
      for (const std::string& text : tensor.span<std::string>()) weights.bytes += std::ssize(text);
    }
  };
  for (const Edge& edge : graph.edges()) {
    if (edge.constant) count(*edge.constant);
  }
  for (const Node& node : graph.nodes()) {
    ++summary.operators[operator_name(node)];
    for (const Attribute& attribute : node.attributes.items()) {
      if (const auto* tensor = std::get_if<Tensor>(&attribute.data)) count(*tensor);
    }
  }
}

}  // namespace

ModelSummary summarize(Model& model) {
  ModelSummary summary = {metadata_of(model)};
  for (const Edge* input : model.graph.inputs()) {
    if (input->constant && model.ir_version < kFirstIrWithDefaults) continue;
    (input->constant ? summary.overridable_inputs : summary.inputs)
        .push_back({input->name, to_value_type(input->type)});
  }
  for (const auto& [name, type] : model.graph.declared_outputs)
    summary.outputs.push_back({name, to_value_type(type)});
  visit_graphs(model, [&](Graph& graph) { count_contents(graph, summary); });
  for (const auto& [dtype, count] : summary.weights) {
    summary.all_weights.elements += count.elements;
    summary.all_weights.bytes += count.bytes;
  }
  return summary;
}

ModelSummary inspect(const std::string& path, const InputSizes& sizes) {
  Model model = read_model(path);
  ModelSummary summary = summarize(model);
  const std::vector<std::optional<Shape>> shapes = choose_shapes(summary.inputs, sizes);
  try {
    summary.cost = cost_of(std::move(model), shapes);
  } catch (const Error& error) {
    summary.problem = error.what();
  }
  return summary;
}

}  // namespace tercel
