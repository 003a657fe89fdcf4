// Convolution with one filter for each channel, in one or two dimensions.
#include "providers/cpu/conv/depthwise.simd.h"

#include "providers/cpu/conv/chain.h"
#include "providers/cpu/conv/strategy.h"

namespace tercel::cpu {
namespace {

/// The cost of one pixel. The activation and the store of a vector take about a cycle, or two more taps.
Cycles pixel_cycles(int64_t channels, int64_t taps) {
  return machine().multiply_adds(static_cast<double>(round_up(channels, machine().lanes) * (taps + 2)));
}

/// A depthwise convolution bound to actual sizes. It works down narrow columns of the image, so that the
/// input lines that neighbouring outputs share are still in L1.
class Sweep {
 public:
  Sweep(const Tensor& weights, const Tensor& input, const Window& window)
      : weights_(weights),
        input_(input),
        down_(window.size() == 2 ? window[0] : WindowAxis{}),
        across_(window.back()),
        channels_(input.dim(1)),
        line_stride_(input.rank() == 4 ? input.stride(2) : 0),
        pitch_(input.stride(-1)),
        // Take the width that wastes less of the last strip.
        strip_(across_.kernel <= 7 && round_up(across_.output, 7) < round_up(across_.output, 8) ? 7 : 8) {
    // As measured, prefetching pays for pixels with gaps once they and the output outgrow L2. The hardware
    // prefetcher keeps up with dense ones until they come from main memory.
    const int64_t cached = machine().l2_bytes * (pitch_ > channels_ ? thread_count() : 32);
    prefetches_ = 2 * 4 * input.size() > cached;
    // The lines of a column take two thirds of L1.
    const int64_t floats =
        machine().l1_bytes / 4 * 2 / 3 / ((down_.kernel + down_.stride) * across_.stride + 1);
    const int64_t slices = ceil_div(channels_, std::max<int64_t>(floats / strip_, 64));
    slice_ = round_up(ceil_div(channels_, slices), kLineFloats);
    column_ = std::max<int64_t>(floats / strip_ / (channels_ == 1 ? 1 : slice_), across_.dilation) * strip_;
  }

  /// Line y of the output starts at row `first_row + y * width`.
  void convolve(const float* image, Range lines, Range pixels, Range channels, const EpilogueArgs& args,
                int64_t first_row) const {
    const bool defers_epilogue = args.before.data || args.after.data;
    DepthwiseLine line = {.line_step = down_.dilation * line_stride_,
                          .input_pitch = pitch_,
                          .input_width = across_.input,
                          .filter_floats = weights_.stride(0),
                          .kernel = across_.kernel,
                          .stride = across_.stride,
                          .dilation = across_.dilation,
                          .pad = across_.pad_begin,
                          .strip = strip_,
                          .activation = defers_epilogue ? Activation{} : args.activation,
                          .prefetched_pixel = prefetches_ && input_.raw() ? across_.output : 0};
    const auto convolve_line = kernels<DepthwiseKernels>().convolve_line;
    for (int64_t c = channels.begin; c < channels.end; c += line.channels) {
      line.channels = channels.end - c < slice_ + kLineFloats ? channels.end - c : slice_;
      line.filters = weights_.data<float>() + c * weights_.dim(1);
      for (int64_t x = pixels.begin, end = 0; x < pixels.end; x = end) {
        end = pixels.end - x < column_ + strip_ ? pixels.end : x + column_;
        for (int64_t y = lines.begin; y < lines.end; ++y) {
          const int64_t top = down_.source(y, 0);
          const Range taps =
              top >= 0 && top + down_.extent() <= down_.input ? Range{0, down_.kernel} : down_.taps_inside(y);
          line.input = image + down_.source(y, taps.begin) * line_stride_ + c;
          line.line_count = taps.size();
          line.first_tap = taps.begin * across_.kernel;
          line.output = {args.output.at(first_row + y * across_.output, c), args.output.pitch};
          convolve_line(line, x, end);
        }
      }
    }
    for (int64_t y = lines.begin; y < lines.end && defers_epilogue; ++y) {
      apply_epilogue_in_place(from_column(args, channels.begin),
                              first_row + y * across_.output + pixels.begin, pixels.size(), channels.size());
    }
  }

  void convolve_lines(const float* image, Range lines, const EpilogueArgs& args, int64_t first_row) const {
    convolve(image, lines, {0, across_.output}, {0, channels_}, args, first_row);
  }

