// Winograd convolution along one or two axes. This file runs a WinogradScheme on a layer's input.
#include <mutex>
#include <numeric>

#include "providers/cpu/conv/conv_rows.h"
#include "providers/cpu/conv/sparse_images.h"
#include "providers/cpu/conv/winograd_scheme.h"
#include "providers/cpu/ops/elementwise.simd.h"

namespace tercel::cpu {
namespace {

/// The most spatial axes that are supported, as in a 3-D convolution.
constexpr int kMostAxes = 3;

/// A layer bound to actual shapes. Its tiles are numbered line by line and processed in blocks: the input
/// transform, a GEMM at every point, and the output transform.
class Job {
 public:
  Job(BindContext& context, const WinogradScheme& scheme, std::span<const WinogradFilters> groups,
      const Tensor& input, const Window& window)
      : scheme_(scheme),
        groups_(groups),
        matrix_(groups[0].points[0]),
        input_(input),
        window_(window),
        row_strides_(dense_strides(sizes_of(window, &WindowAxis::output))),
        tiles_(input.dim(0)) {
    for (int i = 0; i < std::ssize(window); ++i) tiles_ *= (axes_[i] = scheme.tile(window, i)).count;
    // Segments read on into the next tile's row, so their rows cannot be padded. A scaled format stores a
    // word in front of each row.
    pitch_ = matrix_.depth / scheme.segments;
    input_cycles_ = scheme.transform_cycles(pitch_) +
                    matrix_.format->prepare_cycles * static_cast<double>(scheme.points() * pitch_);
    output_cycles_ = scheme.transform_cycles(matrix_.columns);
    if (scheme.segments == 1)
      pitch_ = round_up(pitch_, machine().lanes) + (matrix_.format->is_scaled() ? kLineFloats : 0);
    divide_work();
    if (!products_) return;
    // Runs are kept short, so that each thread gets a few. The arena is more likely to be cached than a
    // Scratch.
    whole_ = make_block({0, tiles_}, ceil_div(tiles_, 4 * products_->threads()), matrix_.vectors);
    memory_ = &context.scratch(DType::Float32, {whole_.floats()});
  }

  void operator()(const EpilogueArgs& args) { products_ ? run_in_stages(args) : run_in_blocks(args); }

 private:
  /// Consecutive tiles along a line.
  struct TileRun {
    int64_t image;
    /// The position of its first output.
    int64_t position[kMostAxes];
    /// The index of its first tile in the block, and the row that holds that tile's transformed input. The
    /// rows for a long filter's further segments follow the last tile's.
    int64_t tile, slot;
    int64_t count;
  };

  struct Block {
    SmallVector<TileRun, 16> runs;
    int64_t count = 0, points = 0;
    PointRows inputs = {}, sums = {};
    /// The scale of each point and tile, if the format scales its rows.
    float* scales = nullptr;

    /// The size of the block's memory, which starts with a spare cache line.
    int64_t floats() const {
      return kLineFloats + points * (inputs.point_stride + sums.point_stride + count);
    }
    void place(float* memory) {
      inputs.data = memory + kLineFloats;
      sums.data = inputs.data + points * inputs.point_stride;
      scales = sums.data + points * sums.point_stride;
    }
  };

