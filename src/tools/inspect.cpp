#include "tercel/inspect.h"

#include <unordered_map>

#include "api/compiled_model.h"
#include "api/value_type.h"
#include "format/onnx_reader.h"
#include "ops/work_estimate.h"
#include "passes/passes.h"
#include "tools/as_written.h"

namespace tercel {
namespace {

RunCost count_cost(const Graph& graph) {
  RunCost cost;
  WorkEstimate work(0);
  std::unordered_map<const Edge*, size_t> readers_left;
  double live = 0;
  for (const Edge* input : graph.inputs()) live += work.bytes(input);
  for (const Node& node : graph.nodes()) {
    cost.is_complete &= node.subgraphs().empty();
    cost.flops += 2 * work.multiply_adds(node);
    for (const Edge* output : node.outputs) live += output && output->is_used() ? work.bytes(output) : 0;
    cost.activation_bytes = std::max(cost.activation_bytes, live);
    for (const Edge* input : node.inputs) {
      if (!input || input->constant || input->output_count > 0) continue;
      if (--readers_left.try_emplace(input, input->users.size()).first->second == 0)
        live -= work.bytes(input);
    }
  }
  cost.is_complete &= work.is_exact();
  return cost;
}

RunCost cost_of(Model model, const std::vector<std::optional<Shape>>& shapes) {
  freeze_defaults(model.graph);
  for (size_t i = 0; i < shapes.size(); ++i) {
    if (shapes[i]) model.graph.inputs()[i]->type.shape = to_dims(*shapes[i]);
  }
  Graph graph = import_graph(std::move(model));
  RunCost cost = count_cost(graph);
  if (!cost.is_complete) {  // Folding, which takes longer, may settle more shapes and branches.
    optimize(graph);
    cost = count_cost(graph);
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
