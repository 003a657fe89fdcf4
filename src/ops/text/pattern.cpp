#include "ops/text/pattern.h"

#include <algorithm>

#include "core/check.h"

#ifdef TERCEL_HAS_RE2
#include <re2/re2.h>
#endif

namespace tercel {

#ifdef TERCEL_HAS_RE2

struct TextPattern::Compiled : RE2 {
  using RE2::RE2;
};

TextPattern::TextPattern(std::string_view expression) {
  RE2::Options options;
  options.set_log_errors(false);
  options.set_longest_match(true);
  compiled_ =
      std::make_shared<const Compiled>(re2::StringPiece(expression.data(), expression.size()), options);
  TERCEL_CHECK(compiled_->ok(), ErrorCode::InvalidModel, "\"{}\" is not a valid regular expression: {}",
               expression, compiled_->error());
  const auto is_plain = [](char byte) {
    return static_cast<signed char>(byte) > 0 &&
           std::string_view(R"(\.+*?()|[]{}^$)").find(byte) == std::string_view::npos;
  };
  if (std::all_of(expression.begin(), expression.end(), is_plain)) literal_ = expression;
}

bool TextPattern::matches_all_of(std::string_view text) const {
  return compiled_->Match({text.data(), text.size()}, 0, text.size(), RE2::ANCHOR_BOTH, nullptr, 0);
}

std::optional<std::string_view> TextPattern::find(std::string_view text, size_t start) const {
  if (!literal_.empty()) {
    const size_t position = text.find(literal_, start);
    return position == std::string_view::npos ? std::nullopt
                                              : std::optional(text.substr(position, literal_.size()));
  }
  re2::StringPiece match;
  if (!compiled_->Match({text.data(), text.size()}, start, text.size(), RE2::UNANCHORED, &match, 1))
    return std::nullopt;
  return std::string_view(match.data(), match.size());
}

#else

TextPattern::TextPattern(std::string_view) {
  fail(ErrorCode::Unsupported, "this build has no regular expressions; build with TERCEL_TEXT=ON and RE2");
}
bool TextPattern::matches_all_of(std::string_view) const { return false; }
std::optional<std::string_view> TextPattern::find(std::string_view, size_t) const { return std::nullopt; }

#endif

}  // namespace tercel
