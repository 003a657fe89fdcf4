#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tercel {

/// Reads names by class from a list or a dictionary, as Python prints them or as JSON: {0: 'cat', 1: 'dog'}.
/// Gives none if the text is anything else.
std::vector<std::string> parse_labels(std::string_view text);

/// The whole numbers in a text such as "[17, 3]".
std::vector<int> parse_numbers(std::string_view text);

}  // namespace tercel
