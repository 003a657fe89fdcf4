// The arguments that several subcommands share.
#pragma once

#include "command.h"
#include "tercel/measure.h"

namespace tercel::cli {

/// A model, how to load it, and the files that feed it.
struct ModelArguments {
  std::string path;
  std::vector<std::string> input_files;
  SessionOptions options;
  std::string precision = "default";
  bool reference = false;

  void declare(Arguments& arguments);
  Session load() const;
  /// In the order that Session::run takes; None where no file gives the input.
  std::vector<Value> read_inputs(const Session& session) const;
};

struct SizeArguments {
  std::vector<std::string> shapes, named;

  void declare(Arguments& arguments);
  InputSizes parse() const;
};

inline constexpr std::string_view kOpenSizesHint =
    "Sizes that the model leaves open are 1, unless --shape or --size sets them.";
bool has_open_sizes(std::span<const ValueInfo> inputs);

/// What `bench` and `profile` measure.
struct Measurement {
  ModelArguments model;
  SizeArguments sizes;
  Budget budget;
  bool json = false;

  void declare(Arguments& arguments);
  /// Loads the model and times it.
  void take(bool with_steps);
  /// Prints `inputs` and the settings.
  void print_setup() const;

  /// Each input's name and what was fed to it.
  std::vector<std::pair<std::string, std::string>> inputs;
  double load_milliseconds = 0;
  Timing timing;
};

inline double milliseconds(int64_t nanoseconds) { return static_cast<double>(nanoseconds) * 1e-6; }

}  // namespace tercel::cli
