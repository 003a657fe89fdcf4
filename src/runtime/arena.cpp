#include "runtime/arena.h"

#include <map>
#include <set>

#include "core/shape.h"

namespace tercel {
namespace {

/// Best-fit allocation of offsets, below a top that rises as needed.
class Gaps {
 public:
  size_t take(size_t bytes) {
    const auto best = by_size_.lower_bound({bytes, 0});
    if (best != by_size_.end()) {
      const auto [size, offset] = *best;
      erase(offset, size);
      if (size > bytes) insert(offset + bytes, size - bytes);
      return offset;
    }
    size_t offset = top_;
    if (!by_offset_.empty()) {
      const auto [start, size] = *by_offset_.rbegin();
      if (start + size == top_) erase(offset = start, size);
    }
    top_ = checked_add(offset, bytes);
    return offset;
  }

  void give_back(size_t offset, size_t bytes) {
    if (const auto after = by_offset_.find(offset + bytes); after != by_offset_.end()) {
      bytes += after->second;
      erase(after->first, after->second);
    }
    if (const auto after = by_offset_.lower_bound(offset); after != by_offset_.begin()) {
      const auto [start, size] = *std::prev(after);
      if (start + size == offset) {
        erase(offset = start, size);
        bytes += size;
      }
    }
    insert(offset, bytes);
  }

  size_t top() const { return top_; }

 private:
  void insert(size_t offset, size_t size) {
    by_offset_[offset] = size;
    by_size_.insert({size, offset});
  }

  void erase(size_t offset, size_t size) {
    by_offset_.erase(offset);
    by_size_.erase({size, offset});
  }

  std::map<size_t, size_t> by_offset_;
  std::set<std::pair<size_t, size_t>> by_size_;
  size_t top_ = 0;
};

/// Gives each lease an offset, and returns the size of the whole.
size_t lay_out(std::vector<Lease*> starting) {
  std::vector<Lease*> ending = starting;
  std::sort(starting.begin(), starting.end(), [](Lease* a, Lease* b) { return a->first < b->first; });
  std::sort(ending.begin(), ending.end(), [](Lease* a, Lease* b) { return a->last < b->last; });
  Gaps gaps;
  auto ended = ending.begin();
  for (Lease* lease : starting) {
    for (; (*ended)->last < lease->first; ++ended) gaps.give_back((*ended)->offset, (*ended)->capacity);
    lease->offset = gaps.take(lease->capacity);
  }
  return gaps.top();
}

}  // namespace

void Arena::plan(std::span<Lease* const> leases) {
  // An arena this large is given back once a run needs only a small share of it.
  constexpr size_t kWorthShrinking = size_t{64} << 20;
  constexpr double kSmallShare = 0.125;
  // From here up an arena is rounded to a size that gets huge pages, which do not collide in the cache.
  constexpr size_t kWorthHugePages = size_t{512} << 10;

  bool all_fit = block_ != nullptr;
  double needed = 0;
  double reserved = 0;
  for (const Lease* lease : leases) {
    all_fit &= lease->bytes == 0 || lease->fits();
    needed += static_cast<double>(lease->bytes);
    reserved += static_cast<double>(lease->capacity);
  }
  const bool shrinks = block_ && block_->size() > kWorthShrinking && needed < reserved * kSmallShare;
  if (all_fit && !shrinks) return;

  std::vector<Lease*> used;
  for (Lease* lease : leases) {
    if (shrinks || lease->bytes == 0) lease->capacity = 0;
    if (lease->bytes > lease->capacity) {
      lease->capacity = round_up(std::max(lease->bytes, lease->capacity + lease->capacity / 2), kAlignment);
    }
    lease->planned_first = lease->first;
    lease->planned_last = lease->last;
    if (lease->capacity > 0) used.push_back(lease);
  }
  const size_t bytes = lay_out(std::move(used));
  if (block_ && !shrinks && bytes <= block_->size()) return;
  block_.reset();
  block_ = std::make_unique<Block>(bytes < kWorthHugePages ? bytes : std::max(bytes, kLargeBlock));
}

}  // namespace tercel