  void divide_work() {
    const int64_t cache = machine().l2_bytes, bytes = scheme_.matrices() * matrix_.bytes();
    const auto points = static_cast<double>(scheme_.points()),
               panels = static_cast<double>(matrix_.panel_count);
    // These costs are for one panel. The GEMM hides as much of the wait for the weights as half its own time,
    // but never the whole wait.
    const Cycles product = points * matrix_.format->row_cycles(matrix_) / panels;
    const Cycles reading = reading_cycles(bytes) / panels;
    const auto wait = [&](int64_t tiles) {
      return std::max(reading - static_cast<double>(tiles) * product / 2, reading / 16);
    };
    // Weights that do not stay in the cache are read again for each block, which must then be larger.
    const bool has_many_points = scheme_.points() > 25 && bytes <= 3 * cache;
    const int64_t most = scheme_.down >= 0 && bytes <= cache / 3 ? 24
                         : has_many_points                       ? kLargestWinogradBlock / 2
                                                                 : kLargestWinogradBlock;
    const int64_t own = tiles_ / thread_count(), blocks = std::max<int64_t>(ceil_div(own, most), 1);
    const Cycles for_each_group = groups_.size() > 1 ? input_cycles_ : 0;
    blocks_ =
        Split({.rows = tiles_,
               .columns = std::ssize(groups_) * matrix_.panel_count,
               .cell = product + (output_cycles_ + for_each_group) / panels,
               .row_setup = input_cycles_ - for_each_group,
               .column_setup = bytes <= cache ? wait(own) / static_cast<double>(blocks) : wait(own / blocks),
               .most_rows = most});

    // With few tiles each, the threads would all read many weights or repeat the transforms. They can instead
    // divide each stage of a single block, at the price of passing about half of its data between cores.
    const int64_t threads = blocks_.threads(),
                  shared = 4 * tiles_ * scheme_.points() * (pitch_ + matrix_.columns);
    // Two threads repeat too little for that ever to pay.
    if (threads <= 2 || groups_.size() > 1 || shared > threads * cache / 2) return;
    const auto tiles = static_cast<double>(tiles_);
    const Split products({.rows = scheme_.points(),
                          .columns = matrix_.panel_count,
                          .cell = (tiles * product + wait(tiles_)) / points});
    const Cycles transforms = tiles * (input_cycles_ + output_cycles_) + reading_cycles(shared / 2);
    const Cycles staged =
        products.cycles() + transforms / static_cast<double>(threads) + 2 * synchronizing_cycles(threads);
    // Passing data costs four times as much between cores that share no cache, so a slight win is not taken.
    if (staged < 0.8 * blocks_.cycles()) products_ = products;
  }

  void run_in_blocks(const EpilogueArgs& args) const {
    blocks_.run([&](Split::Tasks& tasks) {
      for (bool has_task = tasks.next(); has_task;) {
        Scratch scratch;
        Block block = make_block(tasks.rows, tiles_, ceil_div(matrix_.vectors, matrix_.panel_count));
        block.place(scratch.take<float>(block.floats()));
        const Range runs = {0, std::ssize(block.runs)};
        int64_t transformed = -1;
        do {
          for (int64_t column = tasks.columns.begin; column < tasks.columns.end && block.count > 0;
               ++column) {
            const int64_t group = column / matrix_.panel_count, panel = column % matrix_.panel_count;
            if (std::exchange(transformed, group) != group) transform_inputs(block, runs, group, args);
            multiply(block, group, {0, scheme_.points()}, panel, block.sums);
            transform_outputs(block, runs, group, panel, block.sums, args);
          }
        } while ((has_task = tasks.next()) && !tasks.has_new_rows);
      }
    });
  }

  void run_in_stages(const EpilogueArgs& args) {
    whole_.place(memory_->data<float>());
    const Block& block = whole_;
    const int64_t runs = std::ssize(block.runs);
    const double tiles = static_cast<double>(block.count) / static_cast<double>(runs);
    const auto sums_of = [&](int64_t panel) {
      return PointRows{block.sums.data + block.count * matrix_.panel(panel).column, 0,
                       block.sums.point_stride};
    };
    split(runs, tiles * input_cycles_,
          [&](int64_t begin, int64_t end) { transform_inputs(block, {begin, end}, 0, args); });
    products_->run([&](Split::Tasks& tasks) {
      while (tasks.next()) {
        for (int64_t panel = tasks.columns.begin; panel < tasks.columns.end; ++panel)
          multiply(block, 0, tasks.rows, panel, sums_of(panel));
      }
    });
    split(runs, tiles * output_cycles_, [&](int64_t begin, int64_t end) {
      for (int64_t panel = 0; panel < matrix_.panel_count; ++panel)
        transform_outputs(block, {begin, end}, 0, panel, sums_of(panel), args);
    });
  }

