#include "providers/cpu/gemm/gemm.h"

#include <functional>
#include <numeric>

#include "providers/cpu/gemm/sparse_rows.h"

namespace tercel::cpu {
namespace {

/// With the widest vectors, of 16 lanes.
constexpr int kMostWideColumns = kWideSums * 16;
alignas(kAlignment) constexpr std::array<float, kMostWideColumns> kZeros = {};

const float* initial_of(const PackedMatrix& matrix, const Panel& panel) {
  return matrix.initial ? static_cast<float*>(matrix.initial) + panel.column : kZeros.data();
}

/// A single tile is bound by memory, and so prefetches along its own weights, this far ahead. As measured, a
/// shorter distance loses from the last-level cache, and a whole panel from main memory.
constexpr int64_t kSingleTilePrefetchBytes = 16384;

/// Weights stay in the second-level cache, while rows stream past, if they take at most 40% of it.
bool stays_cached(const PackedMatrix& matrix) { return 5 * matrix.bytes() <= 2 * machine().l2_bytes; }

/// The length of the pieces into which a deep sum is cut. They are nearly equal, and start at multiples of
/// eight words, the longest step of any micro-kernel. They depend only on the depth, so the rounding does
/// too.
int64_t piece_words(int64_t words) {
  return words <= kMostPieceWords ? words : round_up(ceil_div(words, ceil_div(words, kMostPieceWords)), 8);
}

/// The job for the piece of the depth that starts at `word`.
TileJob piece_of(const Stencil& stencil, const PackedMatrix& matrix, const Panel& panel, int64_t word,
                 const void* initial) {
  const int64_t run = word == 0 ? 0 : word / stencil.run_length;
  const std::byte* data = panel.data + word * matrix.word_bytes(panel.vectors);
  return {.runs = stencil.runs + run,
          .run_words = stencil.run_length,
          .skipped = word - run * stencil.run_length,
          .words = std::min(piece_words(matrix.words), matrix.words - word),
          .panel = data,
          .initial = word == 0 ? initial : nullptr,
          .prefetch = data,
          .parameters = matrix.parameters};
}

/// Spreads a prefetch over the steps of `tiles` tiles. It goes no faster than they read their own panel.
void aim_prefetch(TileJob& job, int64_t word_bytes, int64_t tiles, Prefetch next) {
  if (!next.start) return;
  job.prefetch = next.start;
  const int64_t steps = tiles * job.words;
  job.prefetch_step = next.bytes >= word_bytes * steps ? word_bytes : ceil_div(next.bytes, steps);
}

/// WebAssembly has no prefetch instruction, so there a panel is read before it is needed. Reading it in one
/// loop lets the cache misses overlap.
void read_ahead([[maybe_unused]] const volatile std::byte* panel, [[maybe_unused]] int64_t bytes) {
#ifdef __wasm__
  for (const auto* end = panel + bytes; panel < end; panel += kAlignment) static_cast<void>(*panel);
#endif
}

/// Runs the micro-kernels for some rows, and moves job.prefetch on.
void run_tiles(TileJob& job, const TileSet& tiles, int vectors, int lanes, const std::byte** rows,
               int64_t count, float* sums) {
  const int tallest = tiles.tallest[vectors];
  // The tiles are of nearly one height, as a very short one is slow.
  auto left = static_cast<uint32_t>(count <= tallest ? 1 : ceil_div(count, tallest));
  for (; left > 0; --left) {
    const int64_t height = left * tallest == count ? tallest
                           : left == 1             ? count
                                                   : (static_cast<uint32_t>(count) + left - 1) / left;
    tiles.kernel[vectors][height](job, rows, sums);
    job.prefetch += job.prefetch_step * job.words;
    rows += height;
    count -= height;
    sums += height * vectors * lanes;
  }
}

/// How many rows go to the fused kernel, which takes only tiles of full height. The other rows form a few
/// shorter tiles.
int64_t fused_rows(int64_t count, int64_t tallest, int64_t words) {
  // Shorter tiles run their epilogue from memory. From this depth on, that adds only a few percent, so the
  // missing rows are spread one to a tile. Below it, they are spread two to a tile, over at most three tiles.
  constexpr int64_t kDeep = 256;
  const int64_t lacking = round_up(count, tallest) - count;
  const int64_t short_tiles = words >= kDeep ? lacking : std::min<int64_t>((lacking + 1) / 2, 3);
  return std::max<int64_t>(count + lacking - short_tiles * tallest, 0);
}

/// Prefetches the epilogue's output and operand for rows with gaps. The fused kernel does so for its own
/// rows, but never gets these.
void prefetch_operands(const Rows& rows, const EpilogueArgs& epilogue, int64_t row, int64_t column,
                       int64_t columns) {
  const Pitched<const float> operand = epilogue.before.data ? epilogue.before : epilogue.after;
  for (const int32_t gap : std::span(rows.gaps, rows.count)) {
    for (int64_t n = column; n < column + columns; n += kLineFloats) {
      prefetch_to_write(epilogue.output.at(row + gap, n));
      if (operand.data) __builtin_prefetch(operand.at(row + gap, n));
    }
    ++row;
  }
}

void run_panel(const Rows& rows, const PackedMatrix& matrix, const WeightFormat& format, const void* initial,
               const Panel& panel, const EpilogueArgs& epilogue, int64_t row, int64_t column, Prefetch next) {
  const TileSet& tiles = format.tiles;
  const int64_t width = int64_t{panel.vectors} * matrix.lanes, tallest = tiles.tallest[panel.vectors];
  const int64_t tile_count = rows.count <= tallest ? 1 : ceil_div(rows.count, tallest);
  TileJob job = piece_of(rows.stencil, matrix, panel, 0, initial);
  std::optional<Scratch> scratch;
  float* sums = job.words < matrix.words ? scratch.emplace().take<float>(rows.count * width) : nullptr;
  for (int64_t end = job.words;; end += job.words) {
    const int64_t bytes = job.words * matrix.word_bytes(panel.vectors);
    if (tile_count > 1 && !stays_cached(matrix)) read_ahead(job.panel, bytes);
    const bool is_last = end == matrix.words;
    if (tile_count == 1 && !stays_cached(matrix)) {
      job.prefetch += kSingleTilePrefetchBytes;
      job.prefetch_step = matrix.word_bytes(panel.vectors);
    } else if (rows.count > 1) {
      aim_prefetch(job, matrix.word_bytes(panel.vectors), tile_count,
                   is_last ? Prefetch{next.start, sums ? std::min(next.bytes, bytes) : next.bytes}
                           : Prefetch{job.panel + bytes, bytes});
    }
    if (is_last) break;
    run_tiles(job, tiles, panel.vectors, matrix.lanes, rows.pointers, rows.count, sums);
    job = piece_of(rows.stencil, matrix, panel, end, initial);
  }

  // The last piece goes on into the epilogue.
  TileSums done = sums_of(matrix, rows, panel.column, panel.columns, panel.vectors);
  done.sums = sums;
  column += panel.column;
  int64_t first = 0;
  const FusedKernel fused = tiles.fused[panel.vectors];
  if (fused && !rows.gaps && rows.count >= tallest && panel.columns > width - matrix.lanes) {
    done.rows = fused_rows(rows.count, tallest, matrix.words);
    if (fused(job, rows.pointers, done, epilogue, row, column)) first = done.rows;
    job.prefetch += job.prefetch_step * job.words * (first / tallest);
  }
  // Two or three tiles at a time share a call of the epilogue.
  alignas(kAlignment) float few_sums[3 * kMostTileRows * kMostPanelColumns];
  for (; first < rows.count; first += done.rows) {
    const int64_t left = rows.count - first;
    const Rows part =
        rows.part(first, left <= 3 * tallest ? left : 2 * ceil_div(left, ceil_div(left, tallest)));
    if (part.gaps) prefetch_operands(part, epilogue, row + first, column, panel.columns);
    float* place = sums ? sums + first * width : few_sums;
    run_tiles(job, tiles, panel.vectors, matrix.lanes, part.pointers, part.count, place);
    done.sums = place;
    done.rows = part.count;
    rows_epilogue(matrix, part, done, epilogue, row + first, column);
  }
}

/// The bytes from one prepared row to the next. A format may write two cache lines beyond a row, and a few
/// words before it.
int64_t prepared_pitch(const PackedMatrix& matrix) {
  return matrix.row_word_bytes == 0
             ? 0
             : 4 * odd_lines(ceil_div(matrix.words * matrix.row_word_bytes, 4) + 2 * kLineFloats);
}

bool takes_bytes(const WeightFormat& format) { return format.has_integer_sums && !format.is_scaled(); }

/// The size of a row before it is prepared.
int64_t source_bytes(const PackedMatrix& matrix) {
  return matrix.depth * (takes_bytes(*matrix.format) ? 1 : 4);
}

/// The memory that these rows span, or nothing if they are scattered.
Prefetch span_of(const Rows& rows, int64_t row_bytes) {
  const int64_t bytes = rows.pointers[rows.count - 1] - rows.pointers[0] + row_bytes;
  const bool is_compact = rows.stencil.run_count == 1 && bytes > 0 && bytes <= 2 * row_bytes * rows.count;
  return is_compact ? Prefetch{rows.pointers[0], bytes} : Prefetch{};
}

/// Beyond this, an int8 panel takes so long that sharing its epilogue no longer pays.
constexpr int kMostRowsInTurn = 4;

/// Leaves the sums of a few rows in `count` panels as one wide tile would, but takes the panels one by one.
void sum_in_turn(const Rows& rows, const PackedMatrix& matrix, const Panel& first, int count, float* sums) {
  const int64_t width = int64_t{first.vectors} * matrix.lanes, word_bytes = matrix.word_bytes(first.vectors);
  const Microkernel kernel = matrix.format->tiles.kernel[first.vectors][rows.count];
  TileJob job = piece_of(rows.stencil, matrix, first, 0, initial_of(matrix, first));
  job.prefetch_step = stays_cached(matrix) ? 0 : word_bytes;
  for (int i = 0; i < count; ++i, sums += width, job.panel += word_bytes * matrix.words) {
    job.initial = initial_of(matrix, first) + i * width;
    job.prefetch = job.panel + kSingleTilePrefetchBytes;
    alignas(kAlignment) float tile[kMostRowsInTurn * kMostPanelColumns];
    kernel(job, rows.pointers, rows.count == 1 ? sums : tile);
    for (int64_t r = 0; r < rows.count && rows.count > 1; ++r)
      std::copy_n(tile + r * width, width, sums + r * count * width);
  }
}

/// Multiplies a few rows by several panels at a time, as far as it can, and returns the first panel that is
/// left. That pays for weights in a cache, which arrive faster than one panel's sums take them. An int8 panel
/// is so small that it pays just to share the epilogue.
int64_t multiply_wide(const Rows& rows, const Gemm::Item& item, Range panels, const EpilogueArgs& epilogue,
                      int64_t first_row) {
  const PackedMatrix& matrix = *item.matrix;
  const TileSet& tiles = matrix.format->tiles;
  const bool is_int8 = takes_bytes(*matrix.format);
  const bool has_kernel = is_int8 ? rows.count <= kMostRowsInTurn && tiles.kernel[tiles.widest][rows.count]
                                  : rows.count <= kMostWideRows && tiles.wide[rows.count] &&
                                        (item.pass >= 0 || stays_cached(matrix));
  if (!has_kernel || rows.gaps || rows.other_format || rows.stencil.run_count > 1 ||
      matrix.words > kMostPieceWords)
    return panels.begin;
  const int step =
      (is_int8 ? kMostWideColumns / matrix.lanes : kWideSums / static_cast<int>(rows.count)) / tiles.widest;
  const int vectors = step * tiles.widest;
  // The panels of the full width come first.
  const int64_t full = matrix.vectors - matrix.panel_count * (tiles.widest - 1);
  const int64_t count = std::max<int64_t>(std::min(panels.end, full) - panels.begin, 0) / step;
  for (int64_t i = 0; i < count; ++i) {
    // Every other pass goes backwards, and so starts with the weights that are still in the nearest cache.
    const Panel panel = matrix.panel(panels.begin + (item.pass % 2 == 1 ? count - 1 - i : i) * step);
    alignas(kAlignment) float sums[kMostRowsInTurn * kMostWideColumns];
    if (is_int8) {
      sum_in_turn(rows, matrix, panel, step, sums);
    } else {
      // These kernels never pair, so they need no terms for that to start from.
      const float* initial = matrix.format->is_scaled() ? kZeros.data() : initial_of(matrix, panel);
      tiles.wide[rows.count](piece_of(rows.stencil, matrix, panel, 0, initial), rows.pointers, sums);
    }
    const int64_t columns = std::min<int64_t>(vectors * matrix.lanes, matrix.columns - panel.column);
    TileSums done = sums_of(matrix, rows, panel.column, columns, vectors);
    done.sums = sums;
    done.rows = rows.count;
    matrix.format->epilogue(done, epilogue, item.row + first_row, item.column + panel.column);
  }
  return panels.begin + count * step;
}

}  // namespace

Stencil contiguous(int64_t depth) {
  static constexpr int64_t kStart = 0;
  return {&kStart, 1, depth};
}

TileSums sums_of(const PackedView& matrix, const Rows& rows, int64_t column, int64_t columns, int vectors) {
  return {.vectors = vectors,
          .columns = columns,
          .row_scales = rows.scales,
          .column_scales = rows.scales ? matrix.column_scales + column : nullptr,
          .bias = rows.scales ? matrix.bias + column : nullptr,
          .row_sums = rows.sums,
          .are_integers = matrix.format->has_integer_sums};
}

void rows_epilogue(const PackedView& matrix, const Rows& rows, TileSums sums, const EpilogueArgs& epilogue,
                   int64_t row, int64_t column) {
  // The epilogue goes down each vector of columns, so it gets no more rows than stay in the cache.
  constexpr int64_t kMostRows = 3 * kMostTileRows;
  for (int64_t first = 0; first < rows.count; first += sums.rows) {
    const Rows part = rows.part(first, std::min(rows.count - first, kMostRows));
    const int32_t gap = part.gaps ? part.gaps[0] : 0;
    sums.rows = part.gaps ? std::count(part.gaps, part.gaps + part.count, gap) : part.count;
    sums.row_scales = part.scales;
    sums.row_sums = part.sums;
    matrix.format->epilogue(sums, epilogue, row + first + gap, column);
    sums.sums = static_cast<const float*>(sums.sums) + sums.rows * sums.vectors * matrix.lanes;
  }
}

Rows prepare_rows(Rows rows, const PackedMatrix& matrix, std::byte* prepared, int64_t pitch, void* terms) {
  if (!matrix.format->prepare_rows) return rows;
  Scratch scratch;
  auto* spare = scratch.take<float>(2 * kMostRowsAtOnce * (matrix.depth + 4 * matrix.lanes));
  matrix.format->prepare_rows(matrix, rows, prepared, pitch, terms, spare);
  if (matrix.row_word_bytes == 0) {
    rows.stencil.run_length /= matrix.format->depths_per_word;
  } else {
    point_at_rows(prepared, pitch, rows.count, rows.pointers);
    rows.stencil = contiguous(matrix.words);
  }
  return rows;
}

Rows prepare_rows(const Rows& rows, const PackedMatrix& matrix, Scratch& scratch) {
  if (!matrix.format->prepare_rows) return rows;
  const int64_t pitch = prepared_pitch(matrix);
  auto* terms = scratch.take<float>(rows.count);
  return prepare_rows(rows, matrix, scratch.take<std::byte>(kAlignment + rows.count * pitch) + kAlignment,
                      pitch, terms);
}

void multiply_panel(const Rows& rows, const PackedMatrix& matrix, const Panel& panel,
                    const EpilogueArgs& epilogue, int64_t row, int64_t column, Prefetch next) {
  const float* initial = initial_of(matrix, panel);
  if (rows.other_format) {
    const PackedMatrix other(matrix.depth, matrix.columns, rows.other_format);
    Scratch scratch;
    Panel decoded = panel;
    decoded.data = scratch.take<std::byte>(other.word_bytes(panel.vectors) * other.words);
    matrix.format->decode(matrix, panel, decoded.data);
    Rows own = rows;
    own.stencil = contiguous(other.words);
    return run_panel(own, other, *other.format, initial, decoded, epilogue, row, column, next);
  }
  if (!rows.has_unscaled)
    return run_panel(rows, matrix, *matrix.format, initial, panel, epilogue, row, column, next);
  // Rows with infinities, NaN or extreme sizes get plain multiply-adds on the same panel.
  std::vector<float> negated(rows.count);
  std::transform(rows.scales, rows.scales + rows.count, negated.begin(), std::negate());
  for (int64_t first = 0, end = 0; first < rows.count; first = end) {
    const bool unscaled = rows.scales[first] < 0;
    while (end < rows.count && (rows.scales[end] < 0) == unscaled) ++end;
    Rows alike = rows.part(first, end - first);
    if (unscaled) alike.scales = negated.data() + first;
    run_panel(alike, matrix, unscaled ? *plain_format() : *matrix.format, unscaled ? kZeros.data() : initial,
              panel, epilogue, row + first, column, {});
  }
}

void sum_panels(const Rows& rows, int64_t row_stride, std::span<const PackedMatrix> matrices, int64_t index,
                float* sums, int64_t sum_stride, const std::byte* after) {
  const PackedMatrix& first = matrices[0];
  const TileSet& tiles = first.format->tiles;
  const Panel panel = first.panel(index);
  for (int64_t word = 0; word < first.words; word += piece_words(first.words)) {
    int64_t run = 0;
    TileJob job = piece_of({&run, 1, first.words}, first, panel, word, kZeros.data());
    const int64_t offset = job.panel - first.data, bytes = job.words * first.word_bytes(panel.vectors);
    aim_prefetch(job, first.word_bytes(panel.vectors), ceil_div(rows.count, tiles.tallest[panel.vectors]),
                 {after, bytes});
    for (int64_t i = 0; i < std::ssize(matrices); ++i, run += 4 * row_stride) {
      job.panel = matrices[i].data + offset;
      job.prefetch = i + 1 < std::ssize(matrices) ? matrices[i + 1].data + offset : after;
      read_ahead(job.panel, bytes);
      run_tiles(job, tiles, panel.vectors, first.lanes, rows.pointers, rows.count, sums + i * sum_stride);
    }
  }
}

Gemm::Gemm(int64_t items, int64_t rows, const PackedMatrix& matrix, int64_t granule, int64_t least_block)
    : items_(items), rows_(rows), granule_(granule) {
  if (items == 0 || rows == 0) {
    split_ = Split({.rows = 0});
    return;
  }
  const WeightFormat& format = *matrix.format;
  const int64_t threads = thread_count(), granules = ceil_div(rows, granule);
  // A block of rows that stays in the L2 cache takes at most 5/8 of it. With 112 rows, even half a block
  // takes long enough to hide the prefetch of the weights, and 400 hide it many times over. Streamed rows are
  // limited only by their table of pointers, to 16 KiB.
  // Weights that must be unpacked for each block of rows need large blocks too.
  keeps_rows_ = matrix.panel_count > 1 && (!stays_cached(matrix) || format.unpack_cycles > 0);
  const int64_t row_bytes =
      std::min(matrix.words * std::max<int64_t>(matrix.row_word_bytes, 4), 4 * matrix.depth);
  const int64_t most_rows = keeps_rows_
                                ? std::clamp<int64_t>(machine().l2_bytes * 5 / 8 / row_bytes, 112, 400)
                                : std::max<int64_t>(2048, least_block);
  // If each thread has enough rows to hide the prefetch of the weights, threads keep to their own rows, which
  // they then find in their own caches in the next layer. Smaller blocks would no longer hide the prefetch.
  const bool hides_weights = items * rows >= kFewestRowsPerThread * threads;
  const bool has_fixed_blocks = hides_weights && keeps_rows_;
  units_ = has_fixed_blocks
               ? std::min(granules, round_up(ceil_div(rows, most_rows), threads / std::gcd(threads, items)))
               : granules;

  const double unit_rows = static_cast<double>(rows) / static_cast<double>(units_);
  const auto panels = static_cast<double>(matrix.panel_count);
  const Cycles finding = Machine::pass_over(source_bytes(matrix) / 4);
  const Cycles preparing = unit_rows * format.prepare_cycles * static_cast<double>(matrix.depth);
  const Cycles storing = Machine::pass_over(matrix.columns);
  // Weights come from beyond the second-level cache, at half its speed. Very small ones, such as those
  // in a Loop's body, are mostly still there, and are only read.
  const bool are_small = 8 * matrix.bytes() <= machine().l2_bytes;
  const Cycles fetching = (are_small ? 0.5 : 2) * Machine::pass_over(matrix.bytes() / 4) / panels;
  Grid grid = {.rows = items * units_,
               .columns = matrix.panel_count,
               .cell = unit_rows * (format.row_cycles(matrix) + storing) / panels,
               .row_setup = unit_rows * finding + preparing,
               .column_setup = (hides_weights ? 0 : fetching) + matrix.unpacking_cycles() / panels,
               .block_setup = static_cast<double>(least_block - 1) * finding / 2,
               .most_rows = has_fixed_blocks ? 1 : std::max<int64_t>(most_rows / granule, 1)};
  // Each item reads the weights anew, so the cost of a block that spanned several would be underestimated.
  if (keeps_rows_) grid.most_rows = std::min(grid.most_rows, units_);
  split_ = Split(grid);

  // Preparing rows together costs one more wait for all threads, and the rows then cross between caches.
  const Cycles sharing = 2 * machine().fork_cycles;
  if (matrix.row_word_bytes > 0 && !format.prepares_blocks && !hides_weights &&
      preparing * grid.rows > sharing) {
    Grid prepared = grid;
    prepared.row_setup -= preparing;
    const Split shared(prepared);
    const Cycles share = grid.row_setup * static_cast<double>(ceil_div(grid.rows, threads));
    shares_rows_ = shared.cycles() + share + sharing < split_.cycles();
    if (shares_rows_) split_ = shared, grid = prepared;
  }
  keeps_rows_ |= shares_rows_ || split_.column_parts() > 1;

  // Sparse rows take strips, which are wider than panels. Cuts between panels would leave threads with none.
  if (!format.multiply_sparse || split_.column_parts() == 1) return;
  grid.columns = std::min(ceil_div(matrix.vectors, kStripVectors), matrix.panel_count);
  grid.cell *= panels / static_cast<double>(grid.columns);
  grid.column_setup *= panels / static_cast<double>(grid.columns);
  sparse_split_.emplace(grid);
}

/// One run of a Gemm.
struct Gemm::Run {
  const Gemm& plan;
  ItemSource item_of;
  RowSource rows_of;
  const EpilogueArgs& epilogue;
  Skipping skipping;
  /// The columns of the grid that is split, among which the panels are shared out.
  int64_t columns;
  /// The rows of all items, if the threads prepare them together.
  Rows shared = {};

