#include <nlohmann/json.hpp>

#include "measurement.h"
#include "report.h"
#include "tercel/system.h"

namespace tercel::cli {
namespace {

class Bench final : public Command {
 public:
  About about() const override {
    return {"bench",
            "Time loading and running a model; inputs that no file gives are made up",
            {"tercel bench model.onnx --shape images=1,3,640,640 --threads 2",
             "tercel bench model.onnx inputs.npz --runs 100 --json"}};
  }

  void declare(Arguments& arguments) override { measurement_.declare(arguments); }

  int run() override {
    measurement_.take(/*with_steps=*/false);
    const Timing& timing = measurement_.timing;
    const std::pair<std::string, double> times[] = {
        {"load", measurement_.load_milliseconds},    {"first", milliseconds(timing.first_nanoseconds)},
        {"min", milliseconds(timing.quantile(0))},   {"median", milliseconds(timing.quantile(0.5))},
        {"p90", milliseconds(timing.quantile(0.9))}, {"max", milliseconds(timing.quantile(1))},
    };
    if (measurement_.json) {
      Json report = {{"isa", isa()}, {"inputs", Json::object()}, {"runs", timing.nanoseconds.size()}};
      for (const auto& [name, type] : measurement_.inputs) report["inputs"][name] = type;
      for (const auto& [name, time] : times) report[name + "_ms"] = time;
      fmt::print("{}\n", to_text(report));
      return 0;
    }
    measurement_.print_setup();
    Table table("lr");
    for (const auto& [name, time] : times) table.add({name, fmt::format("{:.3f} ms", time)});
    table.print(fmt::format("Times, over {} runs", timing.nanoseconds.size()));
    return 0;
  }

 private:
  Measurement measurement_;
};

}  // namespace

std::unique_ptr<Command> bench_command() { return std::make_unique<Bench>(); }

}  // namespace tercel::cli
