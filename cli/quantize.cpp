#include "tercel/quantize.h"

#include "options.h"
#include "report.h"

namespace tercel::cli {
namespace {

class Quantize final : public Command {
 public:
  About about() const override {
    return {"quantize",
            "Quantize a model to 8 or 4 bits, and report the error layer by layer",
            {"tercel quantize model.onnx -o int8.onnx --calibration photos/",
             "tercel quantize model.onnx -o int8.onnx --calibration arrays/ --symmetric --max-error 0.02",
             "tercel quantize model.onnx -o int4.onnx --mode int4"}};
  }

  void declare(Arguments& arguments) override {
    files_.declare(arguments);
    arguments.choice("--mode", mode_, {"static", "dynamic", "int4"},
                     "static (the default) needs --calibration");
    arguments.list("-c,--calibration", samples_, "PATH",
                   "A photo, a .npy, .npz or .pb file of one run's inputs, or a folder of them");
    arguments.flag("--symmetric", options_.symmetric,
                   "Make activations int8 with no zero point, as NPU toolchains want");
    arguments.flag("--per-tensor", per_tensor_, "Give a weight one scale, not one for each channel");
    arguments.number("--block-size", options_.block_size,
                     "How many 4-bit weights share a scale (default: 32)");
    arguments.list("--exclude", options_.exclude, "LAYER", "Keep a layer in float");
    arguments.number("--max-error", options_.max_error,
                     "Keep the worst layers in float until the relative error is at most this");
    photos_.declare(arguments);
  }

  int run() override {
    options_.mode = mode_ == "static"    ? QuantizeMode::Static
                    : mode_ == "dynamic" ? QuantizeMode::Dynamic
                                         : QuantizeMode::Int4;
    options_.samples = samples_in(samples_, photos_.parse());
    options_.per_channel = !per_tensor_;
    options_.external_data = files_.external_data;
    options_.threads = files_.threads;
    const QuantizeReport report = quantize_model(files_.from, files_.to, with_progress_bar(options_));
    files_.json ? fmt::print("{}\n", to_json(report)) : print(report);
    return 0;
  }

 private:
  void print(const QuantizeReport& report) const {
    const auto shown = [](std::optional<double> error) { return error ? fmt::format("{:.4f}", *error) : ""; };
    Table layers("rrlll");
    const auto was_tried = [](const QuantizeReport::Layer& layer) { return layer.error_alone.has_value(); };
    layers.add({report.error ? "so far" : "",
                std::any_of(report.layers.begin(), report.layers.end(), was_tried) ? "alone" : "", "kept in",
                "operator", "layer"});
    for (const QuantizeReport::Layer& layer : report.layers) {
      layers.add({shown(layer.error), shown(layer.error_alone), layer.is_quantized ? "integers" : "float",
                  layer.op_type, layer.name.empty() ? layer.output : layer.name});
    }
    layers.print(report.error ? "Relative error, layer by layer" : "Layers");
    fmt::print("\n");
    if (!report.preprocessing.empty()) fmt::print(kPreprocessingNote, report.preprocessing);
    files_.print(report.saved);
    print_line(report.error ? "Relative error of the outputs on the samples: " + shown(report.error)
                            : "Give --calibration to have the error measured.");
  }

  SaveArguments files_;
  PreprocessingArguments photos_;
  QuantizeOptions options_;
  std::string mode_ = "static";
  std::vector<std::string> samples_;
  bool per_tensor_ = false;
};

}  // namespace

std::unique_ptr<Command> quantize_command() { return std::make_unique<Quantize>(); }

}  // namespace tercel::cli
