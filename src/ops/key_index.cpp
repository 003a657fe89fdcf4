#include "ops/key_index.h"

#include <bit>
#include <cmath>

namespace tercel {
namespace {

/// An integer for each number, equal where the numbers are as keys of the type `key_type`.
Shape codes_of(const Tensor& numbers, DType key_type) {
  if (!is_float(key_type)) return to_vector<int64_t>(numbers);
  Shape codes;
  codes.reserve(numbers.size());
  for (const double value : to_vector<double>(cast(numbers, key_type)))
    codes.push_back(std::isnan(value) ? -1 : std::bit_cast<int64_t>(value == 0 ? 0.0 : value));
  return codes;
}

}  // namespace

KeyIndex::KeyIndex(const Tensor& keys) : dtype_(keys.dtype()) {
  int64_t position = 0;
  if (dtype_ == DType::String) {
    for (const std::string& key : keys.span<const std::string>()) texts_[key] = position++;
  } else {
    for (const int64_t code : codes_of(keys, dtype_)) numbers_[code] = position++;
  }
}

Shape KeyIndex::find(const Tensor& wanted) const {
  TERCEL_CHECK((dtype_ == DType::String) == (wanted.dtype() == DType::String),
               "the keys are {}, but the input is {}", dtype_, wanted);
  const auto position_of = [](const auto& table, const auto& key) {
    const auto found = table.find(key);
    return found == table.end() ? kAbsent : found->second;
  };
  if (dtype_ == DType::String) {
    Shape positions;
    positions.reserve(wanted.size());
    for (const std::string& key : wanted.span<const std::string>())
      positions.push_back(position_of(texts_, key));
    return positions;
  }
  Shape positions = codes_of(wanted, dtype_);
  for (int64_t& code : positions) code = position_of(numbers_, code);
  if (is_float(wanted.dtype()) && !is_float(dtype_)) {
    // A float that no integer is near would otherwise find whichever one it is converted to.
    const auto values = to_vector<double>(wanted);
    for (size_t i = 0; i < values.size(); ++i)
      positions[i] = std::abs(values[i]) < 0x1p63 ? positions[i] : kAbsent;
  }
  return positions;
}

}  // namespace tercel
