#include "tercel/operators.h"

#include "ops/table.h"

namespace tercel {

std::vector<OperatorInfo> builtin_operators() {
  const auto count = [](Arity arity) {
    return OperatorInfo::Count{arity.least,
                               arity.most == kVariadic ? std::nullopt : std::optional(arity.most)};
  };
  std::vector<OperatorInfo> operators;
  for (const OpDef* op : all_operators()) {
    if (op->domain == kTercelDomain) continue;
    operators.push_back({op->domain, op->name, op->since, count(op->inputs), count(op->outputs)});
  }
  return operators;
}

}  // namespace tercel
