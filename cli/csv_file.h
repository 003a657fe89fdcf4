#pragma once

#include "tercel/table.h"

namespace tercel::cli {

bool is_csv(std::string_view path);

struct CsvFile {
  Rows rows;
  char delimiter = ',';

  /// Takes UTF-8, with whichever of comma, semicolon and tab divides the most rows.
  static CsvFile read(const std::string& path);
  std::string text() const;
};

}  // namespace tercel::cli
