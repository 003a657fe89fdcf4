#include "providers/handover/handover.h"

#include "format/onnx_writer.h"

namespace tercel::handover {
namespace {

/// For a piece whose nodes all fit any recent opset.
constexpr int kDefaultOpset = 18;
constexpr int64_t kIrVersion = 10;

/// The opset from which on a node reads and means the same, for the operators that expansions and rewrites
/// make; else kNewestOpset. Such nodes have the newest form, whatever the model's opset.
int unchanged_since(const Node& node) {
  static const std::map<std::string_view, int> since = {
      {"Add", 7},       {"Cast", 6},       {"Clip", 11},  {"Concat", 4}, {"Div", 7},      {"Expand", 8},
      {"Gather", 1},    {"Identity", 1},   {"MatMul", 1}, {"Max", 8},    {"Min", 8},      {"Mul", 7},
      {"Neg", 6},       {"PRelu", 7},      {"Shape", 15}, {"Slice", 10}, {"Squeeze", 13}, {"Sub", 7},
      {"Transpose", 1}, {"Unsqueeze", 13}, {"Where", 9}};
  const auto found = since.find(node.op_type);
  int opset = found == since.end() ? kNewestOpset : found->second;
  if (node.is("Reshape")) opset = node.attributes.has("allowzero") ? 14 : 5;
  return node.opset >= opset ? opset : kNewestOpset;
}

/// That of the first node whose form depends on it.
int opset_of(const Graph& graph) {
  for (const Node& node : graph.nodes()) {
    if (node.domain.empty() && node.opset != kNewestOpset && unchanged_since(node) == kNewestOpset)
      return node.opset;
  }
  return kDefaultOpset;
}

PlainAttributes plain_attributes(const Node& node) {
  PlainAttributes plain;
  for (const Attribute& attribute : node.attributes.items()) {
    if (const auto* text = std::get_if<std::string>(&attribute.data)) plain[attribute.name] = *text;
    if (const auto* number = std::get_if<int64_t>(&attribute.data))
      plain[attribute.name] = format("{}", *number);
  }
  return plain;
}

/// Engines tend to narrow integers and to take indices on trust, so they get none but shape arithmetic.
std::string type_refusal(const Edge& edge) {
  const DType dtype = edge.type.dtype;
  const bool is_size = (dtype == DType::Int64 || dtype == DType::Int32) && follows_from_shapes(edge);
  if (!is_size && dtype != DType::Float32 && dtype != DType::Float16 && dtype != DType::Bool)
    return format("it works on {}", dtype);
  if (!edge.type.shape) return "a rank is not known at load";
  if (!edge.constant && std::ranges::count(*edge.type.shape, Dim(0)) > 0)
    return "it works on an empty tensor";
  return {};
}

class HandedPiece final : public CompiledPiece {
 public:
  HandedPiece(std::unique_ptr<Executable> executable, std::vector<Graph::Declaration> outputs)
      : executable_(std::move(executable)), outputs_(std::move(outputs)) {}

  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs) const override {
    std::vector<Tensor> results = executable_->run(inputs);
    TERCEL_CHECK(results.size() == outputs.size(), ErrorCode::Failed, "the engine gave {} outputs, not {}",
                 results.size(), outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i) {
      // The nodes that follow were optimized for these types.
      const Type& type = outputs_[i].type;
      const Dims shape = to_dims(results[i].shape());
      TERCEL_CHECK(results[i].dtype() == type.dtype &&
                       std::ranges::equal(shape, *type.shape, [](auto& a, auto& b) { return !differ(a, b); }),
                   ErrorCode::Failed, "the engine gave {} where {} is due", results[i], type);
      outputs[i] = std::move(results[i]);
    }
  }

 private:
  std::unique_ptr<Executable> executable_;
  std::vector<Graph::Declaration> outputs_;
};

class Handover final : public Accelerator {
 public:
  explicit Handover(std::shared_ptr<const Engine> engine) : engine_(std::move(engine)) {
    device = engine_->device();
    wants_optimized_graph = false;
  }

  std::string refusal(const Graph& graph, const Node& node) const override {
    if (!node.domain.empty() || !engine_->supports(node.op_type, plain_attributes(node)))
      return "it lacks the operator, or this form of it";
    if (const int opset = opset_of(graph); node.opset != opset && unchanged_since(node) > opset)
      return format("it has no form in opset {}", opset);
    for (const auto* edges : {&node.inputs, &node.outputs}) {
      for (const Edge* edge : *edges) {
        if (std::string why = edge ? type_refusal(*edge) : ""; !why.empty()) return why;
      }
    }
    return {};
  }

  std::unique_ptr<CompiledPiece> compile(Graph piece) const override {
    int number = 0;
    for (Edge& edge : piece.edges()) {
      edge.name = format("v{}", number++);
      // Equal names would claim more than is known.
      for (Dim& size : *edge.type.shape) size = size.is_known() ? size : Dim::unknown();
    }
    for (Node& node : piece.nodes()) {
      node.name = format("{}#{}", node.name, number++);
      node.attributes.erase(kShapeArithmetic);
    }
    for (const Edge* output : piece.outputs()) piece.declared_outputs.push_back({output->name, output->type});
    piece.name = "piece";
    const Model model = {
        .ir_version = kIrVersion, .opsets = {{"", opset_of(piece)}}, .graph = std::move(piece)};
    return std::make_unique<HandedPiece>(engine_->compile(encode_model(model)), model.graph.declared_outputs);
  }

 private:
  std::shared_ptr<const Engine> engine_;
};

}  // namespace

std::unique_ptr<Accelerator> make_accelerator(std::shared_ptr<const Engine> engine) {
  return std::make_unique<Handover>(std::move(engine));
}

}  // namespace tercel::handover
