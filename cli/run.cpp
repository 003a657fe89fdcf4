#include <cmath>
#include <nlohmann/json.hpp>

#include "options.h"
#include "report.h"
#include "tercel/tensor_file.h"

namespace tercel::cli {
namespace {

/// JSON has no numbers for NaN and the infinities, so they become strings.
Json to_json(double number, bool is_double) {
  if (std::isnan(number)) return "NaN";
  if (std::isinf(number)) return number > 0 ? "Infinity" : "-Infinity";
  // Going through the float's shortest text keeps 0.1f from printing as 0.10000000149011612.
  return is_double ? number : std::strtod(fmt::to_string(static_cast<float>(number)).c_str(), nullptr);
}

/// Up to `limit` elements in row-major order. A complex number takes two.
Json elements_of(const Tensor& tensor, int64_t limit) {
  Tensor flat = tensor.reshaped({tensor.size()}).view({std::min(limit, tensor.size())}, {1});
  if (flat.dtype() == DType::Complex64 || flat.dtype() == DType::Complex128) {
    flat = {flat.dtype() == DType::Complex64 ? DType::Float32 : DType::Float64,
            {2 * flat.size()},
            flat.raw(),
            flat.owner()};
  }
  const DType dtype = flat.dtype();
  Json elements = Json::array();
  const auto append = [&]<class T>(T) {
    const Tensor wide = dtype == dtype_of<T>() ? flat : converted(flat, dtype_of<T>());
    for (const T& element : wide.span<T>()) {
      if constexpr (std::is_same_v<T, double>) {
        elements.push_back(to_json(element, dtype == DType::Float64));
      } else {
        elements.push_back(element);
      }
    }
  };
  if (dtype == DType::String) {
    append(std::string());
  } else if (dtype == DType::Bool) {
    append(bool{});
  } else if (dtype == DType::UInt64) {
    append(uint64_t{});
  } else if (is_integer(dtype)) {
    append(int64_t{});
  } else {
    append(double{});
  }
  return elements;
}

Json to_json(const Value& value) {
  if (value.is_none()) return nullptr;
  if (value.is_tensor()) {
    const Tensor& tensor = value.tensor();
    return {{"dtype", name_of(tensor.dtype())},
            {"shape", tensor.shape()},
            {"values", elements_of(tensor, INT64_MAX)}};
  }
  if (value.kind() == Value::Kind::Map) {
    return {{"keys", elements_of(value.keys(), INT64_MAX)},
            {"values", elements_of(value.values(), INT64_MAX)}};
  }
  Json items = Json::array();
  for (const Value& item : value.items()) items.push_back(to_json(item));
  return items;
}

/// The first few elements.
std::string preview(const Value& value) {
  constexpr int64_t kShown = 10;
  if (value.is_none()) return "";
  if (value.kind() == Value::Kind::Map) return preview(value.keys()) + " -> " + preview(value.values());
  if (!value.is_tensor()) return value.items().empty() ? "" : "first: " + preview(value.items()[0]);
  std::string text;
  for (const Json& element : elements_of(value.tensor(), kShown)) {
    text += (text.empty() ? "" : " ") +
            (element.is_number_float() ? fmt::format("{:.6g}", element.get<double>()) : to_text(element));
  }
  return value.tensor().size() > kShown ? text + " ..." : text;
}

class Run final : public Command {
 public:
  About about() const override {
    return {"run",
            "Run a model on tensors from files",
            {"tercel run model.onnx input.npy",
             "tercel run model.onnx input_ids=ids.npy attention_mask=mask.npy -o outputs.npz",
             "tercel run model.onnx input_0.pb input_1.pb -o 'output_{}.pb'"}};
  }

  void declare(Arguments& arguments) override {
    model_.declare(arguments);
    arguments.list("--output", output_names_, "NAME", "An output to give (default: all)");
    arguments.text(
        "-o,--out", out_, "FILE",
        "Write a .npz, .npy or .pb file; with {} in its name, one for each output, numbered from 0");
    arguments.flag("--json", json_, "Print every element, as JSON");
  }

  int run() override {
    const Session session = model_.load();
    if (output_names_.empty()) {
      for (const ValueInfo& info : session.outputs()) output_names_.push_back(info.name);
    }
    std::vector<size_t> positions;
    for (const std::string& name : output_names_) positions.push_back(session.output_index(name));
    const std::vector<Value> results = session.run(model_.read_inputs(session));

    std::vector<NamedValue> outputs;
    for (const size_t position : positions)
      outputs.push_back({session.outputs()[position].name, results[position]});
    if (!out_.empty()) save(outputs, session);
    print(outputs);
    return 0;
  }

 private:
  void save(const std::vector<NamedValue>& outputs, const Session& session) const {
    const auto kind_of = [&](size_t i) {
      return i < outputs.size() ? session.outputs()[session.output_index(outputs[i].name)].type.kind
                                : ValueType::Kind::Unknown;
    };
    const size_t slot = out_.find("{}");
    if (slot == std::string::npos) return write_values(out_, outputs, kind_of(0));
    for (size_t i = 0; i < outputs.size(); ++i) {
      write_values(std::string(out_).replace(slot, 2, std::to_string(i)), {&outputs[i], 1}, kind_of(i));
    }
  }

  void print(const std::vector<NamedValue>& outputs) const {
    if (json_) {
      Json report = Json::object();
      for (const auto& [name, value] : outputs) report[name] = to_json(value);
      return fmt::print("{}\n", to_text(report, -1));
    }
    Table table("lll");
    for (const auto& [name, value] : outputs) table.add({name, to_string(value), preview(value)});
    table.print();
  }

  ModelArguments model_;
  std::vector<std::string> output_names_;
  std::string out_;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> run_command() { return std::make_unique<Run>(); }

}  // namespace tercel::cli
