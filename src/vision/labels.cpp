#include "vision/labels.h"

#include <charconv>
#include <cstdint>
#include <optional>

namespace tercel {
namespace {

constexpr size_t kMostClasses = 1 << 20;

void append_utf8(std::string& text, uint32_t code) {
  const int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  constexpr uint8_t kLeads[] = {0, 0xC0, 0xE0, 0xF0};
  text += static_cast<char>(kLeads[more] | code >> 6 * more);
  for (int i = more - 1; i >= 0; --i) text += static_cast<char>(0x80 | (code >> 6 * i & 0x3F));
}

class Scanner {
 public:
  explicit Scanner(std::string_view text) : rest_(text) {}

  /// Passes over `symbol` if it is next.
  bool take(char symbol) {
    skip_spaces();
    if (!rest_.starts_with(symbol)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  std::optional<uint32_t> number(int base = 10, size_t most_digits = 10) {
    skip_spaces();
    uint32_t value = 0;
    const char* begin = rest_.data();
    const auto [end, error] =
        std::from_chars(begin, begin + std::min(most_digits, rest_.size()), value, base);
    if (error != std::errc()) return std::nullopt;
    rest_.remove_prefix(end - begin);
    return value;
  }

  std::optional<std::string> string() {
    const char quote = take('\'') ? '\'' : take('"') ? '"' : '\0';
    std::string text;
    while (quote && !rest_.empty()) {
      const char symbol = next();
      if (symbol == quote) return text;
      if (symbol != '\\') {
        text += symbol;
      } else if (const auto code = escaped()) {
        append_utf8(text, *code);
      } else {
        break;
      }
    }
    return std::nullopt;
  }

 private:
  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size())); }

  char next() {
    const char symbol = rest_.front();
    rest_.remove_prefix(1);
    return symbol;
  }

  /// The character that follows a backslash.
  std::optional<uint32_t> escaped() {
    if (rest_.empty()) return std::nullopt;
    const char kind = next();
    if (const size_t at = std::string_view("bfnrt").find(kind); at != std::string_view::npos)
      return "\b\f\n\r\t"[at];
    if (kind != 'x' && kind != 'u' && kind != 'U') return static_cast<uint8_t>(kind);
    const auto code = number(16, kind == 'x' ? 2 : kind == 'u' ? 4 : 8);
    if (!code || *code >> 10 != 0xD800 >> 10 || !rest_.starts_with("\\u")) return code;
    rest_.remove_prefix(2);  // JSON writes the characters beyond 16 bits as surrogate pairs.
    return 0x10000 + ((*code & 0x3FF) << 10 | (number(16, 4).value_or(0) & 0x3FF));
  }

  std::string_view rest_;
};

}  // namespace

std::vector<std::string> parse_labels(std::string_view text) {
  Scanner scanner(text);
  const bool keyed = scanner.take('{');
  if (!keyed && !scanner.take('[')) return {};
  std::vector<std::string> labels;
  do {
    size_t index = labels.size();
    if (keyed) {
      const bool quoted = scanner.take('"') || scanner.take('\'');
      index = scanner.number().value_or(kMostClasses);
      if ((quoted && !scanner.take('"') && !scanner.take('\'')) || !scanner.take(':')) return {};
    }
    std::optional<std::string> label = scanner.string();
    if (!label || index >= kMostClasses) return {};
    labels.resize(std::max(labels.size(), index + 1));
    labels[index] = std::move(*label);
  } while (scanner.take(','));
  if (!scanner.take(keyed ? '}' : ']')) return {};
  return labels;
}

std::vector<int> parse_numbers(std::string_view text) {
  constexpr size_t kMostDigits = 9;
  Scanner scanner(text);
  std::vector<int> numbers;
  while (scanner.take('[') || scanner.take('(') || scanner.take(',')) {
    if (const auto number = scanner.number(10, kMostDigits)) numbers.push_back(static_cast<int>(*number));
  }
  return numbers;
}

}  // namespace tercel
