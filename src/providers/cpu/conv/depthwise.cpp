// Convolution by sliding along lines: with one filter for each channel, in one or two dimensions, or of a
// picture.
#include "providers/cpu/kernels/depthwise.h"

#include "core/parallel.h"
#include "providers/cpu/conv/chain.h"
#include "providers/cpu/kernels/elementwise.h"
#include "providers/cpu/product.h"

namespace tercel::cpu {
namespace {

/// Multiply-adds that are worth another thread.
constexpr int64_t kGrain = 40'000;

struct Range {
  int64_t begin, end;
};

struct Filters {
  /// The bias, then a row for each tap.
  Tensor rows;
  int64_t count;
  /// As in DepthwiseLine.
  int64_t planes;
};

/// Such a convolution on actual sizes. It works down narrow columns of the image, so that the lines
/// which neighbouring outputs share are still in the first-level cache.
class Sweep {
 public:
  Sweep(const Filters& filters, const Tensor& input, const Window& window)
      : weights_(filters.rows),
        down_(window.size() == 2 ? window[0] : WindowAxis{}),
        across_(window.back()),
        channels_(filters.count),
        planes_(filters.planes),
        plane_stride_(input.stride(1)),
        line_stride_(input.rank() == 4 ? input.stride(2) : 0),
        pitch_(input.stride(-1)),
        // Whichever wastes less of the last strip.
        strip_(across_.kernel <= 7 && round_up(across_.output, 7) < round_up(across_.output, 8) ? 7 : 8) {
    constexpr int64_t kCachedFloats = 8000;
    const int64_t floats = kCachedFloats / ((down_.kernel + down_.stride) * across_.stride + 1);
    const int64_t slices = ceil_div(channels_, std::max<int64_t>(floats / strip_, 64));
    slice_ = round_up(ceil_div(channels_, slices), kLineFloats);
    column_ = std::max<int64_t>(floats / strip_ / slice_, across_.dilation) * strip_;
    if (planes_ > 0) slice_ = channels_, column_ = across_.output;
  }

  /// Line y of the output starts at row `first_row + y * width`.
  void convolve(const float* image, Range lines, Range pixels, Range channels, const Finish& finish,
                int64_t first_row) const {
    const bool finishes_later = finish.before.data || finish.after.data;
    const int64_t line_taps = across_.kernel * std::max<int64_t>(planes_, 1);
    DepthwiseLine line = {.line_step = down_.dilation * line_stride_,
                          .input_pitch = pitch_,
                          .input_width = across_.input,
                          .planes = planes_,
                          .plane_step = plane_stride_,
                          .weight_pitch = weights_.dim(1),
                          .kernel = across_.kernel,
                          .stride = across_.stride,
                          .dilation = across_.dilation,
                          .pad = across_.pad_begin,
                          .strip = strip_,
                          .activation = finishes_later ? Activation{} : finish.activation};
    const auto convolve_line = planes_ > 0 ? kernels<DepthwiseKernels>().convolve_picture
                                           : kernels<DepthwiseKernels>().convolve_line;
    for (int64_t c = channels.begin; c < channels.end; c += line.channels) {
      line.channels = channels.end - c < slice_ + kLineFloats ? channels.end - c : slice_;
      line.bias = weights_.data<float>() + c;
      for (int64_t x = pixels.begin; x < pixels.end; x += column_) {
        for (int64_t y = lines.begin; y < lines.end; ++y) {
          const int64_t top = down_.source(y, 0);
          const WindowAxis::Range taps = top >= 0 && top + down_.extent() <= down_.input
                                             ? WindowAxis::Range{0, down_.kernel}
                                             : down_.taps_inside(y);
          line.input = image + down_.source(y, taps.begin) * line_stride_ + (planes_ > 0 ? 0 : c);
          line.line_count = taps.size();
          line.weights = line.bias + (1 + taps.begin * line_taps) * line.weight_pitch;
          line.output = {finish.output.at(first_row + y * across_.output, c), finish.output.pitch};
          convolve_line(line, x, std::min(x + column_, pixels.end));
        }
      }
    }
    for (int64_t y = lines.begin; y < lines.end && finishes_later; ++y) {
      const int64_t row = first_row + y * across_.output + pixels.begin;
      kernels<ElementwiseKernels>().finish_rows({finish.output.at(row), finish.output.pitch},
                                                pixels.end - pixels.begin, channels_, finish, row);
    }
  }

  void convolve_lines(const float* image, Range lines, const Finish& finish, int64_t first_row) const {
    convolve(image, lines, {0, across_.output}, {0, channels_}, finish, first_row);
  }

