#include "core/parallel.h"

#include <atomic>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>

#include "core/memory.h"
#include "core/os.h"
#include "core/sanitizer.h"
#include "core/shape.h"

namespace tercel {
namespace {

constexpr int kMaxThreads = 256;
/// Longer than the gaps between a model's steps, and between calls in a tight loop.
constexpr int64_t kSpinNanoseconds = 300'000;
/// Pieces that parallel_for() gives each thread, so that a slow core can be helped.
constexpr int64_t kPiecesPerThread = 4;
constexpr int64_t kGrainsPerPiece = 24;

/// Taking over a task also moves its memory between caches, which only pays after a wait of about this long.
constexpr int64_t kPatienceNanoseconds = 6'000;
/// A loop's closures are on the caller's stack. Fetching this much of it at once spares a worker a chain of
/// misses.
constexpr int kClosureBytes = 1024;

/// A thread keeps less scratch than this between runs. Work that needs more can afford fresh pages.
constexpr size_t kMostKeptScratch = size_t{32} << 20;

thread_local int allowed_threads = 1;
thread_local int open_scopes = 0;
thread_local bool has_large_scratch = false;

std::span<std::unique_ptr<Block>> scratch_blocks() {
  thread_local std::unique_ptr<Block> blocks[4];
  return blocks;
}

void drop_large_scratch() {
  if (!has_large_scratch) return;
  has_large_scratch = false;
  for (std::unique_ptr<Block>& block : scratch_blocks()) {
    if (block && block->size() > kMostKeptScratch) block.reset();
  }
}

/// Counted once in each process: a forked worker is often given cores of its own.
int default_threads() {
  static std::atomic<int> cores = [] {
    os::on_fork_child([] { cores = 0; });
    return 0;
  }();
  if (cores.load(std::memory_order_relaxed) == 0) cores = os::available_cores();
  return cores.load(std::memory_order_relaxed);
}

/// Spins until `done`, and returns true, or until the time for spinning is up.
template <class Condition>
bool spin_until(const Condition& done, int64_t nanoseconds = kSpinNanoseconds) {
  int64_t deadline = 0;
  for (int round = 1; !done(); ++round) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");
#endif
    if (round % 16 != 0) continue;
    const int64_t now = os::nanoseconds();
    if (deadline == 0) deadline = now + nanoseconds;
    if (now > deadline) return false;
  }
  return true;
}

/// One thread's place in the pool. What the caller hands over shares a cache line with the state, so that
/// starting a loop costs the worker a single miss.
struct alignas(2 * kAlignment) Seat {
  enum State : uint8_t { kIdle, kAsleep, kInvited, kWorking };
  std::atomic<State> state{kIdle};
  int threads = 0;
  std::atomic<const FunctionRef<void(int64_t)>*> task = nullptr;
  uint64_t first_share = 0;

  /// The tasks left in this thread's share: the first in the low half, the end in the high half. The thread
  /// sets it when it starts, and has the cache line to itself unless it falls behind.
  alignas(2 * kAlignment) std::atomic<uint64_t> share{0};

  alignas(2 * kAlignment) std::mutex mutex;
  std::condition_variable wake;

  /// The owner takes from the front and helpers from the back. Returns -1 if none is left.
  int64_t take(bool front) {
    uint64_t left = share.load(std::memory_order_relaxed);
    while (true) {
      const uint64_t first = left & UINT32_MAX;
      const uint64_t end = left >> 32;
      if (first >= end) return -1;
      if (share.compare_exchange_weak(left, front ? left + 1 : left - (uint64_t{1} << 32),
                                      std::memory_order_relaxed)) {
        return static_cast<int64_t>(front ? first : end - 1);
      }
    }
  }
};

class Pool {
 public:
  /// Never destroyed, as its threads outlive main(). A forked child has none of them, and starts another.
  static Pool& instance() {
    static Pool* pool = [] {
      os::on_fork_child([] { pool = new Pool; });
      return new Pool;
    }();
    return *pool;
  }

  /// Returns false, having run nothing, if another thread is using the pool.
  bool try_run(int threads, int64_t count, const FunctionRef<void(int64_t)>& task) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    bool woke = hired_ < threads;
    callers_core_.store(os::current_core(), std::memory_order_relaxed);
    threads = hire(threads);
    for (int i = 0; i < threads; ++i) {
      Seat& seat = seats_[i];
      seat.threads = threads;
      seat.task.store(&task, std::memory_order_relaxed);
      seat.first_share = count * i / threads | count * (i + 1) / threads << 32;
      if (i == 0 || seat.state.exchange(Seat::kInvited, std::memory_order_acq_rel) != Seat::kAsleep) continue;
      const std::scoped_lock lock(seat.mutex);
      seat.wake.notify_one();
      woke = true;
    }
    // Virtual machines often wake a thread on its waker's core, where it must run once to move off.
    if (woke) std::this_thread::yield();
    work(0);
    for (int i = 1; i < threads; ++i) dismiss(i);
    const std::exception_ptr error = error_ ? std::exchange(error_, nullptr) : nullptr;
    busy_.store(false, std::memory_order_release);
    if (error) std::rethrow_exception(error);
    return true;
  }

 private:
  /// Starts workers as far as the system allows; returns how many threads there are to use.
  int hire(int threads) {
    try {
      for (; hired_ < threads; ++hired_) std::thread([this, index = hired_] { serve(index); }).detach();
    } catch (const std::exception&) {
      return hired_;
    }
    return threads;
  }