  /// Some rows of one item, with the memory that they need.
  struct Block {
    Block(const Run& run, int64_t index, Range range)
        : index(index), range(range), item(run.item_of(index, scratch)) {
      if (run.shared.pointers) {
        rows = run.shared.part(index * run.plan.rows_ + range.begin, range.size());
        return;
      }
      rows = {scratch.take<const std::byte*>(range.size()), range.size()};
      rows.stencil = run.rows_of(index, range.begin, range.end, rows.pointers, scratch);
    }

    void keep(const Run& run) {
      if (!run.shared.pointers) rows = prepare_rows(rows, *item.matrix, scratch);
      sorted = {rows, *item.matrix, run.skipping, item.row + range.begin, scratch};
    }

    Scratch scratch;
    int64_t index;
    Range range;
    Item item;
    Rows rows = {};
    /// Set if the rows are kept for several tasks.
    SortedRows sorted;
  };

  /// Calls body(item, rows) for each item that these rows of the grid overlap.
  void for_items(Range units, const auto& body) const {
    const auto start = [&, granules = ceil_div(plan.rows_, plan.granule_)](int64_t unit) {
      const int64_t within = std::clamp<int64_t>(unit, 0, plan.units_);
      return std::min(granules * within / plan.units_ * plan.granule_, plan.rows_);
    };
    for (int64_t item = units.begin / plan.units_, first = item * plan.units_; first < units.end;
         ++item, first += plan.units_)
      body(item, Range{start(units.begin - first), start(units.end - first)});
  }

