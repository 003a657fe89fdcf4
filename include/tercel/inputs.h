// Feeding a model from files.
#pragma once

#include "tercel/measure.h"
#include "tercel/photo.h"

namespace tercel {

/// Where the inputs of one run come from.
struct Inputs {
  /// Each is FILE or NAME=FILE: a tensor file or a photo. A value with no name goes to the first free input.
  std::vector<std::string> files = {};
  std::vector<NamedValue> values = {};
  PreprocessingChanges preprocessing = {};
  /// If set, the inputs that are not given are made up, at these sizes.
  std::optional<InputSizes> made_up = {};
};

/// In the order that Session::run takes; None where nothing gives the input.
TERCEL_API std::vector<Value> gather_inputs(const Session& session, const Inputs& inputs);

/// One run for each file, and for each file in a folder.
TERCEL_API std::vector<Inputs> samples_in(const std::vector<std::string>& paths,
                                          const PreprocessingChanges& preprocessing = {});

}  // namespace tercel