  /// Waits for a worker, and helps if that takes long. One that has not turned up may have no core, and is
  /// let off.
  void dismiss(int index) {
    Seat& seat = seats_[index];
    const auto finished = [&] { return seat.state.load(std::memory_order_acquire) < Seat::kInvited; };
    if (spin_until(finished, kPatienceNanoseconds)) return;
    Seat::State invited = Seat::kInvited;
    if (seat.state.compare_exchange_strong(invited, Seat::kIdle, std::memory_order_acquire)) {
      seat.share.store(seat.first_share, std::memory_order_relaxed);
    }
    drain(seat, *seat.task.load(std::memory_order_relaxed), false);
    if (spin_until(finished)) return;
    while (!finished()) std::this_thread::yield();
  }

  void drain(Seat& seat, const FunctionRef<void(int64_t)>& task, bool from_front) {
    const int outer = std::exchange(allowed_threads, 1);
    for (int64_t next = 0; (next = seat.take(from_front)) >= 0;) {
      try {
        task(next);
      } catch (...) {
        const std::scoped_lock lock(error_mutex_);
        error_ = std::current_exception();
        seat.share.store(0, std::memory_order_relaxed);
      }
    }
    allowed_threads = outer;
  }

  void work(int index) {
    Seat& seat = seats_[index];
    const int threads = seat.threads;
    const auto& task = *seat.task.load(std::memory_order_relaxed);
    const int64_t start = os::nanoseconds();
    seat.share.store(seat.first_share, std::memory_order_relaxed);
    drain(seat, task, true);
    // In a short loop, looking at the others would cost more than their lead.
    if (os::nanoseconds() - start < 16 * kPatienceNanoseconds) return;
    for (int i = 1; i < threads; ++i) drain(seats_[(index + i) % threads], task, false);
  }

  [[noreturn]] void serve(int index) {
    Seat& seat = seats_[index];
    const auto make_way = [this] {
      const int core = os::current_core();
      if (core >= 0 && core == callers_core_.load(std::memory_order_relaxed)) os::leave_core();
    };
    const ThreadScope scope(1);  // So that a task's own scope is not the outermost.
    make_way();
    while (true) {
      if (!spin_until([&] { return seat.state.load(std::memory_order_relaxed) == Seat::kInvited; })) {
        drop_large_scratch();
        std::unique_lock lock(seat.mutex);
        Seat::State idle = Seat::kIdle;
        if (seat.state.compare_exchange_strong(idle, Seat::kAsleep)) {
          seat.wake.wait(lock, [&] { return seat.state.load() != Seat::kAsleep; });
        }
        lock.unlock();
        make_way();
      }
      const auto* closures = reinterpret_cast<const char*>(seat.task.load(std::memory_order_relaxed));
      for (int offset = 0; offset < kClosureBytes; offset += kAlignment)
        __builtin_prefetch(closures + offset);
      Seat::State invited = Seat::kInvited;
      if (!seat.state.compare_exchange_strong(invited, Seat::kWorking, std::memory_order_acquire)) continue;
      work(index);
      seat.state.store(Seat::kIdle, std::memory_order_release);
    }
  }

  Seat seats_[kMaxThreads];
  std::atomic<bool> busy_{false};
  int hired_ = 1;
  std::atomic<int> callers_core_{-1};
  std::mutex error_mutex_;
  std::exception_ptr error_;
};

void run_tasks(int64_t threads, int64_t count, const FunctionRef<void(int64_t)>& task) {
  threads = std::min(threads, count);
  if (threads > 1 && count <= INT32_MAX && Pool::instance().try_run(static_cast<int>(threads), count, task))
    return;
  for (int64_t i = 0; i < count; ++i) task(i);
}

}  // namespace

ThreadScope::ThreadScope(int threads) : outer_(allowed_threads) {
  allowed_threads = std::min(threads > 0 ? threads : default_threads(), kMaxThreads);
  ++open_scopes;
}

ThreadScope::~ThreadScope() {
  allowed_threads = outer_;
  if (--open_scopes == 0) drop_large_scratch();
}

int thread_count() { return allowed_threads; }

void parallel_tasks(int64_t count, FunctionRef<void(int64_t)> task) {
  run_tasks(allowed_threads, count, task);
}

void parallel_for(int64_t count, int64_t grain, FunctionRef<void(int64_t, int64_t)> body) {
  if (count <= 0) return;
  if (allowed_threads == 1 || count / 2 < std::max<int64_t>(grain, 1)) return body(0, count);
  const int64_t most = count / std::max<int64_t>(grain, 1);
  const int64_t threads = std::min<int64_t>(allowed_threads, most);
  const int64_t pieces = threads * std::clamp<int64_t>(most / threads / kGrainsPerPiece, 1, kPiecesPerThread);
  run_tasks(threads, pieces, [&](int64_t i) { body(count * i / pieces, count * (i + 1) / pieces); });
}

void* thread_scratch(size_t bytes, int slot) {
  std::unique_ptr<Block>& block = scratch_blocks()[slot];
  if (!block || block->size() < bytes) {
    block.reset();
    block = std::make_unique<Block>(bytes + bytes / 4);
    has_large_scratch |= block->size() > kMostKeptScratch;
  }
  forbid_access(block->data(), block->size());
  allow_access(block->data(), bytes);
  return block->data();
}

}  // namespace tercel
