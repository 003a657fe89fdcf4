// Applying an epilogue to vectors.
#pragma once

#include "providers/cpu/gemm/epilogue.simd.h"
#include "providers/cpu/simd/math.h"

namespace tercel::cpu {
namespace {

/// Calls `body` with the activation as a function on Floats, so that the choice is made outside its loops.
template <bool kOnlyCommon = false, class Body>
TERCEL_INLINE void with_activation(Activation activation, const Body& body) {
  using Kind = Activation::Kind;
  const float alpha = activation.alpha;
  const float beta = activation.beta;
  // The 1 is hidden from Clang, which would otherwise turn a product with the ramp into a comparison and a
  // blend.
  const float one = [] {
    int32_t bits = bits_as<int32_t>(1.0F);
    asm("" : "+r"(bits));
    return bits_as<float>(bits);
  }();
  const auto ramp = [=](Floats x) { return clamp(fma(x, splat(alpha), splat(beta)), 0, one); };
  switch (activation.kind) {
    case Kind::None: return body([](Floats x) { return x; });
    case Kind::Clamp: return body([=](Floats x) { return clamp(x, alpha, beta); });
    case Kind::Silu:
#if defined(__AVX2__) && !defined(__AVX512F__)
      if (activation.is_scaled) return body([](Floats x) { return x / kScaledSigmoid(x); });
#endif
      return body([](Floats x) { return times_sigmoid(x, x); });
    case Kind::HardSwish: return body([=](Floats x) { return x * ramp(x); });
    default: break;
  }
  if constexpr (!kOnlyCommon) {
    switch (activation.kind) {
      case Kind::Leaky: return body([=](Floats x) { return x < 0 ? x * alpha : x; });
      case Kind::Sigmoid: return body([](Floats x) { return times_sigmoid(splat(1.0F), x); });
      case Kind::Swish: return body([=](Floats x) { return times_sigmoid(x, x * alpha); });
      case Kind::HardSigmoid: return body(ramp);
      case Kind::Gelu: return body([](Floats x) { return gelu(x); });
      case Kind::GeluTanh: return body([](Floats x) { return gelu_tanh(x); });
      default: return body([](Floats x) { return tanh(x); });
    }
  }
}

/// SiLU is a long chain of operations, many of them on adders that a block's multiply-adds leave idle. So
/// some kernels keep a block's sums in memory, and activate them among the multiply-adds of the next block.
/// That has been measured to pay with AVX2 and AVX-512, and not been measured elsewhere.
constexpr bool kDefersSilu = kLanes >= 8;

/// With AVX2, only a scaled SiLU is deferred.
TERCEL_INLINE bool can_defer(Activation activation) {
  return activation.kind == Activation::Kind::Silu && activation.is_scaled == (kLanes == 8);
}

/// A SiLU for which can_defer() holds. With 16 registers it must do with what the next block's sums leave:
/// three for its own values, and kHeld for constants. It reads the others from memory at each use, or the
/// compiler would spill the sums instead.
template <int kHeld>
class DeferredSilu {
#if defined(__AVX2__) && !defined(__AVX512F__)
 public:
  TERCEL_INLINE DeferredSilu() {
    TERCEL_UNROLL for (int i = 0; i < kHeld; ++i) settle(held_[i] = kScaledSigmoid.constants[i]);
  }

  TERCEL_INLINE Floats operator()(const volatile Floats& sum) const {
    const Floats divisor = SigmoidDivisor::of(sum, [&](int i) TERCEL_INLINED {
      return i < kHeld ? held_[i] : Floats(static_cast<const volatile Floats*>(kScaledSigmoid.constants)[i]);
    });
    return sum / divisor;
  }

 private:
  Floats held_[max(kHeld, 1)];
#else
 public:
  TERCEL_INLINE Floats operator()(Floats sum) const { return times_sigmoid(sum, sum); }
#endif
};

/// Browsers rebuild vector constants in each iteration of a loop, so an iteration takes several vectors.
constexpr int kActivatedAtOnce = 4;

[[gnu::noinline]] inline void activate_in_memory(Activation activation, Floats* values, const Floats* end) {
  with_activation(activation, [&](const auto& function) {
    for (; values != end; values += kActivatedAtOnce) {
      TERCEL_UNROLL for (int i = 0; i < kActivatedAtOnce; ++i) values[i] = function(values[i]);
    }
  });
}

/// Applies the activation to an array of vectors, of any rank, that is in registers.
template <bool kOnlyCommon = false, class Block>
TERCEL_INLINE void activate(Activation activation, Block& block) {
  constexpr int kCount = sizeof(Block) / kVectorBytes;
  auto* values = reinterpret_cast<Floats*>(&block);
  if constexpr (kSharesRareActivations) {
    if (!activation.is_common()) {
      Floats copies[(kCount + kActivatedAtOnce - 1) / kActivatedAtOnce * kActivatedAtOnce] = {};
      TERCEL_UNROLL for (int i = 0; i < kCount; ++i) copies[i] = values[i];
      activate_in_memory(activation, copies, copies + std::extent_v<decltype(copies)>);
      TERCEL_UNROLL for (int i = 0; i < kCount; ++i) values[i] = copies[i];
      return;
    }
  } else if (activation.kind == Activation::Kind::Gelu) {
    return gelu_each<kCount>(values);
  }
  with_activation<kOnlyCommon || kSharesRareActivations>(
      activation, [&](const auto& function) __attribute__((always_inline)) {
        TERCEL_UNROLL for (int i = 0; i < kCount; ++i) values[i] = function(values[i]);
      });
}

/// Applies the epilogue to `count` sums of one row, and stores them.
template <class Function>
TERCEL_INLINE void apply_epilogue(const EpilogueArgs& epilogue, const Function& activation, Floats sums,
                                  int64_t row, int64_t column, int64_t count) {
  if (epilogue.before.data) sums += load_some(epilogue.before.at(row, column), count);
  sums = activation(sums);
  if (epilogue.after.data) {
    const Floats operand = load_some(epilogue.after.at(row, column), count);
    sums = epilogue.after_multiplies ? sums * operand : sums + operand;
  }
  store_some(epilogue.output.at(row, column), sums, count);
}

}  // namespace
}  // namespace tercel::cpu
