// Runs models for a Python on another platform: see remote.py. Each request is a line of fields between tabs.
//   load ID MODEL OPTIMIZE FAST THREADS
//   run ID FOLDER OUTPUT_COUNT OUTPUT... (INPUT KIND)...   input i is FOLDER/input_i.pb, and outputs go
//   beside it drop ID
// The answer is a line too: "ok" and the kind of each output, or "error" and its text.
#include <iostream>
#include <sstream>

#include "tercel/system.h"
#include "tercel/tensor_file.h"

namespace tercel {
namespace {

using Fields = std::vector<std::string>;

ValueType::Kind file_kind(Value::Kind kind) {
  if (kind == Value::Kind::Sequence) return ValueType::Kind::Sequence;
  return kind == Value::Kind::Map ? ValueType::Kind::Map : ValueType::Kind::Tensor;
}

std::string run(const Session& session, const Fields& request) {
  const auto path = [&](const std::string& role, size_t i) {
    return request.at(2) + "/" + role + "_" + std::to_string(i) + ".pb";
  };
  const auto first_input = request.begin() + 4 + std::stoi(request.at(3));
  std::vector<NamedValue> inputs;
  for (auto field = first_input; field != request.end(); field += 2) {
    const auto kind = static_cast<Value::Kind>(std::stoi(field[1]));
    Value value;
    if (kind != Value::Kind::None)
      value = read_values(path("input", inputs.size()), file_kind(kind))[0].value;
    inputs.push_back({field[0], value});
  }
  std::string kinds;
  for (const Value& value : session.run_by_name(inputs, {request.begin() + 4, first_input})) {
    const NamedValue output = {"output", value};
    if (!value.is_none()) write_values(path("output", kinds.size()), {&output, 1}, file_kind(value.kind()));
    kinds += std::to_string(static_cast<int>(value.kind()));
  }
  return kinds;
}

std::string answer(const Fields& request) {
  static std::map<std::string, Session> sessions;
  if (request.at(0) == "run") return run(sessions.at(request.at(1)), request);
  sessions.erase(request.at(1));
  if (request[0] == "load") {
    const SessionOptions options = {.threads = std::stoi(request.at(5)),
                                    .optimization = request[3] == "1" ? Optimization::All : Optimization::Off,
                                    .precision = request[4] == "1" ? Precision::Fast : Precision::Default};
    sessions.emplace(request[1], Session(request[2], options));
  }
  return "";
}

}  // namespace
}  // namespace tercel

int main() {
  std::cout << tercel::isa() << '\n';
  // Reading flushes the answer.
  for (std::string line; std::getline(std::cin, line);) {
    tercel::Fields request;
    std::istringstream fields(line);
    for (std::string field; std::getline(fields, field, '\t');) request.push_back(field);
    try {
      const std::string text = tercel::answer(request);
      std::cout << "ok\t" << text << '\n';
    } catch (const std::exception& error) {
      std::string text = error.what();
      std::replace(text.begin(), text.end(), '\n', ' ');
      std::cout << "error\t" << text << '\n';
    }
  }
}
