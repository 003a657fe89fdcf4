#include "tercel/check.h"

#include "command.h"
#include "report.h"

namespace tercel::cli {
namespace {

std::string listed(const std::map<std::string, int64_t>& counts) {
  std::vector<std::string> parts;
  parts.reserve(counts.size());
  for (const auto& [name, count] : counts) parts.push_back(fmt::format("{} {}", count, name));
  return parts.empty() ? "nothing" : fmt::format("{}", fmt::join(parts, ", "));
}

class Check final : public Command {
 public:
  About about() const override {
    return {"check",
            "List every fault against the specification, and what each provider would take",
            {"tercel check model.onnx", "tercel check model.onnx --json"}};
  }

  void declare(Arguments& arguments) override {
    arguments.required("model", model_, "FILE", "The .onnx file");
    json_.declare(arguments);
  }

  int run() override {
    const CheckReport report = check_model(model_);
    if (!json_.give(to_json(report))) print(report);
    return !report.faults.empty() ? kBadFile : report.providers.empty() ? kUnsupported : 0;
  }

 private:
  static void print(const CheckReport& report) {
    for (const auto& [node, message] : report.faults)
      print_line(node.empty() ? message : node + ": " + message);
    fmt::print("Faults against the specification: {}\n",
               report.faults.empty() ? "none" : std::to_string(report.faults.size()));
    if (!report.problem.empty())
      fmt::print("Tercel cannot run it: {}\n", printable(report.problem, /*keep_lines=*/true));
    for (const ProviderShare& share : report.providers) {
      Table table("ll");
      table.add({"takes", listed(share.taken)});
      table.add({"leaves to the plain kernels", listed(share.left)});
      table.print(share.provider + ", after fusion");
    }
  }

  std::string model_;
  JsonArguments json_;
};

}  // namespace

std::unique_ptr<Command> check_command() { return std::make_unique<Check>(); }

}  // namespace tercel::cli
