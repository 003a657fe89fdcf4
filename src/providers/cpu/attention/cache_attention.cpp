// Attention on a cache in its stored type. A few tokens read the cache directly, and a prompt first
// converts the valid rows to float32.
#include "ops/language/cache_attention.h"

#include "ops/reference.h"
#include "ops/table.h"
#include "providers/cpu/attention/prompt.h"
#include "providers/cpu/attention/rules.h"
#include "providers/cpu/machine/split.h"
#include "runtime/reference_step.h"

namespace tercel::cpu {
namespace {

void widen_valid_rows(const Tensor& cache, const Tensor& wide, const Tensor* counts) {
  if (&cache == &wide) return;
  int64_t rows = counts ? 0 : cache.dim(2);
  for (int64_t batch = 0; counts && batch < counts->size(); ++batch)
    rows = std::clamp(batch_integer(*counts, batch), rows, cache.dim(2));
  split_each(cache.dim(0) * cache.dim(1), Machine::pass_over(rows * wide.dim(3)), [&](int64_t i) {
    kernels<DecodingKernels>().widen(cache_rows(cache, i / cache.dim(1), i % cache.dim(1), 0), rows,
                                     {wide.data<float>() + i * wide.dim(2) * wide.dim(3), wide.dim(3)});
  });
}

class CacheAttention final : public Kernel {
 public:
  explicit CacheAttention(const Node& node)
      : options_(AttentionOptions::of(node.attributes)), reference_(reference_kernel(node)) {}

  Work bind(BindContext& context) const override {
    const InferContext types = context.infer();
    const Shape shape = output_shape(types);
    if (element_count(shape) == 0 || context.input(kAttentionKey).size() == 0)
      return bind_reference(context, types, reference_);
    if (Work work = bind_few_queries(context, options_, shape)) return work;
    const auto as_floats = [&](const Tensor* cache) -> const Tensor& {
      if (cache->dtype() == DType::Float32) return *cache;
      Shape wide = cache->shape();
      wide[3] *= numbers_per_element(cache->dtype());
      return context.scratch(DType::Float32, wide);
    };
    const auto optional = [&](int index) {
      return context.has(index) ? &context.dense_input(index) : nullptr;
    };
    const Tensor &keys = row_input(context, kAttentionKey), &values = row_input(context, kAttentionValue);
    const AttentionSources sources = {as_floats(&keys), as_floats(&values), optional(kAttentionSinks)};
    return [&keys, &values, sources, counts = optional(kAttentionKeyCounts),
            attend = bind_prompt(context, options_, shape, sources)] {
      widen_valid_rows(keys, sources.key, counts);
      widen_valid_rows(values, sources.value, counts);
      attend();
    };
  }

 private:
  AttentionOptions options_;
  ReferenceKernel reference_;
};

}  // namespace

bool lower_cache_attention(const Lowering& /*lowering*/, Node& node) {
  const auto is_readable = [&](int index) {
    const DType dtype = node.input(index)->type.dtype;
    return dtype == DType::Float32 || dtype == DType::Float16 || dtype == DType::Int8 ||
           dtype == DType::UInt8;
  };
  if (!node.is("CacheAttention", kTercelDomain) || node.output(1) || !is_readable(kAttentionKey) ||
      !is_readable(kAttentionValue))
    return false;
  attach_kernel(node, std::make_shared<CacheAttention>(node));
  return true;
}

}  // namespace tercel::cpu
