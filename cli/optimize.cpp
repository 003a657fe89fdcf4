#include "options.h"
#include "report.h"

namespace tercel::cli {
namespace {

class Optimize final : public Command {
 public:
  About about() const override {
    return {
        "optimize",
        "Simplify a model, fix its sizes, convert it to float16, or edit its metadata",
        {"tercel optimize model.onnx -o slim.onnx --size batch=1 --float16",
         "tercel optimize model.onnx -o model.onnx --no-simplify --metadata license=MIT --external-data"}};
  }

  void declare(Arguments& arguments) override {
    files_.declare(arguments);
    arguments.flag("--no-simplify", keeps_nodes_, "Leave the nodes as they are");
    sizes_.declare(arguments);
    arguments.flag("--freeze-defaults", options_.freeze_defaults,
                   "Make constants of the inputs that have a default");
    arguments.flag("--float16", options_.float16, "Convert to float16, but for the inputs and outputs");
    arguments.list("--metadata", entries_, "KEY=VALUE", "Set an entry of the metadata");
    arguments.list("--remove-metadata", removed_, "KEY", "Remove one");
  }

  int run() override {
    options_.simplify = !keeps_nodes_;
    options_.sizes = sizes_.parse();
    options_.external_data = files_.external_data;
    options_.threads = files_.threads;
    for (const std::string& key : removed_) options_.metadata[key] = std::nullopt;
    for (const std::string& entry : entries_) {
      const size_t equals = entry.find('=');
      if (equals == std::string::npos) refuse(fmt::format("\"{}\" is not of the form KEY=VALUE", entry));
      options_.metadata[entry.substr(0, equals)] = entry.substr(equals + 1);
    }
    const SaveReport report = optimize_model(files_.from, files_.to, with_progress_bar(options_));
    files_.json ? fmt::print("{}\n", to_json(report)) : files_.print(report);
    return 0;
  }

 private:
  SaveArguments files_;
  SizeArguments sizes_;
  OptimizeOptions options_;
  std::vector<std::string> entries_, removed_;
  bool keeps_nodes_ = false;
};

}  // namespace

std::unique_ptr<Command> optimize_command() { return std::make_unique<Optimize>(); }

}  // namespace tercel::cli
