// The data behind the page in page/.
#include "tercel/view.h"

#include <unordered_map>

#include "api/compiled_model.h"
#include "core/convert.h"
#include "tools/as_written.h"
#include "tools/json.h"

namespace tercel {
namespace {

constexpr std::string_view kPage =
#include "tools/page.inc"
    ;
constexpr std::string_view kPlaceOfData = "MODEL_AS_JSON";
constexpr size_t kMostShown = 16;

std::string first_few(const auto& items, size_t count) {
  return join(std::span(items).first(std::min(std::size(items), kMostShown))) +
         (count > kMostShown ? ", ..." : "");
}

std::string first_elements(const Tensor& tensor) {
  const Tensor start = tensor.view({std::min<int64_t>(tensor.size(), kMostShown)}, {1});
  if (tensor.dtype() == DType::String) return first_few(start.span<std::string>(), tensor.size());
  if (is_float(tensor.dtype())) return first_few(to_vector<float>(start), tensor.size());
  return is_integer(tensor.dtype()) || tensor.dtype() == DType::Bool
             ? first_few(to_vector<int64_t>(start), tensor.size())
             : "";
}

std::string text_of(const Attribute& attribute) {
  const auto show = []<class T>(const T& value) -> std::string {
    if constexpr (std::is_same_v<T, Tensor>) {
      return format("{} {}", value, first_elements(value));
    } else if constexpr (std::is_same_v<T, AttributeReference>) {
      return "@" + value.name;
    } else if constexpr (std::is_arithmetic_v<T> || std::is_same_v<T, std::string> ||
                         std::is_same_v<T, Type>) {
      return format("{}", value);
    } else if constexpr (requires { value.size(); }) {
      return format("[{}]", first_few(value, value.size()));
    } else {
      return {};
    }
  };
  return std::visit(show, attribute.data);
}

/// A size that is a whole formula would fill the page.
std::string text_of(Type type) {
  for (int axis = 0; axis < type.rank(); ++axis) {
    Dim& size = (*type.shape)[axis];
    if (to_string(size).size() > 24) size = Dim::unknown();
  }
  return type.kind == Type::Kind::Unknown ? "" : to_string(type);
}

/// Appends a graph and then its subgraphs, and returns its position. Nodes name values by their positions,
/// with -1 for one that is left out.
size_t add_graph(Json& graphs, const Graph& graph, const std::string& title) {
  const size_t position = graphs.size();
  graphs.push_back({});
  Json values = Json::array(), nodes = Json::array();
  std::unordered_map<const Edge*, int> numbers = {{nullptr, -1}};
  const auto numbered = [&](const std::vector<Edge*>& edges) {
    std::vector<int> list;
    for (const Edge* edge : edges) {
      const auto [entry, is_new] = numbers.emplace(edge, values.size());
      list.push_back(entry->second);
      if (!is_new) continue;
      values.push_back({{"name", edge->name}, {"type", text_of(edge->type)}});
      if (edge->constant) values.back()["constant"] = first_elements(*edge->constant);
    }
    return list;
  };
  for (const Node& node : graph.nodes()) {
    Json attributes = Json::array();
    for (const Attribute& item : node.attributes.items()) {
      const auto* subgraph = std::get_if<std::shared_ptr<Graph>>(&item.data);
      attributes.push_back(
          {{"name", item.name},
           {"value", subgraph ? Json(add_graph(graphs, **subgraph, node.name + ": " + item.name))
                              : Json(text_of(item))}});
    }
    nodes.push_back({{"op", operator_name(node)},
                     {"name", node.name},
                     {"inputs", numbered(node.inputs)},
                     {"outputs", numbered(node.outputs)},
                     {"attributes", attributes}});
  }
  const Json inputs = numbered(graph.inputs()), outputs = numbered(graph.outputs());
  graphs[position] = {{"title", title},
                      {"inputs", inputs},
                      {"outputs", outputs},
                      {"nodes", std::move(nodes)},
                      {"values", std::move(values)}};
  return position;
}

}  // namespace

std::string view_model(const std::string& path, const std::optional<Inputs>& profile,
                       const SessionOptions& options) {
  Model model = read_model(path);
  size_t unnamed = 0;
  visit_graphs(model, [&](Graph& graph) {  // A step of the profile knows its nodes by name.
    for (Node& node : graph.nodes()) {
      if (node.name.empty()) node.name = format("{} #{}", node.op_type, ++unnamed);
    }
  });
  Json data = {
      {"title", path.substr(path.rfind('/') + 1)}, {"graphs", Json::array()}, {"steps", Json::array()}};
  if (profile) {
    const Session session(clone(model), options);
    const std::vector<Value> inputs = gather_inputs(session, *profile);
    for (const StepProfile& step : time_runs(session, inputs, {.seconds = 0.3}, /*with_steps=*/true).steps)
      data["steps"].push_back({{"kernel", step.kernel},
                               {"nodes", step.origins},
                               {"microseconds", static_cast<double>(step.nanoseconds) / 1e3}});
    for (size_t i = 0; i < session.inputs().size(); ++i) {
      for (Edge* input : model.graph.inputs()) {
        if (input->name == session.inputs()[i].name && inputs[i].is_tensor())
          input->type = Type::of(inputs[i]);
      }
    }
  }
  annotate(model.graph,
           [](const Node*, const std::string&) {});  // A model with faults is still worth a look.
  add_graph(data["graphs"], model.graph, "main graph");
  for (const Function& function : model.functions)
    add_graph(data["graphs"], function.body, "function " + function.name);

  std::string page(kPage.substr(0, kPage.find(kPlaceOfData)));
  // No name can then close the script element that holds the data.
  for (const char letter : dump(data, -1))
    page += letter == '<' ? std::string_view("\\u003c") : std::string_view(&letter, 1);
  return page.append(kPage.substr(kPage.find(kPlaceOfData) + kPlaceOfData.size()));
}

}  // namespace tercel