  /// Divides the work as the GEMMs before and after it do: by rows, unless there are few.
  FusedWork plan(const Tensor& input) const {
    const int64_t lines = input.dim(0) * down_.output, pixels = down_.output * across_.output;
    const bool by_channels = input.dim(0) * pixels < kFewestRowsPerThread * thread_count();
    const int64_t groups = by_channels ? std::max<int64_t>(channels_ / kLineFloats, 1) : 1;
    // Lines are cut into strips only if whole ones would leave threads idle.
    const int64_t strips = by_channels || lines >= 4 * thread_count() ? 1 : ceil_div(across_.output, strip_);
    const int64_t taps = down_.kernel * across_.kernel;
    const Split split({.rows = lines * strips,
                       .columns = groups,
                       .cell = pixel_cycles(channels_ / groups, taps) * static_cast<double>(across_.output) /
                               static_cast<double>(strips),
                       .column_setup = by_channels ? reading_cycles(4 * taps * kLineFloats) : 0});
    return [=, *this, &input](const EpilogueArgs& args) {
      split.run([&](Split::Tasks& tasks) {
        while (tasks.next()) {
          const Range channels = {tasks.columns.begin * kLineFloats,
                                  tasks.columns.end == groups ? channels_ : tasks.columns.end * kLineFloats};
          for_images(tasks.rows, down_.output * strips, [&](int64_t i, Range cells) {
            const float* image = input.data<float>() + i * input.stride(0);
            if (strips > 1) {
              return for_images(cells, strips, [&](int64_t y, Range part) {
                convolve(image, {y, y + 1},
                         {part.begin * strip_, std::min(part.end * strip_, across_.output)}, channels, args,
                         i * pixels);
              });
            }
            // Short sweeps keep the reads sequential enough for the hardware prefetcher.
            constexpr int64_t kSweepLines = 14;
            for (int64_t y = cells.begin; y < cells.end; y += kSweepLines)
              convolve(image, {y, std::min(y + kSweepLines, cells.end)}, {0, across_.output}, channels, args,
                       i * pixels);
          });
        }
      });
    };
  }

 private:
  const Tensor &weights_, &input_;
  bool prefetches_;
  WindowAxis down_, across_;
  int64_t channels_, line_stride_, pitch_, strip_;
  /// The channels and pixels of one column.
  int64_t slice_, column_;
};

class DepthwiseConv final : public ChainStage {
 public:
  DepthwiseConv(const Lowering& lowering, const Layer& layer)
      : ChainStage(layer, "depthwise", Epilogues::Applies) {
    const int64_t count = layer.weights.dim(0);
    const int64_t taps = layer.taps();
    const int64_t lanes = machine().lanes;
    filters_ = lowering.memory.allocate(DType::Float32, {ceil_div(count, lanes), 1 + taps, lanes});
    const Tensor source = layer.weights.dense();
    const float *factors = layer.affine.factors_or_null(), *bias = layer.affine.bias_or_null();
    for (int64_t next = 0; next < count; next += lanes) {
      const int64_t first = std::max<int64_t>(std::min(next, count - lanes), 0);
      float* packed = filters_.data<float>() + next * (1 + taps);
      for (int64_t lane = 0; lane < lanes; ++lane, ++packed) {
        const int64_t c = std::min(first + lane, count - 1);
        *packed = bias ? bias[c] : 0;
        for (int64_t k = 0; k < taps; ++k)
          packed[(1 + k) * lanes] = source.data<float>()[c * taps + k] * (factors ? factors[c] : 1);
      }
    }
  }

  Lines bind_lines(const Tensor& input, const Window& window) const override {
    return std::bind_front(&Sweep::convolve_lines, Sweep(filters_, input, window));
  }

 private:
  FusedWork plan(BindContext& /*context*/, const Tensor& input, const Window& window) const override {
    return Sweep(filters_, input, window).plan(input);
  }

  /// Laid out as DepthwiseLine::filters.
  Tensor filters_;
};

bool supports(const Layer& layer) {
  return layer.weights.dim(1) == 1 && layer.filters() == layer.groups && layer.weights.rank() <= 4;
}

Cycles cost(const Layer& layer, const ConvSizes& sizes) {
  const bool fills_lanes_with_pixels = layer.groups == 1 && layer.window.strides.back() == 1;
  return sizes.pixels() * pixel_cycles(layer.groups, layer.taps()) /
         (fills_lanes_with_pixels ? machine().lanes : 1);
}

}  // namespace

const ConvStrategy kDepthwise = {supports, cost, make_from_layer<DepthwiseConv>};

}  // namespace tercel::cpu
