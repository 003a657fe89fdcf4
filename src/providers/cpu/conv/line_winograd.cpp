// Convolution along one axis at stride 1 with fewer multiplications: see kernels/line_winograd.h.
#include "providers/cpu/kernels/line_winograd.h"

#include "core/parallel.h"
#include "providers/cpu/conv/conv.h"
#include "providers/cpu/conv/conv_rows.h"
#include "providers/cpu/product.h"

namespace tercel::cpu {
namespace {

constexpr int64_t kLineFloats = kAlignment / sizeof(float);
/// A whole number of the dot kernel's tiles, whose points stay in the second-level cache.
constexpr int64_t kBlockTiles = 60;

/// How a filter is cut up.
struct Segments {
  explicit Segments(int64_t taps)
      : transforms(taps == 3 ? kernels<LineWinogradKernels>().two_pairs
                             : kernels<LineWinogradKernels>().three_pairs),
        count(ceil_div(taps - 1, kLineTile)),
        has_infinity(taps == 3 || taps % kLineTile == 1),
        points(2 * transforms.pairs + 1 + has_infinity) {}

  const LineTransforms& transforms;
  int64_t count;
  bool has_infinity;
  int64_t points;
};

class LineWinogradConv final : public Kernel {
 public:
  LineWinogradConv(const Lowering& lowering, const ConvLayer& layer, int axis, PackedMatrix direct)
      : axis_(axis),
        segments_(layer.taps()),
        direct_(std::move(direct)),
        bias_(layer.affine.bias),
        epilogue_(layer.epilogue),
        label_(format("Conv {} winograd", layer.describe_window())) {
    const int64_t channels = layer.weights.dim(1);
    bias_.resize(direct_.vectors * direct_.lanes);
    points_.assign(segments_.points, PackedMatrix(segments_.count * channels, direct_.columns));
    for (PackedMatrix& matrix : points_) {
      const Tensor memory = lowering.memory.allocate(DType::UInt8, {matrix.bytes()});
      matrix.data = static_cast<std::byte*>(memory.raw());
      matrix.owners[0] = memory.owner();
    }
    parallel_tasks(direct_.panel_count * segments_.points, [&](int64_t task) {
      const int64_t point = task % segments_.points;
      const Panel panel = direct_.panel(task / segments_.points);
      const int64_t size = channels * panel.vectors * direct_.lanes;
      auto* sums = reinterpret_cast<float*>(points_[point].panel(task / segments_.points).data);
      std::fill_n(sums, segments_.count * size, 0.0F);
      for (int64_t tap = 0; tap < layer.taps(); ++tap) {
        const int64_t segment = std::min(tap / kLineTile, segments_.count - 1);
        const float factor = segments_.transforms.weights[point][tap - segment * kLineTile];
        const float* from = reinterpret_cast<const float*>(panel.data) + tap * size;
        for (int64_t i = 0; i < size; ++i) sums[segment * size + i] += factor * from[i];
      }
    });
  }

  Work bind(BindContext& context) const override {
    const BoundConv conv(context, epilogue_, label_, true);
    if (conv.is_empty()) return {};
    return [job = Job(*this, channels_last_input(context), conv.window), epilogue = conv.epilogue] {
      epilogue.run([&](const Finish& finish) { job.run(finish); });
    };
  }

 private:
  /// Outputs that lie one dilation apart, and so are a plain convolution of inputs that do too.
  struct Run {
    int64_t first_tile;
    /// Of the line's first input in this phase; the run's first tap is `first` steps from there.
    int64_t offset, first, inputs;
    int64_t row, outputs;
  };

