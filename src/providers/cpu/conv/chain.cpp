#include "providers/cpu/conv/chain.h"

#include <cstring>
#include <deque>

#include "core/parallel.h"
#include "providers/cpu/product.h"
#include "providers/cpu/rules.h"

namespace tercel::cpu {
namespace {

constexpr size_t kMostStages = 3;
constexpr int64_t kMostWeights = 80'000;

constexpr int64_t kMostSharedChannels = 1000;

struct Stage {
  std::shared_ptr<const ChainableConv> conv;
  Attributes attributes;
  Shape weights;
};

/// A chain on actual shapes.
class Bands {
 public:
  /// `layouts` has the output of each stage but the last.
  Bands(const std::vector<Stage>& stages, const Tensor& input,
        std::shared_ptr<const std::deque<Tensor>> layouts, const std::vector<Window>& windows)
      : input_(input), layouts_(std::move(layouts)), width_(windows.back()[1].output) {
    for (size_t i = 0; i < stages.size(); ++i) {
      const Tensor& source = i == 0 ? input : (*layouts_)[i - 1];
      parts_.push_back({stages[i].conv->bind_lines(source, windows[i]), windows[i][0],
                        stages[i].conv->epilogue.activation});
      work_ += static_cast<double>(element_count(stages[i].weights)) *
               static_cast<double>(windows[i][0].output * windows[i][1].output);
    }
    // As many lines as keep the buffers in the second-level cache, in steps that leave whole tiles.
    constexpr int64_t kBufferFloats = 64 << 10;
    band_ = 1;
    while (band_ < lines() && lay_out_buffers(band_ + 1) <= kBufferFloats) ++band_;
    buffer_floats_ = lay_out_buffers(band_);
  }

  void run(const Finish& finish) const {
    // Each share works out again the lines that it has in common with the one before, so they are few and
    // long.
    constexpr double kLeastWork = 200'000;
    constexpr double kUsualWork = 32'000'000;
    constexpr int64_t kFewestLines = 3;
    const int64_t all = input_.dim(0) * lines();
    const double work = work_ * static_cast<double>(input_.dim(0));
    const int64_t each = std::clamp<int64_t>(static_cast<int64_t>(work / kUsualWork) / thread_count(), 1, 4);
    const int64_t shares = std::clamp<int64_t>(
        std::min(all / kFewestLines, static_cast<int64_t>(work / kLeastWork)), 1, thread_count() * each);
    parallel_tasks(shares, [&](int64_t share) {
      const ThreadScope alone(1);
      const int64_t begin = all * share / shares;
      const int64_t end = all * (share + 1) / shares;
      for (int64_t image = begin / lines(); image * lines() < end; ++image) {
        run_lines(image, std::max<int64_t>(begin - image * lines(), 0),
                  std::min(end - image * lines(), lines()), finish);
      }
    });
  }

 private:
  struct Part {
    ChainableConv::Lines convolve;
    WindowAxis down;
    Activation activation;
    /// Of the buffer for its output.
    int64_t offset = 0;
  };
  using Range = WindowAxis::Range;

  int64_t lines() const { return parts_.back().down.output; }

  int64_t lay_out_buffers(int64_t band) {
    int64_t floats = 0;
    for (size_t i = parts_.size() - 1; i > 0; --i) {
      const WindowAxis& down = parts_[i].down;
      band = std::min((band - 1) * down.stride + down.extent(), down.input);
      parts_[i - 1].offset = floats;
      floats += round_up(band * (*layouts_)[i - 1].stride(2), kAlignment);
    }
    return floats;
  }

  void run_lines(int64_t image, int64_t begin, int64_t end, const Finish& finish) const {
    auto* buffers = static_cast<float*>(thread_scratch(buffer_floats_ * sizeof(float), kCallerScratch));
    const size_t last = parts_.size() - 1;
    const int64_t bands = ceil_div(end - begin, band_);
    Range held[kMostStages] = {};
    for (int64_t band = 0; band < bands; ++band) {
      Range wanted[kMostStages];
      wanted[last] = {begin + (end - begin) * band / bands, begin + (end - begin) * (band + 1) / bands};
      for (size_t i = last; i > 0; --i) {
        const WindowAxis& down = parts_[i].down;
        const int64_t top = std::clamp<int64_t>(down.source(wanted[i].begin, 0), 0, down.input);
        wanted[i - 1] = {
            top, std::clamp<int64_t>(down.source(wanted[i].end - 1, down.kernel - 1) + 1, top, down.input)};
      }
      const float* source = input_.data<float>() + image * input_.stride(0);
      for (size_t i = 0; i < last; ++i) {
        const Tensor& layout = (*layouts_)[i];
        const int64_t stride = layout.stride(2);
        float* buffer = buffers + parts_[i].offset;
        // The lines that the last band made and this one needs move to the front.
        const int64_t kept = std::max<int64_t>(held[i].end - wanted[i].begin, 0);
        if (kept > 0)
          std::memmove(buffer, buffer + (wanted[i].begin - held[i].begin) * stride,
                       kept * stride * sizeof(float));
        float* origin = buffer - wanted[i].begin * stride;
        if (kept < wanted[i].size()) {
          parts_[i].convolve(source, wanted[i].begin + kept, wanted[i].end,
                             {.output = {origin, layout.stride(3)}, .activation = parts_[i].activation}, 0);
        }
        held[i] = wanted[i];
        source = origin;
      }
      parts_[last].convolve(source, wanted[last].begin, wanted[last].end, finish, image * lines() * width_);
    }
  }

