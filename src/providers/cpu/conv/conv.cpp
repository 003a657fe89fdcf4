#include "providers/cpu/conv/conv.h"

#include "ops/builder.h"
#include "ops/reference.h"
#include "passes/rewriter.h"
#include "providers/cpu/rules.h"

namespace tercel::cpu {

namespace {

/// Takes over the Mul of a squeeze-and-excite in front of a pointwise layer.
int absorb_gate(const Lowering& lowering, Node& node, const ConvLayer& layer) {
  Edge* gated = node.input(0);
  Node* product = gated->producer;
  if (!product || !product->is("Mul") || kernel_of(*product) || product->op->context || !gated->only_user() ||
      gated->type.rank() != 4 || !is_pointwise_conv(&node) || layer.weights.dim(1) == 1) {
    return -1;
  }
  const Dims& shape = *gated->type.shape;
  for (const int side : {0, 1}) {
    Edge* image = product->input(side);
    Edge* gate = product->input(1 - side);
    if (image->type.shape != shape || gate->type.shape != Dims{shape[0], shape[1], 1, 1}) continue;
    lowering.retire(*product, node);
    Graph::set_input(node, 0, image);
    return Lowering::add_input(node, gate, 3);
  }
  return -1;
}

/// Makes a layer with a few filters for each channel a depthwise one, by repeating the channels.
bool repeat_channels(const Lowering& lowering, Node& node, const Tensor& weights, int64_t groups) {
  constexpr int64_t kMostRepeats = 8;
  const int64_t repeats = weights.dim(0) / groups;
  Edge* image = node.input(0);
  if (weights.dim(1) != 1 || groups == 1 || repeats == 1 || repeats > kMostRepeats || weights.rank() > 4 ||
      image->type.rank() != weights.rank() || (*image->type.shape)[1] != groups) {
    return false;
  }
  Builder build(lowering.graph, &node);
  Shape factors(weights.rank() + 1, 1);
  factors[2] = repeats;
  Edge* repeated =
      build("Expand", {build("Unsqueeze", {image, build.integers({2})}), build.integers(factors)});
  Edge* shape = build("Concat",
                      {build("Shape", {image}, {{"end", int64_t{1}}}), build.integers({weights.dim(0)}),
                       build("Shape", {image}, {{"start", int64_t{2}}})},
                      {{"axis", int64_t{0}}});
  Graph::set_input(node, 0, build("Reshape", {repeated, shape}, {{"allowzero", int64_t{1}}}));
  node.attributes.set("group", weights.dim(0));
  return true;
}

/// Gives narrow groups as many filters as they have channels, by repeating each, and then drops the copies.
bool repeat_filters(const Lowering& lowering, Node& node, const Tensor& weights, int64_t groups) {
  constexpr int64_t kWidestGroup = 8;
  const int64_t channels = weights.dim(1), repeats = channels * groups / weights.dim(0);
  if (groups == 1 || repeats < 2 || kWidestGroup % channels != 0 ||
      repeats * weights.dim(0) != channels * groups)
    return false;
  Builder build(lowering.graph, &node);
  Shape sources;
  for (int64_t i = 0; i < channels * groups; ++i) sources.push_back(i / repeats);
  std::vector<Edge*> inputs = node.inputs;
  for (Edge*& input : std::span(inputs).subspan(1)) {
    if (input) input = build.constant(evaluate("Gather", {*input->constant, Tensor::of(sources)}));
  }
  Node& wide = build.node("Conv", inputs, node.attributes);
  lowering.replace(node.output(),
                   build("Slice", {wide.output(), build.integers({0}), build.integers({INT64_MAX}),
                                   build.integers({1}), build.integers({repeats})}));
  lowering.retire(node, wide);
  return lower_conv(lowering, wide);
}

}  // namespace

MatrixView filter_matrix(const Tensor& weights, int64_t groups, int64_t group) {
  const int64_t filters = weights.dim(0) / groups;
  const int64_t depth = weights.size() / weights.dim(0);
  return {static_cast<const float*>(weights.raw()) + group * filters * depth,
          depth,
          filters,
          1,
          depth,
          depth / weights.dim(1)};
}

PackedMatrix ConvLayer::pack(int64_t group, Arithmetic arithmetic, WeightMemory& memory,
                             bool for_few_rows) const {
  const MatrixView view = matrix(group);
  const auto part = [&](const float* values) { return values ? values + group * view.columns : nullptr; };
  return (for_few_rows ? pack_for_few_rows : pack_weights)(view, part(affine.factors_or_null()),
                                                           part(affine.bias_or_null()), arithmetic, memory);
}

std::string ConvLayer::describe_window() const { return cpu::describe_window(weights.shape(), window); }

bool is_pointwise(const Window& window) {
  return std::all_of(window.begin(), window.end(), [](const WindowAxis& axis) {
    return axis.kernel == 1 && axis.stride == 1 && axis.output == axis.input;
  });
}

std::string describe_window(const Shape& weights, const WindowAttributes& window) {
  const int64_t stride = *std::max_element(window.strides.begin(), window.strides.end());
  return join(std::span(weights).subspan(2), "x") + (stride > 1 ? format("/{}", stride) : "");
}

ConvGeometry::ConvGeometry(const Attributes& attributes, const Shape& weights)
    : weights(weights),
      channels(checked_mul(weights[1], attributes.integer("group", 1))),
      depth(element_count(std::span(weights).subspan(1))),
      window(attributes, static_cast<int>(weights.size()) - 2) {}

void ConvGeometry::check_input(const BindContext& context) const {
  const Tensor& input = context.input(0);
  if (input.rank() != std::ssize(weights) || input.dim(1) != channels) context.infer();
}

Window ConvGeometry::window_for(const Shape& input) const {
  return sliding_window(window, std::span(input).subspan(2), std::span(weights).subspan(2));
}

Shape ConvGeometry::output_for(const Shape& input, const Window& axes) const {
  Shape shape = {input[0], weights[0]};
  for (const WindowAxis& axis : axes) shape.push_back(axis.output);
  return shape;
}

BoundConv::BoundConv(BindContext& context, const ConvGeometry& geometry, const Epilogue& steps,
                     std::string_view label, bool in_place) {
  geometry.check_input(context);
  window = geometry.window_for(context.input(0).shape());
  shape = geometry.output_for(context.input(0).shape(), window);
  order = channels_last(static_cast<int>(shape.size()));
  epilogue = steps.bind(context, shape, order, in_place);
  context.describe(label,
                   2.0 * static_cast<double>(element_count(shape)) * static_cast<double>(geometry.depth));
}

const Tensor& channels_last_input(BindContext& context) {
  const Tensor& input = context.input(0);
  return input.dim(1) == 1 || input.stride(1) == 1 ? input
                                                   : context.dense_input(0, channels_last(input.rank()));
}

bool lower_conv(const Lowering& lowering, Node& node) {
  if (!node.is("Conv") || !is_float32(node.input(0)) || !is_float32(node.input(1))) return false;
  const Tensor* weights = constant_of(node.input(1));
  const Tensor* bias = constant_of(node.input(2));
  int64_t groups = node.attributes.integer("group", 1);
  if (!weights || (node.input(2) && !bias)) {
    if (!lower_unpacked_blend(lowering, node)) attach_kernel(node, make_unpacked_conv(node));
    return true;
  }
  if (weights->rank() < 3 || weights->size() == 0 || groups < 1 || weights->dim(0) % groups != 0 ||
      (bias && bias->size() != weights->dim(0))) {
    return false;
  }
  if (repeat_filters(lowering, node, *weights, groups)) return true;
  if (repeat_channels(lowering, node, *weights, groups)) groups = weights->dim(0);

  ConvLayer layer = {node, *weights, groups, WindowAttributes(node.attributes, weights->rank() - 2)};
  if (bias) layer.affine.bias = to_vector<float>(*bias);
  layer.affine.absorb(lowering, node, 1 - weights->rank(), weights->dim(0));
  layer.epilogue = Epilogue::absorb(lowering, node, 3);
  layer.gate = absorb_gate(lowering, node, layer);
  for (const auto make : {make_depthwise_conv, make_grouped_conv, make_patch_conv, make_stem_conv,
                          make_dilated_conv, make_winograd_conv, make_line_winograd_conv, make_direct_conv}) {
    if (auto kernel = make(lowering, layer)) {
      attach_kernel(node, std::move(kernel));
      break;
    }
  }
  absorb_input(lowering.graph, node, 1);
  return true;
}

}  // namespace tercel::cpu