  void prepare_together(Scratch& scratch) {
    const PackedMatrix& layout = *item_of(0, scratch).matrix;
    const int64_t count = plan.items_ * plan.rows_, pitch = prepared_pitch(layout);
    Rows all = {scratch.take<const std::byte*>(count), count, contiguous(layout.words)};
    auto* terms = scratch.take<float>(count);
    std::byte* prepared = scratch.take<std::byte>(kAlignment + count * pitch) + kAlignment;
    point_at_rows(prepared, pitch, count, all.pointers);
    const int64_t units = plan.items_ * plan.units_;
    const Cycles each =
        layout.format->prepare_cycles * static_cast<double>(layout.depth * ceil_div(count, units));
    split(units, each, [&](int64_t begin, int64_t end) {
      for_items({begin, end}, [&](int64_t item, Range range) {
        const Block block(*this, item, range);
        const int64_t first = item * plan.rows_ + range.begin;
        prepare_rows(block.rows, *block.item.matrix, prepared + first * pitch, pitch, terms + first);
      });
    });
    if (layout.needs_row_sums) all.sums = reinterpret_cast<uint32_t*>(terms);
    if (layout.format->is_scaled()) all.scales = terms;
    all.has_unscaled = all.scales && std::any_of(terms, terms + count, [](float scale) { return scale < 0; });
    shared = all;
  }

