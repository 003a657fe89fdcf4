// ort_client LIBRARY MODEL VALUE...: loads a library as ONNX Runtime's Windows clients do, and a model by its
// wide-character path. Prints the output "y" for the vector "x".
#include <windows.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cwchar>
#include <vector>

namespace {

/// Positions in OrtApi.
enum Entry : uint8_t {
  kGetErrorMessage = 2,
  kCreateEnv = 3,
  kCreateSession = 7,
  kRun = 9,
  kCreateSessionOptions = 10,
  kCreateTensorWithDataAsOrtValue = 49,
  kGetTensorMutableData = 51,
  kCreateCpuMemoryInfo = 69,
};

void* const* api = nullptr;

template <class... Arguments>
void call(Entry entry, Arguments... arguments) {
  void* status = reinterpret_cast<void* (*)(Arguments...)>(api[entry])(arguments...);
  if (!status) return;
  std::fputs(reinterpret_cast<const char* (*)(void*)>(api[kGetErrorMessage])(status), stderr);
  std::exit(1);
}

template <class... Arguments>
void* get(Entry entry, Arguments... arguments) {
  void* result = nullptr;
  call(entry, arguments..., &result);
  return result;
}

}  // namespace

int wmain(int count, wchar_t** arguments) {
  constexpr int kVersion = 14, kWarnings = 2, kFloat = 1;
  const HMODULE library = LoadLibraryW(arguments[1]);
  const auto base = reinterpret_cast<void* const* (*)()>(GetProcAddress(library, "OrtGetApiBase"));
  if (!base) return 2;
  api = reinterpret_cast<void* const* (*)(uint32_t)>(base()[0])(kVersion);

  void* session =
      get(kCreateSession, get(kCreateEnv, kWarnings, "test"), arguments[2], get(kCreateSessionOptions));
  std::vector<float> x;
  for (int i = 3; i < count; ++i) x.push_back(std::wcstof(arguments[i], nullptr));
  const auto size = static_cast<int64_t>(x.size());
  void* input = get(kCreateTensorWithDataAsOrtValue, get(kCreateCpuMemoryInfo, 0, 0), x.data(),
                    x.size() * sizeof x[0], &size, size_t{1}, kFloat);
  const char *input_name = "x", *output_name = "y";
  void* output = get(kRun, session, nullptr, &input_name, &input, size_t{1}, &output_name, size_t{1});
  const auto* y = static_cast<const float*>(get(kGetTensorMutableData, output));
  for (int64_t i = 0; i < size; ++i) std::printf("%g\n", y[i]);
  FreeLibrary(library);
  return 0;
}
