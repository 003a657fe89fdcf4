#include "tercel/optimize.h"

#include "core/parallel.h"
#include "tools/as_written.h"
#include "tools/slimming.h"

namespace tercel {

SaveReport optimize_model(const std::string& from, const std::string& to, const OptimizeOptions& options) {
  const ThreadScope threads(options.threads);
  const auto stage = [&](std::string_view name, size_t done) {
    if (options.progress) options.progress(name, done, 3);
  };
  stage("reading", 0);
  EditedModel edited(from);
  Model& model = edited.model;
  edited.fix(options.sizes);
  if (options.freeze_defaults) freeze_defaults(model.graph);
  for (const auto& change : options.metadata) {
    std::erase_if(model.metadata, [&](const auto& entry) { return entry.first == change.first; });
    if (change.second) model.metadata.emplace_back(change.first, *change.second);
  }
  stage("rewriting", 1);
  const int opset = standard_opset(model);
  if (options.simplify || options.float16) edited.prepare();
  if (options.simplify) slim(model.graph, opset);
  if (options.float16) {
    TERCEL_CHECK(opset == 0 || opset >= 7, ErrorCode::Unsupported,
                 "float16 needs opset 7 or later, but the model has {}", opset);
    convert_to_float16(model.graph);
  }
  stage("writing", 2);
  return edited.save(to, options.external_data);
}

}  // namespace tercel