  /// Multiplies the rows by some panels. Meanwhile it prefetches the next panel if the weights are not yet in
  /// the cache, and otherwise a share of `next_rows`.
  void multiply(const Item& item, const SortedRows& rows, int64_t first_row, Range panels,
                bool has_new_weights, Prefetch next_rows = {}) const {
    const PackedMatrix& matrix = *item.matrix;
    const int64_t share = next_rows.start ? next_rows.bytes / matrix.panel_count : 0;
    for (int64_t index = multiply_wide(rows.dense, item, panels, epilogue, first_row);
         index < panels.end && rows.dense.count > 0; ++index) {
      const Panel panel = matrix.panel(index);
      const int64_t bytes = matrix.word_bytes(panel.vectors) * matrix.words;
      const bool fetches_weights = has_new_weights && (share == 0 || index + 1 < panels.end);
      multiply_panel(rows.dense, matrix, panel, epilogue, item.row + first_row, item.column,
                     fetches_weights ? Prefetch{panel.data + bytes, bytes}
                                     : Prefetch{next_rows.start + index * share, share});
    }
    if (rows.sparse.count > 0)
      rows.multiply_sparse(matrix, panels, epilogue, item.row + first_row, item.column);
  }

  /// Prepares a few rows at a time, and multiplies them by all the panels.
  void stream(const Block& block, Range panels) const {
    const PackedMatrix& matrix = *block.item.matrix;
    // Eight tiles amortize the set-up of a panel, and shallow ones need more. An eighth of L2 was measured to
    // be a little faster than what fits L1.
    const TileSet& tiles = matrix.format->tiles;
    const int64_t tallest = tiles.tallest[tiles.widest];
    const int64_t dense_step =
        tallest * std::clamp<int64_t>(machine().l2_bytes / 8 / (4 * matrix.depth * tallest), 8, 128);
    // Sparse rows come in larger steps, to amortize copying the weights.
    constexpr int64_t kSparseStep = 128;
    const int64_t step = skipping.limits ? kSparseStep : dense_step;
    for (int64_t first = 0, count = 0; first < block.rows.count; first += count) {
      const bool is_last = first + 2 * step > block.rows.count;
      count = is_last ? block.rows.count - first : step;
      Scratch scratch;
      const SortedRows rows(prepare_rows(block.rows.part(first, count), matrix, scratch), matrix, skipping,
                            block.item.row + block.range.begin + first, scratch);
      multiply(block.item, rows, block.range.begin + first, panels, first == 0,
               is_last ? Prefetch{} : span_of(block.rows.part(first + step, step), source_bytes(matrix)));
    }
  }

