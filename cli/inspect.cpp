#include <nlohmann/json.hpp>

#include "options.h"
#include "report.h"
#include "tercel/model_file.h"

namespace tercel::cli {
namespace {

std::string domain_name(const std::string& domain) { return domain.empty() ? "ai.onnx" : domain; }

WeightCount total_weights(const ModelSummary& summary) {
  WeightCount total;
  for (const auto& [dtype, count] : summary.weights) {
    total.elements += count.elements;
    total.bytes += count.bytes;
  }
  return total;
}

Json to_json(const ValueInfo& info) {
  Json shape;
  if (info.type.shape) {
    shape = Json::array();
    for (const auto& [size, name] : *info.type.shape)
      shape.push_back(size >= 0 ? Json(size) : name.empty() ? Json() : Json(name));
  }
  return {{"name", info.name}, {"type", onnx_name_of(info.type)}, {"shape", shape}};
}

Json to_json(const ModelSummary& summary) {
  const ModelMetadata& meta = summary.metadata;
  Json report = {{"ir_version", meta.ir_version},
                 {"opsets", Json::object()},
                 {"producer_name", meta.producer_name},
                 {"producer_version", meta.producer_version},
                 {"domain", meta.domain},
                 {"version", meta.version},
                 {"description", meta.description},
                 {"graph_name", meta.graph_name},
                 {"graph_description", meta.graph_description},
                 {"metadata", meta.custom}};
  for (const auto& [domain, version] : meta.opsets) report["opsets"][domain_name(domain)] = version;
  const auto add = [&](const char* key, const std::vector<ValueInfo>& infos) {
    report[key] = Json::array();
    for (const ValueInfo& info : infos) report[key].push_back(to_json(info));
  };
  add("inputs", summary.inputs);
  add("overridable_inputs", summary.overridable_inputs);
  add("outputs", summary.outputs);
  report["operators"] = summary.operators;
  report["parameters"] = total_weights(summary).elements;
  report["weight_bytes"] = total_weights(summary).bytes;
  report["parameters_by_type"] = Json::object();
  for (const auto& [dtype, count] : summary.weights)
    report["parameters_by_type"][std::string(name_of(dtype))] = count.elements;
  if (!summary.cost) {
    report["cost"] = nullptr;
    report["problem"] = summary.problem;
    return report;
  }
  const RunCost& cost = *summary.cost;
  Json shapes = Json::object();
  for (size_t i = 0; i < summary.inputs.size(); ++i) {
    if (cost.input_shapes[i]) shapes[summary.inputs[i].name] = *cost.input_shapes[i];
  }
  report["cost"] = {{"input_shapes", shapes},
                    {"flops", cost.flops},
                    {"activation_bytes", cost.activation_bytes},
                    {"complete", cost.is_complete}};
  return report;
}

/// Metadata may hold whole label lists, which --json shows in full.
std::string shortened(const std::string& text) {
  size_t end = 100;
  if (text.size() <= end) return text;
  while (end > 0 && (text[end] & 0xc0) == 0x80) --end;  // Not inside a character.
  return text.substr(0, end) + "...";
}

void print_metadata(const ModelMetadata& meta) {
  std::vector<std::string> opsets;
  for (const auto& [domain, version] : meta.opsets)
    opsets.push_back(fmt::format("{} {}", domain_name(domain), version));
  const std::pair<std::string, std::string> facts[] = {
      {"IR version", std::to_string(meta.ir_version)},
      {"opsets", fmt::format("{}", fmt::join(opsets, ", "))},
      {"producer", meta.producer_name.empty() ? "" : meta.producer_name + " " + meta.producer_version},
      {"domain", meta.domain},
      {"version", meta.version == 0 ? "" : std::to_string(meta.version)},
      {"description", shortened(meta.description)},
      {"graph", meta.graph_name},
  };
  Table general("ll");
  for (const auto& [name, text] : facts) {
    if (!text.empty()) general.add({name, text});
  }
  general.print();
  Table custom("ll");
  for (const auto& [key, value] : meta.custom) custom.add({key, shortened(value)});
  custom.print("Metadata");
}

void print_values(std::string_view title, const std::vector<ValueInfo>& infos) {
  Table table("ll");
  for (const ValueInfo& info : infos) table.add({info.name, to_string(info.type)});
  table.print(title);
}

void print_contents(const ModelSummary& summary) {
  std::vector<std::pair<std::string, int64_t>> counts(summary.operators.begin(), summary.operators.end());
  std::sort(counts.begin(), counts.end(),
            [](auto& a, auto& b) { return std::tie(b.second, a.first) < std::tie(a.second, b.first); });
  Table operators("rl");
  int64_t nodes = 0;
  for (const auto& [name, count] : counts) {
    operators.add({std::to_string(count), name});
    nodes += count;
  }
  operators.add({std::to_string(nodes), "in all"});
  operators.print("Operators");

  Table weights("lrr");
  const auto add = [&](std::string_view name, const WeightCount& count) {
    weights.add({std::string(name), with_prefix(static_cast<double>(count.elements)),
                 with_prefix(static_cast<double>(count.bytes), "B")});
  };
  for (const auto& [dtype, count] : summary.weights) add(name_of(dtype), count);
  if (summary.weights.size() > 1) add("in all", total_weights(summary));
  weights.print("Parameters");
}

void print_cost(const ModelSummary& summary) {
  if (!summary.cost) {
    return fmt::print("\nThe cost of a run is not known: {}\n",
                      printable(summary.problem, /*keep_lines=*/true));
  }
  const RunCost& cost = *summary.cost;
  Table table("ll");
  for (size_t i = 0; i < summary.inputs.size(); ++i) {
    const ValueInfo& input = summary.inputs[i];
    if (!cost.input_shapes[i]) continue;
    const std::string shape = to_string(*cost.input_shapes[i]);
    if (!to_string(input.type).ends_with(shape)) table.add({"assuming", input.name + " is " + shape});
  }
  const std::string bound = cost.is_complete ? "" : "at least ";
  table.add({"products", bound + with_prefix(cost.flops, "FLOP")});
  table.add({"activations", bound + with_prefix(cost.activation_bytes, "B") + " at once, before fusion"});
  table.print("One run");
}

class Inspect final : public Command {
 public:
  About about() const override {
    return {"inspect",
            "Show a model's inputs, outputs, operators, size and cost",
            {"tercel inspect model.onnx", "tercel inspect model.onnx --shape images=1,3,640,640 --json"}};
  }

  void declare(Arguments& arguments) override {
    arguments.required("model", model_, "FILE", "The .onnx file");
    sizes_.declare(arguments);
    arguments.flag("--json", json_, "Print JSON");
  }

  int run() override {
    const ModelSummary summary = inspect(model_, sizes_.parse());
    if (json_) {
      fmt::print("{}\n", to_text(to_json(summary)));
      return 0;
    }
    print_metadata(summary.metadata);
    print_values("Inputs", summary.inputs);
    print_values("Inputs with a default", summary.overridable_inputs);
    print_values("Outputs", summary.outputs);
    print_contents(summary);
    print_cost(summary);
    if (sizes_.shapes.empty() && sizes_.named.empty() && has_open_sizes(summary.inputs))
      fmt::print("\n{}\n", kOpenSizesHint);
    return 0;
  }

 private:
  std::string model_;
  SizeArguments sizes_;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> inspect_command() { return std::make_unique<Inspect>(); }

}  // namespace tercel::cli
