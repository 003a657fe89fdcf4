// Loads any bytes as a model, and runs it. Only tercel::Error may come out.
#include <charconv>

#include "format/onnx_reader.h"
#include "memory_cap.h"
#include "tercel/measure.h"

namespace tercel {
namespace {

/// The plain kernels take too long over more than this, for what they would add.
constexpr double kMostPlainOperations = 300'000;

/// The seeds carry their small inputs as defaults, in the order of Session::overridable_inputs().
std::vector<Value> defaults_in(std::span<const std::byte> bytes) {
  const Model model = read_model(os::Bytes{bytes});
  std::vector<Value> values;
  for (const Edge* input : model.graph.inputs()) {
    if (input->constant) values.emplace_back(input->constant->clone());
  }
  return values;
}

/// The seeds name each open size of their large inputs by its value.
InputSizes sizes_named_in(const Session& session) {
  InputSizes sizes;
  for (const ValueInfo& input : session.inputs()) {
    for (const Dimension& dim : input.type.shape.value_or(std::vector<Dimension>())) {
      uint16_t size = 1;
      std::from_chars(dim.name.data(), dim.name.data() + dim.name.size(), size);
      if (!dim.name.empty()) sizes.named[dim.name] = size;
    }
  }
  return sizes;
}

/// A view that is shorter on one axis, which makes the session bind again.
Value cropped(const Value& value, size_t choice) {
  if (!value.is_tensor() || value.tensor().rank() == 0) return value;
  Shape shape = value.tensor().shape();
  shape[choice % shape.size()] /= 2;
  return value.tensor().view(shape, value.tensor().strides(), 0);
}

void load_and_run(std::span<const std::byte> bytes, Optimization optimization,
                  std::vector<StepProfile>& steps) {
  const Precision precision = bytes.size() % 4 == 0 ? Precision::Fast : Precision{};
  const Session session(bytes, {.threads = 1, .optimization = optimization, .precision = precision});
  std::vector<Value> inputs;
  make_up_inputs(session, inputs, sizes_named_in(session));
  // Ends a Loop that may be endless.
  const auto heartbeat = [beats = 0]() mutable {
    TERCEL_CHECK(++beats < 3, ErrorCode::Cancelled, "the run takes too long");
  };
  const RunOptions options = {.heartbeat = heartbeat, .profile = &steps};
  // Inputs with defaults are weights until they are given. One is given at first, and then all.
  const std::vector<Value> defaults = defaults_in(bytes);
  const size_t input_count = inputs.size() + session.overridable_inputs().size();
  for (size_t i = 0; inputs.size() < input_count; ++i) {
    if (inputs.size() == 1 && optimization != Optimization::Off) session.run(inputs, options);
    inputs.push_back(defaults[i]);
  }
  session.run(inputs, options);
  if (inputs.empty() || optimization == Optimization::Off) return;
  inputs[0] = cropped(inputs[0], bytes.size());
  session.run(inputs, {.heartbeat = heartbeat});
}

}  // namespace
}  // namespace tercel

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace tercel;
  const MemoryCap cap;
  std::vector<StepProfile> steps;
  const Optimization fast = size % 5 == 0 ? Optimization::KernelsOnly : Optimization::All;
  for (const auto optimization : {fast, Optimization::Off}) {
    try {
      load_and_run(std::as_bytes(std::span(data, size)), optimization, steps);
    } catch (const Error& error) {
      if (error.code() == ErrorCode::InvalidFile) break;
    } catch (const std::bad_alloc&) {  // From reading the model here, outside the session.
      break;
    }
    double operations = 0;
    for (const StepProfile& step : steps) operations += step.operations + step.bytes;
    if (operations > kMostPlainOperations) break;
  }
  return 0;
}
