// The pool under many callers at once. Most telling under ThreadSanitizer.
#include "core/parallel.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <thread>

namespace tercel {
namespace {

/// Loops that nest, use scratch, throw, and come after pauses in which the workers fall asleep.
void stress(int threads) {
  const ThreadScope scope(threads);
  for (int round = 0; round < 100; ++round) {
    std::vector<int> visits(1 + round * 37);
    parallel_for(std::ssize(visits), 1, [&](int64_t begin, int64_t end) {
      auto* ones = static_cast<int*>(thread_scratch((end - begin) * sizeof(int)));
      std::fill_n(ones, end - begin, 1);
      parallel_tasks(end - begin, [&](int64_t i) { visits[begin + i] += ones[i]; });
    });
    ASSERT_EQ(std::count(visits.begin(), visits.end(), 1), std::ssize(visits));
    const auto fail_once = [&](int64_t i) {
      if (i == round % 16) throw std::range_error("one task fails");
    };
    ASSERT_THROW(parallel_tasks(16, fail_once), std::range_error);
    if (round % 10 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

TEST(Pool, RunsEachTaskOnceWhoeverCalls) {
  stress(4);
  std::vector<std::thread> callers;
  for (int threads = 1; threads <= 8; ++threads) callers.emplace_back(stress, threads);
  for (std::thread& caller : callers) caller.join();
}

}  // namespace
}  // namespace tercel