  /// Lays out a block of tiles, with room for the sums of `vectors` vectors of filters.
  Block make_block(Range tiles, int64_t longest_run, int64_t vectors) const {
    const TiledAxis& along = axes_[scheme_.along];
    Block block = {.points = scheme_.points()};
    int64_t slots = 0;
    for (int64_t next = tiles.begin, count = 0; next < tiles.end; next += count) {
      count = std::min({along.stretch - next % along.stretch, tiles.end - next, longest_run});
      TileRun run = {next / along.count, {}, block.count, slots, count};
      for (int i = static_cast<int>(window_.size()) - 1; i >= 0; --i) {
        const TiledAxis& axis = axes_[i];
        run.position[i] = axis.position(
            (&axis == &along ? next : std::exchange(run.image, run.image / axis.count)) % axis.count);
        if (&axis == &along || run.position[i] >= axis.window.output)
          run.count = std::min(run.count, axis.tiles_from(run.position[i]));
      }
      if (run.count == 0) continue;
      block.count += run.count;
      slots += run.count + scheme_.segments - 1;
      block.runs.push_back(run);
    }
    // Strides of an odd number of cache lines put the points of one tile into different cache sets.
    block.inputs = {nullptr, pitch_, odd_lines(slots * pitch_)};
    block.sums.point_stride = odd_lines(block.count * vectors * machine().lanes);
    return block;
  }

  /// The transformed inputs of some runs at one point.
  Rows rows_at(const Block& block, Range runs, int64_t point, const std::byte** pointers) const {
    int64_t count = 0;
    for (const TileRun& run : std::span(block.runs).subspan(runs.begin, runs.size())) {
      point_at_rows(block.inputs.data + point * block.inputs.point_stride + run.slot * pitch_, pitch_,
                    run.count, pointers + count);
      count += run.count;
    }
    return {pointers, count, contiguous(matrix_.depth)};
  }

  /// What a run reads at one of the taps along the axes that are not transformed.
  InputTiles inputs_of(const TileRun& run, int64_t group, int64_t tap) const {
    InputTiles tiles = {.bottom = 1, .count = run.count + scheme_.segments - 1, .channels = channels()};
    const auto element = static_cast<int64_t>(size_of(input_.dtype()));
    int64_t offset = run.image * input_.stride(0) + group * channels();
    bool is_padding = false;
    for (int i = static_cast<int>(window_.size()) - 1; i >= 0; --i) {
      WindowAxis axis = window_[i];
      int64_t source = axis.source(run.position[i], 0);
      if (axes_[i].outputs == 1) {
        source += std::exchange(tap, tap / axis.kernel) % axis.kernel * axis.dilation;
        is_padding |= source < 0 || source >= axis.input;
      } else {
        // With an endless kernel, taps_inside() tells which of the inputs from here on are not padding.
        axis.kernel = INT64_MAX;
        const Range inside = axis.taps_inside(run.position[i]);
        (i == scheme_.along ? std::tie(tiles.left, tiles.right, tiles.pixel_stride)
                            : std::tie(tiles.top, tiles.bottom, tiles.line_stride)) =
            std::tuple(inside.begin, inside.end, axis.dilation * input_.stride(2 + i) * element);
      }
      offset += source * input_.stride(2 + i);
    }
    tiles.corner = static_cast<const std::byte*>(input_.raw()) + offset * element;
    if (is_padding) tiles.right = 0;
    return tiles;
  }

  void transform_inputs(const Block& block, Range runs, int64_t group, const EpilogueArgs& args) const {
    const int64_t words = matrix_.depth / scheme_.segments / scheme_.others;
    for (const TileRun& run : std::span(block.runs).subspan(runs.begin, runs.size())) {
      for (int64_t tap = 0; tap < scheme_.others; ++tap) {
        scheme_.form->input(
            inputs_of(run, group, tap),
            {block.inputs.data + run.slot * pitch_ + tap * words, pitch_, block.inputs.point_stride}, args);
      }
    }
    if (!matrix_.format->is_scaled()) return;
    Scratch scratch;
    auto** pointers = scratch.take<const std::byte*>(block.count);
    for (int64_t point = 0; point < scheme_.points(); ++point) {
      const Rows rows = rows_at(block, runs, point, pointers);
      prepare_rows(rows, groups_[group].points[point], const_cast<std::byte*>(pointers[0]), pitch_ * 4,
                   block.scales + point * block.count + block.runs[runs.begin].tile);
    }
  }