  void work(Split::Tasks& tasks) const {
    std::optional<Block> block;
    while (tasks.next()) {
      for_items(tasks.rows, [&](int64_t item, Range range) {
        if (!block || block->index != item || block->range.begin != range.begin) {
          block.emplace(*this, item, range);
          if (plan.keeps_rows_) block->keep(*this);
        }
        const int64_t all = block->item.matrix->panel_count;
        const Range panels = {tasks.columns.begin * all / columns, tasks.columns.end * all / columns};
        plan.keeps_rows_ ? multiply(block->item, block->sorted, range.begin, panels, true)
                         : stream(*block, panels);
      });
    }
  }
};

void Gemm::run(ItemSource item_of, RowSource rows_of, const EpilogueArgs& epilogue, Skipping skipping) const {
  Scratch scratch;
  // A recurrent cell's GEMM is so small that the cost of forming tasks and blocks would show.
  if (items_ * rows_ == 1 && split_.threads() == 1 && !skipping.limits) {
    const Item item = item_of(0, scratch);
    const std::byte* pointer = nullptr;
    const Rows row = prepare_rows({&pointer, 1, rows_of(0, 0, 1, &pointer, scratch)}, *item.matrix, scratch);
    const PackedMatrix& matrix = *item.matrix;
    for (int64_t index = multiply_wide(row, item, {0, matrix.panel_count}, epilogue, 0);
         index < matrix.panel_count; ++index)
      multiply_panel(row, matrix, matrix.panel(index), epilogue, item.row, item.column);
    return;
  }
  const Split& chosen = skipping.limits && sparse_split_ ? *sparse_split_ : split_;
  Run run = {*this, item_of, rows_of, epilogue, skipping, chosen.columns()};
  if (shares_rows_) run.prepare_together(scratch);
  // `run` is captured by value, since each reference that another core must follow costs it a cache miss.
  chosen.run([run](Split::Tasks& tasks) { run.work(tasks); });
}

void Gemm::run(Pitched<const float> rows, const PackedMatrix& matrix, const EpilogueArgs& epilogue,
               int64_t row) const {
  run([&](int64_t, Scratch&) { return Item{&matrix, row}; },
      [rows, &matrix](int64_t, int64_t begin, int64_t end, const std::byte** pointers, Scratch&) {
        point_at_rows(rows.at(begin), rows.pitch, end - begin, pointers);
        return contiguous(matrix.depth);
      },
      epilogue);
}

}  // namespace tercel::cpu
