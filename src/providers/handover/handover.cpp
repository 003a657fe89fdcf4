#include "providers/handover/handover.h"

#include <cmath>

#include "format/onnx_writer.h"
#include "runtime/program.h"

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
  plain["rank"] = format("{}", node.input(0) ? node.input(0)->type.rank() : -1);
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

/// Engines recognise GELU and its like with a wide tolerance, and would put the true constant in the place of
/// one that is merely near it.
bool is_near_miss(const Edge& edge) {
  constexpr float kRecognised[] = {0.044715F, 1 / 6.F, 0.70710678F, 0.79788456F, 1.41421356F};
  if (!edge.constant || edge.constant->size() != 1 || edge.type.dtype != DType::Float32) return false;
  return std::ranges::any_of(kRecognised, [value = to_scalar<float>(*edge.constant)](float exact) {
    const float miss = std::abs(value / exact - 1);
    return miss > 5e-5F && miss < 0.025F;
  });
}

bool is_widened_by_scalar(const Node& node) {
  if (node.input_count() != 2 || !node.input(1) || node.op->view) return false;
  const auto widens = [](const Edge* scalar, const Edge* other) {
    return scalar->constant && scalar->constant->size() == 1 && scalar->type.rank() > other->type.rank();
  };
  return widens(node.input(0), node.input(1)) || widens(node.input(1), node.input(0));
}

/// Tells from the shapes of a piece's inputs whether one of its tensors is empty.
class OpenSizes {
 public:
  explicit OpenSizes(const Graph& graph) {
    for (const Edge* input : graph.inputs()) inputs_.push_back(*input->type.shape);
    for (const Edge& edge : graph.edges()) {
      for (const Dim& size : *edge.type.shape) {
        if (!size.is_known() && std::ranges::count(sizes_, size) == 0) sizes_.push_back(size);
      }
    }
  }

  bool empty() const { return sizes_.empty(); }

  bool has_zero(std::span<const Tensor> inputs) const {
    const auto given = [&](const Dim& size) -> std::optional<int64_t> {
      for (size_t i = 0; i < inputs.size(); ++i) {
        const auto axis = std::ranges::find(inputs_[i], size);
        if (axis != inputs_[i].end()) return inputs[i].shape()[axis - inputs_[i].begin()];
      }
      return std::nullopt;
    };
    return std::ranges::count(inputs, 0, &Tensor::size) > 0 ||
           std::ranges::any_of(sizes_, [&](const Dim& size) {
             return std::ranges::all_of(size.symbols(),
                                        [&](const Dim& symbol) { return given(symbol).has_value(); }) &&
                    size.evaluate([&](const Dim& symbol) { return *given(symbol); }) <= 0;
           });
  }

 private:
  std::vector<Dims> inputs_;
  Dims sizes_;
};

class HandedPiece final : public CompiledPiece {
 public:
  HandedPiece(std::unique_ptr<Executable> executable, Graph graph, OpenSizes sizes)
      : executable_(std::move(executable)), outputs_(graph.declared_outputs), sizes_(std::move(sizes)) {
    if (sizes_.empty()) return;
    plain_.emplace(std::move(graph), ProgramOptions());
    caveat = "a run in which a tensor is empty takes the CPU's plain kernels";
  }

  bool leaves_to_cpu(std::span<const Tensor> inputs) const override {
    return plain_ && sizes_.has_zero(inputs);
  }

  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs) const override {
    if (leaves_to_cpu(inputs)) {
      std::vector<Value> results(outputs.size());
      plain_->run(std::vector<Value>(inputs.begin(), inputs.end()), results);
      for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = results[i].tensor();
      return;
    }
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
  OpenSizes sizes_;
  /// For empty tensors, which engines get wrong.
  std::optional<Program> plain_;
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
    if ((node.is("Mul") || node.is("Div")) && (is_near_miss(*node.input(0)) || is_near_miss(*node.input(1))))
      return "it might take the constant for that of a known activation";
    if (is_widened_by_scalar(node)) return "it might fuse away the axes that a one-element constant adds";
    if (node.is("Pad") && node.input(1) && !node.input(1)->constant) return "its pads are not constant";
    for (const auto* edges : {&node.inputs, &node.outputs}) {
      for (const Edge* edge : *edges) {
        if (std::string why = edge ? type_refusal(*edge) : ""; !why.empty()) return why;
      }
    }
    return {};
  }

  std::unique_ptr<CompiledPiece> compile(Graph piece) const override {
    OpenSizes sizes(piece);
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
    Model model = {.ir_version = kIrVersion, .opsets = {{"", opset_of(piece)}}, .graph = std::move(piece)};
    std::unique_ptr<Executable> executable = engine_->compile(encode_model(model));
    return std::make_unique<HandedPiece>(std::move(executable), std::move(model.graph), std::move(sizes));
  }

 private:
  std::shared_ptr<const Engine> engine_;
};

}  // namespace

std::unique_ptr<Accelerator> make_accelerator(std::shared_ptr<const Engine> engine) {
  return std::make_unique<Handover>(std::move(engine));
}

}  // namespace tercel::handover
