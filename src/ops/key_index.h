#pragma once

#include <unordered_map>

#include "core/convert.h"

namespace tercel {

/// Finds strings or numbers in a list. All NaNs are one key, and so are both zeros. Of equal keys the last
/// counts.
class KeyIndex {
 public:
  static constexpr int64_t kAbsent = -1;

  explicit KeyIndex(const Tensor& keys);

  /// The position in the list of each element of a dense tensor. Among integer keys, a float is truncated.
  Shape find(const Tensor& wanted) const;

 private:
  DType dtype_;
  std::unordered_map<std::string, int64_t> texts_;
  std::unordered_map<int64_t, int64_t> numbers_;
};

}  // namespace tercel
