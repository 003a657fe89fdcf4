// What the functions of the C interface share.
#pragma once

#include "core/check.h"
#include "core/function_ref.h"
#include "tercel/c_api.h"
#include "tercel/session.h"

struct TercelSession {
  tercel::Session session;
  /// The last run's arguments, whose shapes the next one reuses.
  std::vector<tercel::Value> inputs = {}, outputs = {};
  /// By output, the results that the caller gave no memory for.
  std::vector<tercel::Value> held = {};
};

namespace tercel {

/// Runs the body of a call, turning what it throws into a status and the thread's last error.
TercelStatus status_of(FunctionRef<void()> body) noexcept;

template <class T>
T& required(T* pointer, std::string_view name) {
  TERCEL_CHECK(pointer, "{} is NULL", name);
  return *pointer;
}

}  // namespace tercel
