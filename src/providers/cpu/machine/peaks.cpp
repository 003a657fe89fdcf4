#include "core/os.h"
#include "core/parallel.h"
#include "providers/cpu/cpu_provider.h"
#include "providers/cpu/gemm/int8.simd.h"
#include "providers/cpu/machine/isa.h"
#include "providers/cpu/machine/peaks.simd.h"

namespace tercel {
namespace {

/// The best rate of several tries, in units of work a nanosecond. `work` does one thread's share, and returns
/// its size.
double best_rate(FunctionRef<double(int64_t thread)> work) {
  constexpr int kTries = 10;
  std::vector<double> done(thread_count());
  double best = 0;
  for (int attempt = 0; attempt < kTries; ++attempt) {
    const int64_t start = os::nanoseconds();
    parallel_tasks(std::ssize(done), [&](int64_t thread) { done[thread] = work(thread); });
    const auto elapsed = static_cast<double>(os::nanoseconds() - start);
    double total = 0;
    for (const double share : done) total += share;
    best = std::max(best, total / elapsed);
  }
  return best;
}

}  // namespace

CpuPeaks measure_cpu_peaks() {
  constexpr int64_t kRounds = 2'000'000;
  // Several times the largest last-level cache that a core can reach.
  constexpr int64_t kFloats = int64_t{128} << 20;
  const auto& loops = cpu::kernels<cpu::PeakKernels>();
  const Tensor memory = Tensor::zeros(DType::Float32, {kFloats});
  const int64_t share = kFloats / thread_count();
  // This comes first. The workers have slept through the allocation, and may take a while to get their cores
  // back.
  const double bandwidth = best_rate([&](int64_t thread) {
    return static_cast<double>(share * sizeof(float)) +
           loops.sum_of(memory.data<float>() + thread * share, share);
  });
  return {
      best_rate([&](int64_t) { return loops.exercise_multipliers(kRounds); }), bandwidth,
      best_rate([&](int64_t) { return cpu::kernels<cpu::Int8Kernels>().exercise_multipliers(kRounds / 4); })};
}

}  // namespace tercel
