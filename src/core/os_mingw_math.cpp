// MinGW's runtime computes sines with x87 instructions, which are wrong for large arguments. These
// definitions take their place at link time, and call those of Windows itself.
#ifdef __MINGW32__

#include <windows.h>

namespace {

using Function = double (*)(double);

Function from_windows(const char* name) {
  return reinterpret_cast<Function>(
      reinterpret_cast<void*>(GetProcAddress(LoadLibraryW(L"ucrtbase.dll"), name)));
}

}  // namespace

#define TERCEL_FROM_WINDOWS(name)                                \
  static double windows_##name(double x) {                       \
    static const Function function = from_windows(#name);        \
    return function(x);                                          \
  }                                                              \
  extern "C" double name(double x) { return windows_##name(x); } \
  extern "C" float name##f(float x) { return static_cast<float>(windows_##name(x)); }

TERCEL_FROM_WINDOWS(sin)
TERCEL_FROM_WINDOWS(cos)
TERCEL_FROM_WINDOWS(tan)

#endif
