// The epilogue: what a kernel applies to its sums before it stores them.
#pragma once

#include <cstdint>

namespace tercel::cpu {

/// To keep the WebAssembly download small, its kernels call one copy of the activations that are not common.
#ifdef __wasm__
inline constexpr bool kSharesRareActivations = true;
#else
inline constexpr bool kSharesRareActivations = false;
#endif

struct Activation {
  enum class Kind : uint8_t {
    None,
    Clamp,      ///< To [alpha, beta].
    Silu,       ///< x * sigmoid(x)
    HardSwish,  ///< x times HardSigmoid.
    Gelu,
    // Those above are the common ones. They often follow GEMMs too small to hide a separate pass over memory.
    Leaky,  ///< x < 0 ? alpha * x : x
    Sigmoid,
    Swish,        ///< x * sigmoid(alpha * x)
    HardSigmoid,  ///< clamp(alpha * x + beta, 0, 1)
    GeluTanh,
    Tanh,
  };
  Kind kind = Kind::None;
  float alpha = 0;
  float beta = 0;
  /// Only for SiLU with AVX2: the layer gives its sums times log2(e).
  bool is_scaled = false;

  bool operator==(const Activation&) const = default;
  [[gnu::always_inline]] bool is_common() const {
    return kind < (kSharesRareActivations ? Kind::Gelu : Kind::Leaky);
  }
};

[[gnu::always_inline]] inline void prefetch_to_write(const void* address) {
#ifdef __x86_64__
  // Compilers emit this only for newer targets, but every x86-64 CPU runs or ignores it.
  asm volatile("prefetchw %0" : : "m"(*static_cast<const char*>(address)));
#else
  __builtin_prefetch(address, 1);
#endif
}

/// Rows of floats, `pitch` apart.
template <class T>
struct Pitched {
  T* data = nullptr;
  int64_t pitch = 0;

  [[gnu::always_inline]] T* at(int64_t row, int64_t column = 0) const { return data + row * pitch + column; }
};

/// output = activation(sum + before) + after, or times `after`. Either operand may be absent, and where a
/// kernel says so it may be the output's own memory.
struct EpilogueArgs {
  Pitched<float> output;
  Pitched<const float> before;
  Activation activation;
  Pitched<const float> after;
  bool after_multiplies = false;
};

}  // namespace tercel::cpu