  class Job {
   public:
    Job(const LineWinogradConv& conv, const Tensor& input, const Window& window)
        : conv_(conv), input_(input), source_(input, window, input.dim(1)) {
      const WindowAxis& along = window[conv.axis_];
      const int other = 1 - conv.axis_;
      const int64_t lines = window.size() == 2 ? window[other].output : 1;
      const int64_t row_step = conv.axis_ == 0 ? lines : 1;
      const int64_t dilation = along.dilation;
      input_step_ = dilation * input.stride(2 + conv.axis_);
      output_step_ = dilation * row_step;
      for (int64_t line = 0; line < input.dim(0) * lines; ++line) {
        const int64_t offset =
            line / lines * input.stride(0) + (lines > 1 ? line % lines * input.stride(2 + other) : 0);
        const int64_t row =
            line / lines * source_.count() + line % lines * (conv.axis_ == 0 ? 1 : along.output);
        // All phases of one stretch come together, so that a thread keeps to its own rows.
        for (int64_t start = 0; start < along.output; start += kBlockTiles * kLineTile * dilation) {
          for (int64_t x = start; x < std::min(start + dilation, along.output); ++x) {
            const int64_t phase = (along.source(x, 0) % dilation + dilation) % dilation;
            runs_.push_back({tiles_, offset + phase * input.stride(2 + conv.axis_),
                             (along.source(x, 0) - phase) / dilation, ceil_div(along.input - phase, dilation),
                             row + x * row_step,
                             std::min(kBlockTiles * kLineTile, ceil_div(along.output - x, dilation))});
            tiles_ += ceil_div(runs_.back().outputs, kLineTile);
          }
        }
      }
      // With few tiles, each thread reads only its own share of the weights.
      const int64_t threads = thread_count();
      const int64_t panels = conv.direct_.panel_count;
      blocks_ = ceil_div(tiles_, kBlockTiles);
      splits_columns_ = tiles_ < threads * kBlockTiles / 2 && (panels % threads == 0 || panels > 2 * threads);
      if (!splits_columns_) blocks_ = std::min(round_up(blocks_, threads), ceil_div(tiles_, 6));
    }

    void run(const Finish& finish) const {
      const int64_t groups = splits_columns_ ? conv_.direct_.panel_count : 1;
      const TaskMemo memo;
      parallel_tasks(blocks_ * groups, [&](int64_t task) {
        const int64_t block = task / groups;
        const int64_t panels = conv_.direct_.panel_count / groups;
        run_block(tiles_ * block / blocks_, tiles_ * (block + 1) / blocks_, memo.remembers(block),
                  task % groups * panels, panels, finish);
      });
    }

   private:
    /// Calls visit() with the part of each run that has tiles in [begin, end), and their number.
    template <class Visit>
    void for_runs(int64_t begin, int64_t end, const Visit& visit) const {
      auto next = std::ranges::upper_bound(runs_, begin, {}, &Run::first_tile) - 1;
      for (; next != runs_.end() && next->first_tile < end; ++next) {
        Run run = *next;
        const int64_t skipped = std::max<int64_t>(begin - run.first_tile, 0) * kLineTile;
        run.outputs = std::min(run.outputs, (end - run.first_tile) * kLineTile) - skipped;
        run.first += skipped;
        run.row += skipped * output_step_;
        run.first_tile = std::max<int64_t>(run.first_tile - begin, 0);
        visit(run, ceil_div(run.outputs, kLineTile));
      }
    }

    void run_block(int64_t begin, int64_t end, bool is_transformed, int64_t first_panel, int64_t panels,
                   const Finish& finish) const {
      const Segments& segments = conv_.segments_;
      const PackedMatrix& matrix = conv_.points_[0];
      const int64_t channels = input_.dim(1);
      int64_t slots = 0;
      for_runs(begin, end, [&](const Run&, int64_t tiles) { slots += tiles + segments.count - 1; });
      // An odd number of cache lines keeps the points of a tile in different sets.
      const auto odd_lines = [](int64_t floats) {
        return ((ceil_div(floats, kLineFloats) + 1) | 1) * kLineFloats;
      };
      const int64_t input_stride = odd_lines(slots * channels);
      const int64_t sum_stride = odd_lines((end - begin) * matrix.tiles->widest * matrix.lanes);
      auto* inputs = static_cast<float*>(
          thread_scratch(segments.points * (input_stride + sum_stride) * sizeof(float), kCallerScratch));
      float* sums = inputs + segments.points * input_stride;

      const std::byte* pointers[kBlockTiles];
      for_runs(begin, end, [&](const Run& run, int64_t tiles) {
        if (!is_transformed) {
          segments.transforms.input(
              {input_.data<float>() + run.offset, input_step_, run.first, run.inputs, channels},
              tiles + segments.count - 1, {inputs, channels, input_stride, segments.has_infinity});
        }
        point_at_rows(inputs, channels, tiles, pointers + run.first_tile);
        inputs += (tiles + segments.count - 1) * channels;
      });
      for (int64_t index = first_panel; index < first_panel + panels; ++index) {
        sum_panels({pointers, end - begin, contiguous(matrix.depth)}, input_stride, conv_.points_, index,
                   sums, sum_stride, matrix.panel((index + 1) % matrix.panel_count).data);
        const Panel panel = conv_.direct_.panel(index);
        const int64_t pitch = int64_t{panel.vectors} * matrix.lanes;
        for_runs(begin, end, [&](const Run& run, int64_t tiles) {
          for (int64_t tile = 0; tile < tiles; ++tile) {
            const auto rest = [&] {
              return OutputLine{run.row + tile * kLineTile * output_step_,
                                output_step_,
                                run.outputs - tile * kLineTile,
                                panel.column,
                                panel.columns,
                                &conv_.bias_[panel.column]};
            };
            tile += segments.transforms.output(
                {sums + (run.first_tile + tile) * pitch, pitch, sum_stride, segments.has_infinity}, rest(),
                finish);
            if (tile < tiles) convolve_tile(rest(), panel, finish);
          }
        });
      }
    }

