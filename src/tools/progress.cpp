#include "tercel/progress.h"

#include <cstdio>

#include "core/check.h"
#include "core/os_files.h"

namespace tercel {

Progress progress_bar() {
  if (!os::standard_error_is_terminal()) return {};
  struct Line {
    ~Line() { draw(""); }
    static void draw(const std::string& text) { std::fprintf(stderr, "\r%s\033[K", text.c_str()); }
  };
  return [line = std::make_shared<Line>()](std::string_view stage, size_t done, size_t total) {
    constexpr size_t kWidth = 30;
    const std::string bar(kWidth * done / std::max<size_t>(total, 1), '#');
    line->draw(format("[{:<{}}] {} {}/{}", bar, kWidth, stage, done, total));
  };
}

}  // namespace tercel