  /// Shares the work out as the products before and after it do.
  void run(const Tensor& input, const Finish& finish) const {
    const int64_t images = input.dim(0);
    const int64_t pixels = down_.output * across_.output;
    const int64_t taps = down_.kernel * across_.kernel * std::max<int64_t>(planes_, 1);
    const auto image = [&](int64_t index) { return input.data<float>() + index * input.stride(0); };
    if (images * pixels < kFewestRowsPerThread * thread_count() && !finish.before.data &&
        !finish.after.data) {
      const int64_t groups = std::max<int64_t>(channels_ / kLineFloats, 1);
      parallel_for(
          groups, ceil_div(kGrain, images * pixels * taps * kLineFloats), [&](int64_t begin, int64_t end) {
            const Range channels = {begin * kLineFloats, end == groups ? channels_ : end * kLineFloats};
            for (int64_t i = 0; i < images; ++i)
              convolve(image(i), {0, down_.output}, {0, across_.output}, channels, finish, i * pixels);
          });
    } else if (images * down_.output < thread_count()) {
      parallel_for(ceil_div(across_.output, strip_), ceil_div(kGrain, strip_ * channels_ * taps),
                   [&](int64_t begin, int64_t end) {
                     const Range part = {begin * strip_, std::min(end * strip_, across_.output)};
                     for (int64_t i = 0; i < images; ++i)
                       convolve(image(i), {0, down_.output}, part, {0, channels_}, finish, i * pixels);
                   });
    } else {
      parallel_for(images * down_.output, ceil_div(kGrain, across_.output * channels_ * taps),
                   [&](int64_t begin, int64_t end) {
                     for (int64_t i = begin / down_.output; i * down_.output < end; ++i) {
                       const Range lines = {std::max<int64_t>(begin - i * down_.output, 0),
                                            std::min(end - i * down_.output, down_.output)};
                       fetch_borders(image(i), lines);
                       // Short sweeps keep the reads near enough in order for the hardware to fetch ahead.
                       constexpr int64_t kSweepLines = 14;
                       for (int64_t y = lines.begin; y < lines.end; y += kSweepLines) {
                         convolve_lines(image(i), {y, std::min(y + kSweepLines, lines.end)}, finish,
                                        i * pixels);
                       }
                     }
                   });
    }
  }

 private:
  /// The lines beyond a thread's share are in another core's cache, and slow to come one by one.
  void fetch_borders(const float* image, Range lines) const {
    const auto fetch = [&](int64_t begin, int64_t end) {
      for (int64_t y = std::max<int64_t>(begin, 0); y < std::min(end, down_.input); ++y) {
        for (int64_t x = 0; x < across_.input; ++x) {
          for (int64_t c = 0; c < channels_; c += kLineFloats)
            __builtin_prefetch(image + y * line_stride_ + x * pitch_ + c, 0, 2);
        }
      }
    };
    if (down_.dilation > 1 || planes_ > 0) return;
    fetch(down_.source(lines.begin, 0), lines.begin * down_.stride);
    fetch(lines.end * down_.stride, down_.source(lines.end - 1, down_.kernel));
  }

  const Tensor& weights_;
  WindowAxis down_, across_;
  int64_t channels_, planes_, plane_stride_, line_stride_, pitch_, strip_;
  /// The channels and pixels of one column.
  int64_t slice_, column_;
};

class DepthwiseConv final : public ChainableConv {
 public:
  DepthwiseConv(const Lowering& lowering, const ConvLayer& layer, int64_t planes)
      : ChainableConv(layer,
                      format("Conv {} {}", layer.describe_window(), planes > 0 ? "picture" : "depthwise")) {
    const int64_t count = layer.weights.dim(0);
    const int64_t depth = layer.weights.size() / count;
    const int64_t width = layer.weights.dim(-1);
    // Rows are an odd number of cache lines apart, so that the taps of a channel do not share a cache set.
    const int64_t pitch = odd_lines(count);
    filters_ = {lowering.memory.allocate(DType::Float32, {depth + 1, pitch}), count, planes};
    float* packed = filters_.rows.data<float>();
    std::fill_n(packed, filters_.rows.size(), 0.0F);
    const Tensor source = layer.weights.dense();
    const float* factors = layer.affine.factors_or_null();
    for (int64_t k = 0, taps = layer.taps(); k < depth; ++k) {
      float* row = packed + (1 + (k % taps / width * (depth / taps) + k / taps) * width + k % width) * pitch;
      for (int64_t c = 0; c < count; ++c)
        row[c] = source.data<float>()[c * depth + k] * (factors ? factors[c] : 1);
    }
    std::copy(layer.affine.bias.begin(), layer.affine.bias.end(), packed);
  }

  const Tensor& readable_input(BindContext& context) const override {
    return filters_.planes > 0 ? context.input(0) : channels_last_input(context);
  }

  Work bind(BindContext& context) const override {
    const BoundConv conv(context, geometry, epilogue, label, false);
    if (conv.is_empty()) return {};
    const Tensor& input = readable_input(context);
    return [&input, steps = conv.epilogue, sweep = Sweep(filters_, input, conv.window)] {
      steps.run([&](const Finish& finish) { sweep.run(input, finish); });
    };
  }

  Lines bind_lines(const Tensor& input, const Window& window) const override {
    return [sweep = Sweep(filters_, input, window)](const float* image, int64_t begin, int64_t end,
                                                    const Finish& finish, int64_t first_row) {
      sweep.convolve_lines(image, {begin, end}, finish, first_row);
    };
  }

 private:
  Filters filters_;
};

}  // namespace

std::shared_ptr<const Kernel> make_depthwise_conv(const Lowering& lowering, const ConvLayer& layer) {
  if (layer.weights.dim(1) != 1 || layer.weights.dim(0) != layer.groups || layer.weights.rank() > 4)
    return nullptr;
  return std::make_shared<DepthwiseConv>(lowering, layer, 0);
}

std::shared_ptr<const Kernel> make_picture_conv(const Lowering& lowering, const ConvLayer& layer) {
  constexpr int64_t kMostPlanes = 4;
  const Shape& shape = layer.weights.shape();
  const auto fits = [&](Slide slide) {
    return slide.kernel == shape[3] && slide.stride == layer.window.strides[1];
  };
  if (!kernels<DepthwiseKernels>().convolve_picture || shape.size() != 4 || layer.groups != 1 ||
      shape[1] > kMostPlanes || shape[0] < kLineFloats || layer.window.dilations[1] != 1 ||
      !layer.epilogue.activation.is_common() ||
      std::none_of(std::begin(kPictureSlides), std::end(kPictureSlides), fits)) {
    return nullptr;
  }
  return std::make_shared<DepthwiseConv>(lowering, layer, shape[1]);
}

}  // namespace tercel::cpu