    /// For a tile that the output transform has turned down.
    void convolve_tile(const OutputLine& line, const Panel& panel, const Finish& finish) const {
      const PackedMatrix& weights = conv_.direct_;
      auto* gathered = static_cast<std::byte*>(thread_scratch(weights.depth * sizeof(float), kSourceScratch));
      const std::byte* pointer = gathered;
      for (int64_t i = 0; i < std::min<int64_t>(line.length, kLineTile); ++i) {
        const int64_t row = line.row + i * line.step;
        source_.gather(source_.origin(row / source_.count(), 0), row % source_.count(), gathered);
        multiply_panel({&pointer, 1, contiguous(weights.depth)}, weights, panel, finish, row, 0);
      }
    }

    const LineWinogradConv& conv_;
    const Tensor& input_;
    ConvRows source_;
    int64_t input_step_, output_step_;
    std::vector<Run> runs_;
    int64_t tiles_ = 0;
    int64_t blocks_;
    bool splits_columns_;
  };

  /// Among the spatial axes.
  int axis_;
  Segments segments_;
  PackedMatrix direct_;
  std::vector<PackedMatrix> points_;
  std::vector<float> bias_;
  Epilogue epilogue_;
  std::string label_;
};

/// Whether the products that are saved outweigh the transforms, and the reading of more weights.
bool pays(const ConvLayer& layer, int axis, bool fast_precision) {
  const int64_t channels = layer.weights.dim(1);
  const int64_t filters = layer.weights.dim(0);
  // Where the length is not known, assume that the wider a layer is, the shorter.
  int64_t length = 65536 / std::max(channels, filters) + 1;
  double lines = 1;
  const Type& type = layer.node.output()->type;
  for (int i = 0; i < type.rank(); ++i) {
    if (i == 1 || !(*type.shape)[i].is_known()) continue;
    if (i == axis + 2) {
      length = (*type.shape)[i].value();
    } else {
      lines *= static_cast<double>((*type.shape)[i].value());
    }
  }
  // In cycles of one core.
  const auto lanes = static_cast<double>(kernels<DotKernels>().lanes);
  const auto cycles = [&](double rows, int64_t taps, double speed) {
    constexpr double kWeightsPerCycle = 1;
    return static_cast<double>(taps * channels * filters) *
           std::max(rows / lanes / 2 / speed, 1 / kWeightsPerCycle);
  };
  const Segments segments(layer.taps());
  const int64_t phases = std::clamp<int64_t>(length, 1, layer.window.dilations[axis]);
  const double tiles = lines * static_cast<double>(phases * ceil_div(ceil_div(length, phases), kLineTile));
  const double transforms = tiles * 2 * static_cast<double>(segments.points * (channels + filters)) / lanes;
  const double speed = speed_of(best_arithmetic(layer.taps() * channels, filters, fast_precision));
  return transforms + cycles(tiles, segments.points * segments.count, 1) <
         0.9 * cycles(lines * static_cast<double>(length), layer.taps(), speed);
}

}  // namespace

std::shared_ptr<const Kernel> make_line_winograd_conv(const Lowering& lowering, const ConvLayer& layer) {
  constexpr int64_t kFewestChannels = 16;
  const int rank = layer.weights.rank() - 2;
  const WindowAttributes& window = layer.window;
  const int axis = layer.weights.dim(2) > 1 ? 0 : 1;
  if (layer.groups != 1 || rank > 2 || layer.taps() < 3 || layer.weights.dim(2 + axis) != layer.taps() ||
      window.strides != Shape(rank, 1) || (rank == 2 && window.pads[1 - axis] + window.pads[3 - axis] > 0) ||
      std::min(layer.weights.dim(0), layer.weights.dim(1)) < kFewestChannels ||
      !pays(layer, axis, lowering.options.fast_precision)) {
    return nullptr;
  }
  PackedMatrix direct = pack_weights(layer.matrix(0), layer.affine.factors_or_null(),
                                     layer.affine.bias_or_null(), Arithmetic::Plain, lowering.memory);
  if (!is_dense(direct)) return nullptr;
  return std::make_shared<LineWinogradConv>(lowering, layer, axis, std::move(direct));
}

}  // namespace tercel::cpu