  const Tensor& input_;
  std::shared_ptr<const std::deque<Tensor>> layouts_;
  std::vector<Part> parts_;
  int64_t width_;
  /// Multiply-adds for each image.
  double work_ = 0;
  int64_t band_, buffer_floats_;
};

class Chain final : public Kernel {
 public:
  Chain(std::vector<Stage> stages, const Epilogue& epilogue)
      : stages_(std::move(stages)), epilogue_(epilogue) {
    for (const Stage& stage : stages_)
      label_ += label_.empty() ? stage.conv->label : "," + stage.conv->label.substr(4);
  }

  Work bind(BindContext& context) const override {
    context.infer();
    const Shape order = channels_last(4);
    Shape shape = context.input(0).shape();
    std::vector<Window> windows;
    auto layouts = std::make_shared<std::deque<Tensor>>();
    double operations = 0;
    for (const Stage& stage : stages_) {
      if (!windows.empty()) {
        const int64_t channels = stage.weights[1] * stage.attributes.integer("group", 1);
        TERCEL_CHECK(shape[1] == channels, "a later Conv expects {} input channels, but is given {}",
                     channels, shape[1]);
        // Pixels start on cache lines, where that does not waste too much.
        Shape padded = shape;
        if (shape[1] > 16) padded[1] = round_up(shape[1], 16);
        layouts->emplace_back(DType::Float32, shape, nullptr, nullptr, strides_in_order(padded, order));
      }
      windows.push_back(conv_window(stage.attributes, shape, stage.weights));
      shape = {shape[0], stage.weights[0], windows.back()[0].output, windows.back()[1].output};
      operations += 2.0 * static_cast<double>(shape[0] * shape[2] * shape[3]) *
                    static_cast<double>(element_count(stage.weights));
    }
    const BoundEpilogue epilogue = epilogue_.bind(context, shape, order, false);
    if (element_count(shape) == 0) return {};
    context.describe(label_, operations);
    return [epilogue,
            bands = Bands(stages_, stages_[0].conv->readable_input(context), std::move(layouts), windows)] {
      epilogue.run([&](const Finish& finish) { bands.run(finish); });
    };
  }

 private:
  std::vector<Stage> stages_;
  Epilogue epilogue_;
  std::string label_;
};

/// What decides whether a node is worth chaining.
struct Link {
  Node* node;
  Stage stage;
  bool is_depthwise;
  bool is_pointwise;
  /// Input lines that neighbouring output lines have in common.
  int64_t shared_lines;

  static std::optional<Link> of(Node* node) {
    auto conv =
        node && node->is("Conv") ? std::dynamic_pointer_cast<const ChainableConv>(kernel_of(*node)) : nullptr;
    if (!conv || !conv->can_chain() || node->input(1)->type.rank() != 4) return std::nullopt;
    const Shape weights = *to_shape(*node->input(1)->type.shape);
    const int64_t groups = node->attributes.integer("group", 1);
    const bool is_depthwise = weights[1] == 1 && weights[0] == groups;
    const WindowAttributes window(node->attributes, 2);
    // Padding beyond the kernel would leave bands with no input.
    const bool is_compact = window.dilations == Shape{1, 1} && window.strides[0] <= weights[2] &&
                            std::max(window.pads[0], window.pads[2]) < weights[2];
    // The weights are read once for each band.
    if (!is_compact || element_count(weights) > kMostWeights) return std::nullopt;
    return Link{node,
                {std::move(conv), node->attributes, weights},
                is_depthwise,
                weights[2] == 1 && weights[3] == 1,
                weights[2] - window.strides[0]};
  }

  bool has_operands() const { return stage.conv->epilogue.before >= 0 || stage.conv->epilogue.after >= 0; }
};

}  // namespace

bool lower_conv_chain(const Lowering& lowering, Node& node) {
  std::vector<Link> links;
  for (auto link = Link::of(&node); link && links.size() < kMostStages;) {
    // Neighbouring threads both work out the lines that a window shares, so only the second stage may add
    // one. A pointwise stage joins only the depthwise one that it narrows: the next widening starts the next
    // chain.
    if (!links.empty() && (link->node->input(0) != links.back().node->output() ||
                           (link->is_pointwise ? !links.back().is_depthwise : links.size() > 1)))
      break;
    // Wide layers have small maps, of which those lines are too large a share.
    if (!links.empty() && link->stage.weights[0] * link->shared_lines > kMostSharedChannels) break;
    links.push_back(*link);
    if (link->has_operands()) break;
    link = Link::of(link->node->output()->only_user());
  }
  if (links.size() < 2) return false;

  std::vector<Stage> stages;
  Epilogue epilogue = links.back().stage.conv->epilogue;
  for (Link& link : links) stages.push_back(std::move(link.stage));
  for (int* operand : {&epilogue.before, &epilogue.after}) {
    if (*operand >= 0) *operand = Lowering::add_input(node, links.back().node->inputs[*operand], 3);
  }
  for (const Link& link : std::span(links).subspan(1)) lowering.fuse(node, *link.node);
  attach_kernel(node, std::make_shared<Chain>(std::move(stages), epilogue));
  return true;
}

}  // namespace tercel::cpu