  /// Multiplies the block by panel `index` at some points. At each, a tile's row of sums is one panel wide.
  void multiply(const Block& block, int64_t group, Range points, int64_t index, PointRows sums) const {
    const std::vector<PackedMatrix>& matrices = groups_[group].points;
    const Range runs = {0, std::ssize(block.runs)};
    const std::byte* after = matrices[points.begin].panel((index + 1) % matrix_.panel_count).data;
    Scratch scratch;
    auto** pointers = scratch.take<const std::byte*>(block.count);
    if (!matrices[0].format->is_scaled()) {
      return sum_panels(rows_at(block, runs, points.begin, pointers), block.inputs.point_stride,
                        std::span(matrices).subspan(points.begin, points.size()), index,
                        sums.data + points.begin * sums.point_stride, sums.point_stride, after);
    }
    for (int64_t point = points.begin; point < points.end; ++point) {
      Rows rows = rows_at(block, runs, point, pointers);
      rows.stencil = contiguous(matrix_.words);
      rows.scales = block.scales + point * block.count;
      rows.has_unscaled = *std::min_element(rows.scales, rows.scales + block.count) < 0;
      Panel panel = matrices[point].panel(index);
      panel.columns = int64_t{panel.vectors} * machine().lanes;
      const Prefetch next = {point + 1 < points.end ? matrices[point + 1].panel(index).data : after,
                             4 * panel.columns * matrix_.words};
      multiply_panel(rows, matrices[point], panel, {{sums.data + point * sums.point_stride, panel.columns}},
                     0, -panel.column, next);
    }
  }

  void transform_outputs(const Block& block, Range runs, int64_t group, int64_t index, PointRows sums,
                         const EpilogueArgs& args) const {
    const Panel panel = matrix_.panel(index);
    sums.pitch = int64_t{panel.vectors} * machine().lanes;
    const TiledAxis& along = axes_[scheme_.along];
    const int64_t line_step = scheme_.down < 0 ? 0 : axes_[scheme_.down].gap * row_strides_[scheme_.down];
    for (const TileRun& run : std::span(block.runs).subspan(runs.begin, runs.size())) {
      OutputTiles tiles = {
          std::inner_product(row_strides_.begin(), row_strides_.end(), run.position, run.image * pixels()),
          line_step,
          along.gap * row_strides_[scheme_.along],
          scheme_.down < 0 ? 1 : axes_[scheme_.down].outputs_from(run.position[scheme_.down]),
          std::min(along.outputs_from(run.position[scheme_.along]), run.count * along.outputs),
          group * matrix_.columns + panel.column,
          panel.columns,
          &groups_[group].bias[panel.column]};
      const auto skip = [&](int64_t count) {
        tiles.row += count * along.outputs * tiles.pixel_step;
        tiles.width -= count * along.outputs;
        return count;
      };
      for (int64_t tile = run.tile; tiles.width > 0; tile += skip(1)) {
        tile += skip(scheme_.form->output({sums.data + tile * sums.pitch, sums.pitch, sums.point_stride},
                                          tiles, args));
        if (tiles.width > 0) convolve_directly(tiles, group, panel, args);
      }
    }
  }

  /// Computes the first of the tiles by direct convolution, after the output transform has rejected it.
  void convolve_directly(const OutputTiles& tiles, int64_t group, Panel panel,
                         const EpilogueArgs& args) const {
    const PackedMatrix& direct = *groups_[group].direct;
    const int64_t width = std::min<int64_t>(tiles.width, scheme_.form->along.outputs);
    const int64_t count = std::min<int64_t>(tiles.height, scheme_.form->down.outputs) * width;
    const auto row_of = [&](int64_t i) {
      return tiles.row + i / width * tiles.line_step + i % width * tiles.pixel_step;
    };
    Scratch scratch;
    auto* windows = scratch.take<float>(count * direct.depth);
    auto** pointers = scratch.take<const std::byte*>(count);
    const Pitched<float> sums = {scratch.take<float>(count * direct.columns), direct.columns};
    point_at_rows(windows, direct.depth, count, pointers);
    for (int64_t i = 0; i < count; ++i) {
      gather_window(input_, window_,
                    input_.data<float>() + row_of(i) / pixels() * input_.stride(0) + group * channels(),
                    channels(), row_of(i) % pixels(), 0, windows + i * direct.depth);
    }
    // The transformed filters may be cut into different panels than the plain ones.
    for (int64_t index = 0; index < direct.panel_count; ++index) {
      const Panel own = direct.panel(index);
      if (own.column < panel.column + panel.columns && panel.column < own.column + own.columns)
        multiply_panel({pointers, count, contiguous(direct.depth)}, direct, own, {sums}, 0, 0);
    }
    for (int64_t i = 0; i < count; ++i)
      kernels<ElementwiseKernels>().rows_epilogue({sums.at(i, panel.column), 0}, 1, panel.columns,
                                                  from_column(args, tiles.column), row_of(i));
  }

