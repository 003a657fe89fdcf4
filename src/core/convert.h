// Conversion between numeric element types.
#pragma once

#include <optional>

#include "core/shape.h"

namespace tercel {

struct ConvertOptions {
  /// For the 8-bit floats: whether a value beyond the range becomes the largest one, as in ONNX's Cast.
  bool saturate = true;
  /// How a value becomes a Float8E8M0.
  enum class Rounding : uint8_t { Up, Down, Nearest } exponent_rounding = Rounding::Up;
};

/// Converts `count` numbers (not strings) as ONNX's Cast does. `from` may be unaligned.
void convert(const void* from, DType from_type, void* to, DType to_type, int64_t count,
             ConvertOptions options = {});
/// Converts into a dense tensor of as many elements, on several threads if there are many.
void convert(const Tensor& from, const Tensor& to, ConvertOptions options = {});
/// A dense, aligned tensor of `dtype`: `tensor` itself if it is one already.
Tensor cast(const Tensor& tensor, DType dtype);

template <class T>
std::vector<T> to_vector(const Tensor& tensor) {
  const Tensor typed = cast(tensor, dtype_of<T>());
  return {typed.data<T>(), typed.data<T>() + typed.size()};
}

/// The only element of a tensor, as a T.
template <class T>
T to_scalar(const Tensor& tensor) {
  TERCEL_CHECK(tensor.size() == 1, "expected a single value, but got {}", tensor);
  T value{};
  convert(tensor.raw(), tensor.dtype(), &value, dtype_of<T>(), 1);
  return value;
}

/// Calls `function(T{})` with the one of `Types` that is `dtype`, or fails.
template <class... Types, class Function>
void dispatch(DType dtype, const Function& function) {
  const bool found = ((dtype == dtype_of<Types>() && (function(Types{}), true)) || ...);
  TERCEL_CHECK(found, "{} elements are not allowed here", dtype);
}

}  // namespace tercel
