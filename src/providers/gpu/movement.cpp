// Views, and the operators that move or blend elements by position.
#include "ops/nn/resize.h"
#include "providers/gpu/lowering.h"

namespace tercel::gpu {
namespace {

void lower_view(Lowering& lowering) {
  TERCEL_CHECK(lowering.give_views(), ErrorCode::Failed, "it is no view of its input");
}

/// Each input's own kernel writes straight into its slice.
void lower_concat(Lowering& lowering) {
  const Array output = lowering.allocate_result();
  const int axis = normalize_axis(lowering.node().attributes.integer("axis", 1), output.rank());
  Array slice = output;
  for (int i = 0; i < lowering.node().input_count(); ++i) {
    const Term term = lowering.term(i);
    if (element_count(term.shape) == 0) continue;
    slice.shape = term.shape;
    lowering.write(term, slice);
    slice.offset += term.shape[axis] * output.strides[axis];
  }
  lowering.give(output);
}

void lower_gather(Lowering& lowering) {
  if (lowering.give_views()) return;
  const Array data = lowering.array(0);
  const Array indices = lowering.array(1);
  const int axis = normalize_axis(lowering.node().attributes.integer("axis", 0), data.rank());
  const auto fault =
      lowering.fault(format("an index is out of range for an axis of size {}", data.shape[axis]));
  const auto pick = [=](Shader& shader, const Code& index, const Code&) {
    const Array inner = data.axes(axis + 1);
    const Code row = shader.let("{} / {}", index, shader.integer(inner.size()));
    const Code count = shader.integer(indices.size());
    const Code size = shader.integer(data.shape[axis]);
    const Code given =
        shader.load_integer(indices.storage, shader.offset(indices, shader.let("{} % {}", row, count)));
    const Code position = shader.var(format("select({0}, {0} + {1}, {0} < 0)", given, size));
    shader.when(format("({0} < 0) || ({0} >= {1})", position, size), [&] {
      fault(shader);
      shader.line("{} = 0;", position);
    });
    const Code outer = shader.offset(data.axes(0, axis), shader.let("{} / {}", row, count));
    const Code within = shader.offset(inner, shader.let("{} % {}", index, shader.integer(inner.size())));
    return shader.load(data.storage, format("{} + {} * {} + {}", outer, position,
                                            shader.integer(data.strides[axis]), within));
  };
  lowering.give(Term{lowering.shape(), 3, nullptr, pick, 1});
}

/// The tables of the axes that a Resize changes, end to end.
struct Resampling {
  struct Axis {
    int64_t start, taps, outputs, inner;
  };

  Storage* input;
  /// Offsets in the input. An output that is extrapolated has kOutside for its first.
  Storage* sources;
  /// Null for nearest.
  Storage* weights;
  std::vector<Axis> axes;
  static constexpr int32_t kOutside = -(1 << 30);

  void add_taps(Shader& shader, size_t level, const Code& index, const Code& offset, const Code& weight,
                const Code& sum, const Code& is_outside) const {
    if (level == axes.size()) return shader.line("{} += {} * {};", sum, weight, shader.load(input, offset));
    const Axis& axis = axes[level];
    const Code taps = shader.integer(axis.taps);
    const Code first = shader.let("{} + {} / {} % {} * {}", shader.integer(axis.start), index,
                                  shader.integer(axis.inner), shader.integer(axis.outputs), taps);
    shader.loop(first, format("{} + {}", first, taps), 1, [&](const Code& tap) {
      const Code source = shader.load_integer(sources, tap);
      shader.line("if ({} == {}) {{ {} = true; break; }}", source, kOutside, is_outside);
      add_taps(shader, level + 1, index, shader.let("{} + {}", offset, source),
               weights ? shader.let("{} * {}", weight, shader.load(weights, tap)) : weight, sum, is_outside);
    });
  }
};

void lower_resize(Lowering& lowering) {
  const Node& node = lowering.node();
  const Shape& shape = lowering.shape();
  const Array input = lowering.array(0);
  const auto tables = resize_tables(node, input.shape, [&](int index) { return lowering.host(index); });
  Array kept = {input.storage, shape, input.strides, input.offset};
  Resampling resampling = {input.storage};
  std::vector<int32_t> sources;
  std::vector<float> weights;
  for (int i = 0; i < input.rank(); ++i) {
    const ResizeAxis& table = tables[i];
    if (table.is_identity) continue;
    kept.strides[i] = 0;
    const int64_t start = std::ssize(sources);
    resampling.axes.push_back({start, table.taps, shape[i], element_count(shape, i + 1, input.rank())});
    for (const int64_t source : table.sources)
      sources.push_back(static_cast<int32_t>(source * input.strides[i]));
    for (const double weight : table.weights) weights.push_back(static_cast<float>(weight));
    for (const int64_t output : table.outside) sources[start + output * table.taps] = Resampling::kOutside;
  }
  resampling.sources = lowering.table(Tensor::of(sources));
  if (resize_mode(node) != ResizeMode::Nearest) resampling.weights = lowering.table(Tensor::of(weights));
  const auto blend = [=, fill = node.attributes.number("extrapolation_value", 0)](
                         Shader& shader, const Code& index, const Code&) {
    const Code sum = shader.var("0.0f");
    const Code is_outside = shader.var("false");
    resampling.add_taps(shader, 0, index, shader.offset(kept, index), "1.0f", sum, is_outside);
    return shader.let("select({}, {}, {})", sum, shader.number(fill), is_outside);
  };
  lowering.give(Term{shape, 3, nullptr, blend, 1});
}

}  // namespace

std::span<const Rule> movement_rules() {
  static constexpr Rule rules[] = {
      {"Concat", "r", lower_concat},    {"Expand", "wh", lower_view},   {"Flatten", "w", lower_view},
      {"Gather", "ri", lower_gather},   {"Identity", "w", lower_view},  {"Reshape", "wh", lower_view},
      {"Resize", "fh", lower_resize},   {"Slice", "wh", lower_view},    {"Split", "wh", lower_view},
      {"Squeeze", "wh", lower_view},    {"Transpose", "w", lower_view}, {"Unsqueeze", "wh", lower_view},
      {"Upsample", "fh", lower_resize},
  };
  return rules;
}

}  // namespace tercel::gpu