  int64_t pixels() const { return row_strides_[0] * window_[0].output; }
  /// The input channels of one group.
  int64_t channels() const { return input_.dim(1) / std::ssize(groups_); }

  const WinogradScheme& scheme_;
  std::span<const WinogradFilters> groups_;
  /// The first point's matrix. All points have the same layout.
  const PackedMatrix& matrix_;
  const Tensor& input_;
  Window window_;
  Shape row_strides_;
  TiledAxis axes_[kMostAxes] = {};
  int64_t tiles_;
  /// The pitch of the transformed inputs.
  int64_t pitch_;
  /// The cost of each transform for one tile.
  Cycles input_cycles_, output_cycles_;
  Split blocks_{{}};
  // These are set only if the threads divide each stage of a single block.
  std::optional<Split> products_;
  Block whole_;
  const Tensor* memory_ = nullptr;
};

class WinogradConv final : public ConvKernel {
 public:
  WinogradConv(const Layer& layer, const WinogradScheme& scheme, std::vector<WinogradFilters> groups)
      : ConvKernel(layer,
                   format("winograd {}x{}{}", scheme.form->down.outputs, scheme.form->along.outputs,
                          groups[0].points[0].format->suffix),
                   Epilogues::InPlace),
        scheme_(scheme),
        groups_(std::move(groups)) {}

 private:
  FusedWork plan(BindContext& context, const Tensor& input, const Window& window) const override {
    const auto plan_tiles = [&](const Tensor& images) -> FusedWork {
      if (const auto& direct = groups_[0].direct; direct && groups_.size() == 1 && is_too_small(window))
        return
            [work = plan_gemm(images, window, {&*direct, 1})](const EpilogueArgs& args) { work(args, {}); };
      return [this, job = Job(context, scheme_, groups_, images, window)](const EpilogueArgs& args) mutable {
        if (groups_[0].fill_points) std::call_once(filled_, groups_[0].fill_points);
        job(args);
      };
    };
    const int64_t limit = groups_[0].sparse_limit;
    return limit < 0 ? plan_tiles(input)
                     : plan_by_zeros(input, window, *groups_[0].direct, limit, plan_tiles);
  }

  /// An image whose size the model leaves open may fill so little of a tile that no product is saved.
  bool is_too_small(const Window& window) const {
    double direct = 1;
    for (const WindowAxis& axis : window) direct *= static_cast<double>(axis.output * axis.kernel);
    return scheme_.tiles(window) *
               static_cast<double>(scheme_.points() * scheme_.segments * scheme_.others) >=
           direct;
  }

  WinogradScheme scheme_;
  std::vector<WinogradFilters> groups_;
  mutable std::once_flag filled_;
};

std::shared_ptr<const Kernel> make(const Lowering& lowering, const Layer& layer, const ConvSizes& sizes) {
  const auto [cycles, scheme] = best_winograd_scheme(layer, sizes);
  std::vector<WinogradFilters> groups =
      transform_filters(layer, scheme, cycles / sizes.pixels(), lowering.memory);
  return groups.empty() ? nullptr : std::make_shared<WinogradConv>(layer, scheme, std::move(groups));
}

bool supports(const Layer& layer) {
  const Tensor& weights = layer.weights;
  if (layer.int8 && (!has_fast_int16() || weights.rank() > 4 || layer.groups > 1)) return false;
  // The accuracy check on a tile needs several channels, and with few the transforms would not pay anyway.
  return std::min(layer.filters() / layer.groups, weights.dim(1)) >= 8 && weights.rank() <= 2 + kMostAxes;
}

Cycles cost(const Layer& layer, const ConvSizes& sizes) { return best_winograd_scheme(layer, sizes).first; }

}  // namespace

const ConvStrategy kWinograd = {supports, cost, make};

}  // namespace tercel::cpu
