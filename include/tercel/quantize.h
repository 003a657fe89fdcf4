// Quantizing a model's file.
#pragma once

#include "tercel/inputs.h"
#include "tercel/optimize.h"

namespace tercel {

enum class QuantizeMode : uint8_t {
  /// Weights and activations in 8 bits, as QuantizeLinear and DequantizeLinear. It needs samples.
  Static,
  /// Weights in 8 bits; the range of an activation is found in each run.
  Dynamic,
  /// The weights of matrix products in 4 bits, as com.microsoft.MatMulNBits.
  Int4,
};

struct QuantizeOptions {
  QuantizeMode mode = QuantizeMode::Static;
  /// Real inputs, for the ranges of activations. The first 16 also measure the error.
  std::vector<Inputs> samples = {};
  /// Static: activations are int8 around zero, rather than uint8 with a zero point.
  bool symmetric = false;
  /// Static and dynamic: a scale for each output channel of a weight, rather than one for all.
  bool per_channel = true;
  /// Int4: how many weights share a scale.
  int block_size = 32;
  /// The names of layers, or of their outputs, to keep in float.
  std::vector<std::string> exclude = {};
  /// If positive, the most harmful layers stay in float until the error is at most this.
  double max_error = 0;
  bool external_data = false;
  int threads = 0;
  Progress progress = {};
};

/// Errors are L2 distances from the float model's values, relative to their norm.
struct QuantizeReport {
  struct Layer {
    std::string name, op_type, output;
    bool is_quantized = true;
    /// Of this layer's output on the first sample, with what earlier layers have added.
    std::optional<double> error;
    /// Of the model if only this layer is quantized. Measured only where max_error calls for a choice.
    std::optional<double> error_alone;
  };

  SaveReport saved;
  std::vector<Layer> layers;
  /// Of the worst output, averaged over the samples.
  std::optional<double> error;
  /// What was assumed of the samples that are photos.
  std::string preprocessing;
};

/// Writes `to` atomically. It may be the same path as `from`.
TERCEL_API QuantizeReport quantize_model(const std::string& from, const std::string& to,
                                         const QuantizeOptions& options);
TERCEL_API std::string to_json(const QuantizeReport& report);

}  // namespace tercel
