#include "providers/cpu/kernels/cells.h"

#include "providers/cpu/simd/math.h"

namespace tercel::cpu {
namespace {

/// One vector of a step.
struct Units {
  const CellStep step;
  int64_t first, count;

  TERCEL_INLINE Floats read(const float* from, int gate = 0) const {
    return load_some(from + gate * step.size + first, count);
  }
  TERCEL_INLINE void write(float* to, Floats values) const { store_some(to + first, values, count); }
  TERCEL_INLINE Floats sum(int gate) const { return read(step.projected, gate) + read(step.recurred, gate); }
  TERCEL_INLINE Floats gated(int gate, Floats values) const { return times_sigmoid(values, sum(gate)); }
};

TERCEL_INLINE void rnn(const Units& u) { u.write(u.step.hidden, tanh(u.sum(0))); }

TERCEL_INLINE void lstm(const Units& u) {
  const Floats cell = u.gated(2, u.read(u.step.cell)) + u.gated(0, tanh(u.sum(3)));
  u.write(u.step.cell, cell);
  u.write(u.step.hidden, u.gated(1, tanh(cell)));
}

TERCEL_INLINE void update(const Units& u, Floats sum) {
  const Floats kept = u.gated(0, splat(1.0F));
  u.write(u.step.hidden, fma(kept, u.read(u.step.hidden), (1.0F - kept) * tanh(sum)));
}

TERCEL_INLINE void gru(const Units& u) {
  update(u, u.read(u.step.projected, 2) + u.gated(1, u.read(u.step.recurred, 2)));
}
TERCEL_INLINE void reset(const Units& u) { u.write(u.step.cell, u.gated(1, u.read(u.step.hidden))); }
TERCEL_INLINE void gru_of_reset(const Units& u) { update(u, u.sum(2)); }

template <void (*kCell)(const Units&)>
void run(const CellStep& step) {
  for_vectors(step.size, [step](int64_t first, auto count) { kCell({step, first, count}); });
}

}  // namespace

template <>
const CellKernels& compiled<CellKernels, kIsa>() {
  static constexpr CellKernels table = {run<rnn>, run<lstm>, run<gru>, run<reset>, run<gru_of_reset>};
  return table;
}

}  // namespace tercel::cpu
