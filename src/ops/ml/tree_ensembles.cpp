// The tree ensembles, walked one row and one branch at a time, in double precision.
#include "core/parallel.h"
#include "ops/ml/forest.h"
#include "ops/table.h"

namespace tercel {
namespace {

/// Rows go through each tree in blocks, so that the tree stays in the cache.
constexpr int64_t kBlockRows = 128;

void infer_ensemble(InferContext& context) {
  Type& scores = infer_outcome(context);
  if (context.node.op_type != "TreeEnsembleClassifier")
    scores.shape->back() = context.attributes.integer("n_targets", 1);
  if (context.node.op_type != "TreeEnsemble") return;
  scores.dtype = context.dtype(0);
  TERCEL_CHECK(is_float(scores.dtype) || scores.dtype == DType::Undefined, "expected floats, but {}",
               context.describe(0));
}

double combine(Forest::Aggregate aggregate, double so_far, double weight) {
  if (aggregate == Forest::Aggregate::Min) return std::min(so_far, weight);
  return aggregate == Forest::Aggregate::Max ? std::max(so_far, weight) : so_far + weight;
}

std::vector<double> raw_scores(const Forest& forest, const std::vector<double>& features, int64_t rows) {
  const int64_t width = std::ssize(features) / rows;
  const int64_t targets = forest.outcome.raw_columns();
  std::vector<double> scores(rows * targets);
  std::vector<uint8_t> has_vote(scores.size());
  for (const Forest::Link root : forest.roots) {
    for (int64_t row = 0; row < rows; ++row) {
      Forest::Link link = root;
      while (link >= 0) {
        const Forest::Split& split = forest.splits[link];
        link = forest.passes(split, features[row * width + split.feature]) ? split.if_true : split.if_false;
      }
      for (const Forest::Vote& vote : forest.votes_of(link)) {
        const int64_t i = row * targets + vote.target;
        scores[i] = has_vote[i] ? combine(forest.aggregate, scores[i], vote.weight) : vote.weight;
        has_vote[i] = 1;
      }
    }
  }
  for (size_t i = 0; i < scores.size(); ++i)
    scores[i] = scores[i] / forest.divisor() + forest.base_values[i % targets];
  return scores;
}

ReferenceKernel prepare_ensemble(const Node& node) {
  return [forest = std::make_shared<const Forest>(node)](RunContext& context) {
    const Tensor& input = context.input(0);
    Forest::check_features(input, forest->feature_count);
    const int64_t rows = row_count(input);
    const int64_t width = input.dim(-1);
    const bool gives_doubles = context.wants(0) && context.output(0).dtype() == DType::Float64;
    parallel_tasks(ceil_div(rows, kBlockRows), [&](int64_t block) {
      const int64_t first = block * kBlockRows;
      const int64_t count = std::min(kBlockRows, rows - first);
      const auto scores =
          raw_scores(*forest, to_vector<double>(input.view({count * width}, {1}, first * width)), count);
      if (gives_doubles) {
        forest->outcome.write(context, first, count, scores.data());
      } else {
        forest->outcome.write(context, first, count, std::vector<float>(scores.begin(), scores.end()).data());
      }
    });
  };
}

}  // namespace

std::span<const OpDef> tree_ensemble_operators() {
  static const OpDef ops[] = {
      {.name = "TreeEnsemble",
       .domain = kMlDomain,
       .since = 5,
       .infer = infer_ensemble,
       .prepare = prepare_ensemble,
       .widen = Widen::Floats},
      {.name = "TreeEnsembleClassifier",
       .domain = kMlDomain,
       .outputs = {1, 2},
       .infer = infer_ensemble,
       .prepare = prepare_ensemble},
      {.name = "TreeEnsembleRegressor",
       .domain = kMlDomain,
       .infer = infer_ensemble,
       .prepare = prepare_ensemble},
  };
  return ops;
}

}  // namespace tercel
