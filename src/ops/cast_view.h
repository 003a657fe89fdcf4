#pragma once

#include "core/convert.h"

namespace tercel {

/// As cast() of a kernel's input, but with no allocation if that has the type already. The input must then
/// outlive it.
class CastView {
 public:
  CastView(const Tensor& input, DType dtype)
      : borrowed_(input.dtype() == dtype ? &input : nullptr),
        owned_(borrowed_ ? Tensor() : cast(input, dtype)) {}
  explicit CastView(Tensor owned) : owned_(std::move(owned)) {}

  const Tensor& operator*() const { return borrowed_ ? *borrowed_ : owned_; }
  const Tensor* operator->() const { return &**this; }

 private:
  const Tensor* borrowed_ = nullptr;
  Tensor owned_;
};

}  // namespace tercel
