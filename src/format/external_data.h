// The files beside a model that hold its weights.
#pragma once

#include <map>

#include "core/os.h"

namespace tercel {

class ExternalData {
 public:
  /// With no `folder`, external data is refused.
  explicit ExternalData(std::string folder = {}) : folder_(std::move(folder)) {}
  static ExternalData beside(const std::string& file);

  /// The whole file at a tensor's `location`, mapped once. Fails if it lies outside the folder.
  const os::Bytes& open(std::string_view location);

 private:
  std::string folder_;
  /// The model's own path, if it has one.
  std::string model_;
  std::map<std::string, os::Bytes> by_real_path_;
  std::map<std::string, const os::Bytes*, std::less<>> by_location_;
};

}  // namespace tercel
