#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace tercel {

/// A regular expression in RE2's dialect, which matches in linear time. Threads may share one.
class TextPattern {
 public:
  /// Fails if the expression is not valid, or if this build has no RE2.
  explicit TextPattern(std::string_view expression);

  bool matches_all_of(std::string_view text) const;
  /// The leftmost, longest match that starts at or after `start`, as a part of `text`.
  std::optional<std::string_view> find(std::string_view text, size_t start) const;

 private:
  struct Compiled;
  std::shared_ptr<const Compiled> compiled_;
  /// The expression if it is plain ASCII text, which is found without the automaton; else empty.
  std::string literal_;
};

}  // namespace tercel
