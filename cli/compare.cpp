#include "tercel/compare.h"

#include "options.h"
#include "report.h"

namespace tercel::cli {
namespace {

class Compare final : public Command {
 public:
  About about() const override {
    return {"compare",
            "Run two models, precisions or providers on the same inputs, and name the node where they part",
            {"tercel compare model.onnx photo.jpg --with int8.onnx --tolerance 0.05",
             "tercel compare model.onnx inputs.npz --with-precision fast",
             "tercel compare model.onnx --with-reference"}};
  }

  void declare(Arguments& arguments) override {
    first_.declare(arguments);
    sizes_.declare(arguments);
    arguments.text("--with", second_path_, "FILE", "The second model (default: the same one)");
    second_.declare(arguments, "--with-");
    arguments.number("--tolerance", tolerance_,
                     "The relative L2 error that still counts as agreement (default: 1e-4)");
    arguments.flag("--all", all_, "List the error of every tensor that both have");
    json_.declare(arguments);
  }

  int run() override {
    const Contender first = {first_.path, first_.options()};
    const Contender second = {second_path_.empty() ? first.path : second_path_,
                              second_.options(first_.threads)};
    if (second_path_.empty() && first_.engine == second_)
      refuse("both sides are the same; give --with, or one of the options that start so");
    const CompareReport report =
        compare_models(first, second, first_.inputs(sizes_.parse()), tolerance_, progress_bar());
    if (!json_.give(to_json(report))) print(report);
    return report.agree ? 0 : kFailed;
  }

 private:
  static void print(std::string_view title, const std::vector<Difference>& differences) {
    Table table("rrll");
    table.add({"relative error", "largest", "", ""});
    for (const auto& [tensor, node, error, largest] : differences)
      table.add({fmt::format("{:.2e}", error), fmt::format("{:.2e}", largest), tensor, node});
    table.print(title);
  }

  void print(const CompareReport& report) const {
    if (all_) print("Tensors", report.tensors);
    print("Outputs", report.outputs);
    fmt::print("\nThe outputs {} within {}.\n", report.agree ? "agree" : "do not agree", tolerance_);
    if (const auto& found = report.parting) {
      print_line(fmt::format("They first part at {}: \"{}\" is off by {:.2e}.", found->node, found->tensor,
                             found->error));
    } else if (!report.agree) {
      fmt::print(
          "None of the {} tensors that both name differs when all are kept, so look at what is fused or "
          "renamed.\n",
          report.tensors.size());
    }
  }

  ModelArguments first_;
  SizeArguments sizes_;
  std::string second_path_;
  EngineArguments second_;
  double tolerance_ = 1e-4;
  bool all_ = false;
  JsonArguments json_;
};

}  // namespace

std::unique_ptr<Command> compare_command() { return std::make_unique<Compare>(); }

}  // namespace tercel::cli
