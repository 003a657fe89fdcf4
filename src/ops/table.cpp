#include "ops/table.h"

namespace tercel {

// The build lists one family for each `std::span<const OpDef> NAME_operators()` that a file here defines.
#define TERCEL_FAMILY(name) std::span<const OpDef> name##_operators();
#include "ops/families.inc"
#undef TERCEL_FAMILY

namespace {

using Key = std::pair<std::string_view, std::string_view>;
Key key_of(const OpDef* op) { return {op->domain, op->name}; }

}  // namespace

std::span<const OpDef* const> all_operators() {
  static const std::vector<const OpDef*> table = [] {
    std::vector<const OpDef*> ops;
#define TERCEL_FAMILY(name) \
  for (const OpDef& op : name##_operators()) ops.push_back(&op);
#include "ops/families.inc"
    std::sort(ops.begin(), ops.end(), [](const OpDef* a, const OpDef* b) { return key_of(a) < key_of(b); });
    return ops;
  }();
  return table;
}

const OpDef* find_operator(std::string_view domain, std::string_view name) {
  const auto table = all_operators();
  const Key key = {domain, name};
  const auto found = std::lower_bound(table.begin(), table.end(), key,
                                      [](const OpDef* op, const Key& k) { return key_of(op) < k; });
  return found != table.end() && key_of(*found) == key ? *found : nullptr;
}

const OpDef& require_operator(std::string_view qualified_name) {
  const size_t dot = qualified_name.rfind('.');
  const OpDef* op = find_operator(qualified_name.substr(0, dot == std::string_view::npos ? 0 : dot),
                                  qualified_name.substr(dot + 1));
  TERCEL_CHECK(op, ErrorCode::Unsupported, "this build has no operator {}", qualified_name);
  return *op;
}

}  // namespace tercel
