// What happens to a kernel's sums on their way to memory.
#pragma once

#include <cstdint>

namespace tercel::cpu {

struct Activation {
  enum class Kind : uint8_t {
    None,
    Clamp,  ///< To [alpha, beta].
    Leaky,  ///< x < 0 ? alpha * x : x
    Sigmoid,
    Silu,         ///< x * sigmoid(x)
    Swish,        ///< x * sigmoid(alpha * x)
    HardSigmoid,  ///< clamp(alpha * x + beta, 0, 1)
    HardSwish,    ///< x times that.
    Gelu,
    GeluTanh,
    Tanh,
  };
  Kind kind = Kind::None;
  float alpha = 0;
  float beta = 0;
};

/// Rows of floats, `pitch` apart.
template <class T>
struct Pitched {
  T* data = nullptr;
  int64_t pitch = 0;

  [[gnu::always_inline]] T* at(int64_t row, int64_t column = 0) const { return data + row * pitch + column; }
};

/// output = activation(sum + before) + after, or times `after`. Either operand may be absent, and where a
/// kernel says so it may be the output's own memory.
struct Finish {
  Pitched<float> output;
  Pitched<const float> before;
  Activation activation;
  Pitched<const float> after;
  bool after_multiplies = false;
};

}  // namespace tercel::cpu
