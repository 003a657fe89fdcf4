#pragma once

#include <fast_float/fast_float.h>

#include <charconv>
#include <cmath>

namespace tercel {

/// As std::from_chars, which Apple's and Android's libc++ lack for floats. A float that is too small becomes
/// zero. One that is too large becomes infinite, and is reported as out of range.
template <class T>
std::from_chars_result read_number(const char* begin, const char* end, T& value) {
  if constexpr (std::is_floating_point_v<T>) {
    const auto [stop, error] = fast_float::from_chars(begin, end, value);
    if (error == std::errc::invalid_argument) return {begin, error};
    const bool is_in_digits = stop[-1] <= '9';
    return {stop, std::isinf(value) && is_in_digits ? std::errc::result_out_of_range : std::errc()};
  } else {
    return std::from_chars(begin, end, value);
  }
}

}  // namespace tercel
