#include "providers/cpu/cpu_provider.h"

#include "runtime/provider.h"

namespace tercel {
namespace {

class CpuProvider final : public Provider {
 public:
  std::string_view name() const override { return "CPUExecutionProvider"; }
  void lower(Graph&) const override {}
};

}  // namespace

std::shared_ptr<const Provider> make_cpu_provider(const CpuOptions&) {
  return std::make_shared<CpuProvider>();
}

}  // namespace tercel
