#pragma once

#include <stdexcept>
#include <string>

#if defined(_WIN32) && defined(TERCEL_BUILDING)
#define TERCEL_API __declspec(dllexport)
#elif defined(_WIN32)
#define TERCEL_API
#else
#define TERCEL_API __attribute__((visibility("default")))
#endif

namespace tercel {

enum class ErrorCode {
  InvalidArgument,  ///< A wrong input, option or call.
  InvalidFile,      ///< Bytes that are not the format that they should be.
  InvalidModel,     ///< Well-formed ONNX that breaks the specification.
  NoSuchFile,
  Unsupported,  ///< Valid, but beyond what this build can run.
  OutOfMemory,
  Cancelled,
  Failed,
};

/// The one exception type that Tercel throws. Its text says where, what, and what to do.
class TERCEL_API Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}
  ErrorCode code() const { return code_; }

 private:
  ErrorCode code_;
};

}  // namespace tercel
