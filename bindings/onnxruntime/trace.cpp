#include "trace.h"

#include <chrono>
#include <nlohmann/json.hpp>
#include <utility>

#include "tercel/tensor_file.h"

namespace tercel::ort {

Trace::Trace(const std::string& prefix, Logger logger)
    : start_(std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count()),
      logger_(std::move(logger)),
      path_(prefix + "_" + std::to_string(start_) + ".json") {}

Trace::~Trace() {
  try {
    end();
  } catch (const std::exception& error) {
    logger_.log(Logger::kWarning, error.what());
  }
}

void Trace::add(std::span<const StepProfile> steps) {
  const std::lock_guard lock(mutex_);
  if (!path_.empty()) steps_.insert(steps_.end(), steps.begin(), steps.end());
}

std::string Trace::end() {
  const std::lock_guard lock(mutex_);
  if (path_.empty()) return {};
  const auto microseconds = [](int64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1000; };
  auto events = nlohmann::json::array();
  for (const StepProfile& step : steps_) {
    events.push_back(
        {{"cat", "Node"},
         {"ph", "X"},
         {"pid", 0},
         {"tid", 0},
         {"name", step.node.empty() ? step.kernel : step.node},
         {"ts", microseconds(step.start_nanoseconds - steps_[0].start_nanoseconds)},
         {"dur", microseconds(step.nanoseconds)},
         {"args", {{"op_name", step.kernel}, {"origins", step.origins}, {"output", step.output}}}});
  }
  write_file(path_, events.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
  steps_ = {};
  return std::exchange(path_, {});
}

}  // namespace tercel::ort
