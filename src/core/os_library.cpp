#include "core/os_library.h"

#include "core/check.h"

#if defined(_WIN32)
#include <windows.h>

#include <filesystem>
#elif !defined(__EMSCRIPTEN__)
#include <dlfcn.h>
#endif

namespace tercel::os {

#if defined(_WIN32)

std::string module_file(const std::string& name) { return "lib" + name + ".dll"; }

std::string own_folder() {
  HMODULE self = nullptr;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT,
                     reinterpret_cast<const wchar_t*>(&own_folder), &self);
  std::wstring path(32768, 0);
  path.resize(GetModuleFileNameW(self, path.data(), static_cast<DWORD>(path.size())));
  const std::u8string folder = std::filesystem::path(path).parent_path().u8string();
  return {folder.begin(), folder.end()};
}

void* load_library(const std::string& path) {
  const std::filesystem::path file = std::filesystem::absolute(std::u8string(path.begin(), path.end()));
  HMODULE library = LoadLibraryExW(file.c_str(), nullptr, LOAD_WITH_ALTERED_SEARCH_PATH);
  TERCEL_CHECK(library, ErrorCode::Unsupported, "cannot load {}: error {}", path, GetLastError());
  return library;
}

void* load_function(const std::string& path, const char* name) {
  void* function = reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(load_library(path)), name));
  TERCEL_CHECK(function, ErrorCode::Unsupported, "cannot load {}: error {}", path, GetLastError());
  return function;
}

#else

std::string module_file(const std::string& name) { return "lib" + name + ".so"; }

#if defined(__EMSCRIPTEN__)

std::string own_folder() { return "."; }

void* load_library(const std::string& path) {
  fail(ErrorCode::Unsupported, "cannot load {}: WebAssembly builds take no plug-ins", path);
}

void* load_function(const std::string& path, const char* /*name*/) { return load_library(path); }

#else

std::string own_folder() {
  Dl_info self = {};
  dladdr(reinterpret_cast<void*>(&own_folder), &self);
  const std::string path = self.dli_fname ? self.dli_fname : "";
  return path.find('/') == std::string::npos ? "." : path.substr(0, path.rfind('/'));
}

void* load_library(const std::string& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  TERCEL_CHECK(library, ErrorCode::Unsupported, "cannot load {}: {}", path, dlerror());
  return library;
}

void* load_function(const std::string& path, const char* name) {
  void* function = dlsym(load_library(path), name);
  TERCEL_CHECK(function, ErrorCode::Unsupported, "cannot load {}: {}", path, dlerror());
  return function;
}

#endif
#endif

}  // namespace tercel::os
