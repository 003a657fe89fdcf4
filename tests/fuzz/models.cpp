// Loads any bytes as a model, and runs it. Only tercel::Error may come out.
#include "format/onnx_reader.h"
#include "tercel/measure.h"

namespace tercel {
namespace {

/// The seeds carry their inputs as defaults, in the order of Session::overridable_inputs().
std::vector<Value> defaults_in(std::span<const std::byte> bytes) {
  const Model model = read_model(os::Bytes{bytes});
  std::vector<Value> values;
  for (const Edge* input : model.graph.inputs()) {
    if (input->constant) values.emplace_back(input->constant->clone());
  }
  return values;
}

void load_and_run(std::span<const std::byte> bytes, Optimization optimization) {
  const Session session(bytes, {.threads = 1, .optimization = optimization});
  std::vector<Value> inputs;
  make_up_inputs(session, inputs);
  // Ends a Loop that may be endless.
  const RunOptions options = {.heartbeat = [beats = 0]() mutable {
    TERCEL_CHECK(++beats < 3, ErrorCode::Cancelled, "the run takes too long");
  }};
  // Inputs with defaults are folded, until they are given. First one is, and the rest are weights.
  const std::vector<Value> defaults = defaults_in(bytes);
  for (size_t i = 0; i < session.overridable_inputs().size(); ++i) {
    inputs.push_back(defaults[i]);
    if (i == 0 && optimization == Optimization::All) session.run(inputs, options);
  }
  session.run(inputs, options);
}

}  // namespace
}  // namespace tercel

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  for (const auto optimization : {tercel::Optimization::Off, tercel::Optimization::All}) {
    try {
      tercel::load_and_run(std::as_bytes(std::span(data, size)), optimization);
    } catch (const tercel::Error& error) {
      if (error.code() == tercel::ErrorCode::InvalidFile) break;
    } catch (const std::bad_alloc&) {  // From reading the model here, outside the session.
      break;
    }
  }
  return 0;
}
