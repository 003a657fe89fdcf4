// Printing for people and for programs.
#pragma once

#include <fmt/format.h>

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

namespace tercel::cli {

using Json = nlohmann::ordered_json;

inline constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

/// Bytes that are not UTF-8 become U+FFFD.
std::string to_text(const Json& json, int indent = 2);
/// Replaces control characters, with which a model's names could steer the terminal.
std::string printable(std::string text, bool keep_lines = false);
inline void print_line(std::string text) { fmt::print("{}\n", printable(std::move(text))); }
/// A file of UTF-8, without its byte order mark.
std::string read_text(const std::string& path);
/// "1.25 M" and `unit`, in powers of 1000.
std::string with_prefix(double amount, std::string_view unit = "");

class Table {
 public:
  /// A letter for each column: 'l' aligns it left and 'r' right.
  explicit Table(std::string alignment) : alignment_(std::move(alignment)) {}

  void add(std::vector<std::string> row) { rows_.push_back(std::move(row)); }
  /// Under a `title`, the table is indented, and left out if it is empty.
  void print(std::string_view title = {}) const;

 private:
  std::string alignment_;
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace tercel::cli
