#include "command.h"
#include "report.h"
#include "tercel/model_file.h"

namespace tercel::cli {
namespace {

class Repack final : public Command {
 public:
  About about() const override {
    return {
        "repack",
        "Save a model again, with its weights inside it or in a file beside it",
        {"tercel repack split.onnx -o whole.onnx", "tercel repack whole.onnx -o split.onnx --external-data"}};
  }

  void declare(Arguments& arguments) override {
    arguments.required("model", model_, "FILE", "The .onnx file");
    arguments.required("-o,--out", out_, "FILE", "Where to save it; may be the same file");
    arguments.flag("--external-data", external_data_,
                   "Put the weights beside the model, as happens anyway above 2 GB");
  }

  int run() override {
    const std::string data = repack(model_, out_, external_data_);
    if (!data.empty()) fmt::print("The weights are in {}; keep that file with the model.\n", data);
    return 0;
  }

 private:
  std::string model_, out_;
  bool external_data_ = false;
};

}  // namespace

std::unique_ptr<Command> repack_command() { return std::make_unique<Repack>(); }

}  // namespace tercel::cli
