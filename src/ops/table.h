// The table of operators.
#pragma once

#include "ops/op.h"

namespace tercel {

inline constexpr std::string_view kMlDomain = "ai.onnx.ml";
inline constexpr std::string_view kMicrosoftDomain = "com.microsoft";
inline constexpr std::string_view kTercelDomain = "tercel";

/// Every built-in operator, ordered by domain and name.
std::span<const OpDef* const> all_operators();
/// Null if there is none.
const OpDef* find_operator(std::string_view domain, std::string_view name);
/// Looks up "Add", or "com.microsoft.Gelu" for another domain; fails if there is none.
const OpDef& require_operator(std::string_view qualified_name);

}  // namespace tercel
