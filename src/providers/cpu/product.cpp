#include "providers/cpu/product.h"

#include <atomic>
#include <cstdlib>

#include "core/parallel.h"
#include "core/shape.h"

namespace tercel::cpu {
namespace {

int64_t knob(const char* name, int64_t value) {
  const char* s = std::getenv(name);
  return s ? std::atoll(s) : value;
}
constexpr int kWidestPanelBytes = kMostTileVectors * 64;
alignas(64) constexpr std::byte kZeros[kWidestPanelBytes] = {};

/// Sums are finished after this many rows, while they are in the first-level cache.
const int64_t kRowsPerFinish = knob("RPF", 20);
/// A deeper panel is taken in pieces, so that one piece and the next fit in the second-level cache.
const int64_t kMostWordsAtOnce = knob("WORDS", 1024);
/// Weights up to this size stay in the second-level cache while rows stream past.
const int64_t kResidentWeights = knob("RES", 400) << 10;
/// For larger weights the rows stay instead.
const int64_t kResidentRows = knob("RESROWS", 640) << 10;
const int64_t kRowsPerPass = knob("PASS", 60);
/// In multiply-adds: about two microseconds, which is what it takes to call on another thread.
const int64_t kLeastTask = knob("TASK", 150'000);
const int64_t kTasksPerThread = knob("TPT", 8);

/// Runs the tiles for a few rows, and moves job.prefetch on.
void run_tiles(TileJob& job, const TileSet& tiles, int vectors, int lanes, const std::byte** rows,
               int64_t count, std::byte* sums) {
  const int tallest = tiles.tallest[vectors];
  while (count > 0) {
    // The last two tiles share what is left, as a very short one is slow.
    const int64_t height = count >= 2 * tallest ? tallest : count > tallest ? (count + 1) / 2 : count;
    tiles.kernel[vectors][height](job, rows, sums);
    job.prefetch += job.prefetch_step * job.run_count * job.run_words;
    rows += height;
    count -= height;
    sums += height * vectors * lanes * 4;
  }
}

/// With no `finish`, leaves all the sums in `sums`.
void run_panel(const Rows& rows, const PackedMatrix& matrix, const TileSet& tiles, const void* initial,
               const Panel& panel, const Finish* finish, int64_t row, int64_t column, std::byte* sums,
               const std::byte* next) {
  const int64_t row_bytes = int64_t{panel.vectors} * matrix.lanes * 4;
  const int64_t tallest = tiles.tallest[panel.vectors];
  const int64_t group = finish ? std::max<int64_t>(kRowsPerFinish / tallest, 2) * tallest : rows.count;
  const int64_t pieces =
      rows.stencil.run_count == 1 && rows.count > tallest ? ceil_div(matrix.words, kMostWordsAtOnce) : 1;
  alignas(64) std::byte few_sums[(64 + kMostTileRows) * kWidestPanelBytes];
  if (!sums && pieces > 1)
    sums = static_cast<std::byte*>(thread_scratch(rows.count * row_bytes, kSumScratch));

  TileSums done = {nullptr, panel.vectors, 0, panel.columns, matrix.arithmetic == Arithmetic::Short};
  if (rows.scales) {
    done.column_scales = matrix.column_scales + panel.column;
    done.bias = matrix.bias + panel.column;
  }
  const auto finish_tile = kernels<DotKernels>().finish;
  const int64_t piece_words = pieces == 1 ? matrix.words : round_up(ceil_div(matrix.words, pieces), 2);
  for (int64_t word = 0; word < matrix.words; word += piece_words) {
    const bool last = word + piece_words >= matrix.words;
    const int64_t run = rows.stencil.runs[0] + 4 * word;
    TileJob job = {rows.stencil.runs,
                   rows.stencil.run_count,
                   rows.stencil.run_length,
                   panel.data + word * row_bytes,
                   word == 0 ? initial : nullptr,
                   last ? next : panel.data + (word + piece_words) * row_bytes,
                   0};
    if (rows.stencil.run_count == 1) {
      job.runs = &run;
      job.run_words = std::min(piece_words, matrix.words - word);
    }
    if (job.prefetch) {
      // All the tiles together fetch as much as one of them reads, at no more than a cache line a round.
      job.prefetch_step = std::min<int64_t>(ceil_div(row_bytes * tallest, std::max(rows.count, tallest)),
                                            tiles.paired ? 32 : 64);
    } else {
      job.prefetch = panel.data;
    }
    for (int64_t first = 0; first < rows.count; first += done.rows) {
      done.rows = rows.count - first < group + tallest ? rows.count - first : group;
      std::byte* place = sums ? sums + first * row_bytes : few_sums;
      run_tiles(job, tiles, panel.vectors, matrix.lanes, rows.pointers + first, done.rows, place);
      if (!last || !finish) continue;
      done.sums = place;
      done.row_scales = rows.scales ? rows.scales + first : nullptr;
      finish_tile(done, *finish, row + first, column + panel.column);
    }
  }
}

const void* initial_of(const PackedMatrix& matrix, const Panel& panel) {
  return matrix.initial ? static_cast<const std::byte*>(matrix.initial) + 4 * panel.column : kZeros;
}

}  // namespace

Stencil contiguous(int64_t depth) {
  static constexpr int64_t kStart = 0;
  return {&kStart, 1, depth};
}

void point_at_rows(const float* first, int64_t pitch, int64_t count, const std::byte** pointers) {
  for (int64_t i = 0; i < count; ++i) pointers[i] = reinterpret_cast<const std::byte*>(first + i * pitch);
}

int64_t prepared_pitch(const PackedMatrix& matrix) {
  // The extra cache line holds the next row's leading word, and keeps rows out of each other's cache sets.
  return matrix.arithmetic == Arithmetic::Plain ? 0 : round_up(4 * matrix.words, 64) + 64;
}

Rows prepare_rows(const Rows& rows, const PackedMatrix& matrix, std::byte* prepared, int64_t pitch,
                  float* scales) {
  if (matrix.arithmetic == Arithmetic::Plain) return rows;
  auto* spare = static_cast<float*>(
      thread_scratch(kRowsAtOnce * (matrix.depth + 3 * matrix.lanes) * sizeof(float), kSumScratch));
  const bool has_unscaled = kernels<OperandKernels>().scale_rows(
      rows.pointers, rows.count, rows.stencil, matrix.scaling(), prepared, pitch, scales, spare);
  point_at_rows(reinterpret_cast<float*>(prepared), pitch / 4, rows.count, rows.pointers);
  return {rows.pointers, rows.count, contiguous(matrix.words), scales, has_unscaled};
}

void multiply_panel(const Rows& rows, const PackedMatrix& matrix, const Panel& panel, const Finish& finish,
                    int64_t row, int64_t column, const std::byte* next) {
  if (!rows.has_unscaled) {
    return run_panel(rows, matrix, *matrix.tiles, initial_of(matrix, panel), panel, &finish, row, column,
                     nullptr, next);
  }
  // Rows with infinities, NaN or extreme sizes get plain multiply-adds on the same panel.
  const std::vector<float> ones(rows.count, 1.0F);
  for (int64_t first = 0, end = 0; first < rows.count; first = end) {
    const bool unscaled = rows.scales[first] < 0;
    while (end < rows.count && (rows.scales[end] < 0) == unscaled) ++end;
    Rows alike = rows.part(first, end - first);
    if (unscaled) alike.scales = ones.data();
    run_panel(alike, matrix, unscaled ? kernels<DotKernels>().plain : *matrix.tiles,
              unscaled ? kZeros : initial_of(matrix, panel), panel, &finish, row + first, column, nullptr,
              nullptr);
  }
}

void sum_panel(const Rows& rows, const PackedMatrix& matrix, const Panel& panel, float* sums,
               const std::byte* next) {
  if (rows.scales) {
    Panel whole = panel;
    whole.columns = int64_t{panel.vectors} * matrix.lanes;
    return multiply_panel(rows, matrix, whole, {{sums, whole.columns}}, 0, -panel.column, next);
  }
  run_panel(rows, matrix, *matrix.tiles, initial_of(matrix, panel), panel, nullptr, 0, 0,
            reinterpret_cast<std::byte*>(sums), next);
}

TaskMemo::TaskMemo() {
  static std::atomic<uint64_t> loops = 0;
  loop_ = loops.fetch_add(1, std::memory_order_relaxed) + 1;
}

bool TaskMemo::remembers(int64_t key) const {
  thread_local std::pair<uint64_t, int64_t> last;
  return std::exchange(last, {loop_, key}) == std::pair(loop_, key);
}

Product::Product(int64_t items, int64_t rows, const PackedMatrix& matrix, int64_t granule,
                 int64_t least_block)
    : items_(items), rows_(rows), granule_(granule) {
  // A few rows cost as much as reading the weights does.
  const double row_work = static_cast<double>(matrix.bytes()) / 4;
  const double item_work = static_cast<double>(std::max<int64_t>(rows, 8)) * row_work;
  const auto most_tasks = static_cast<int64_t>(std::clamp(item_work / kLeastTask, 1.0, 1e9));
  threaded_ = item_work * static_cast<double>(items) >= 2 * kLeastTask;
  const int64_t threads = threaded_ ? thread_count() : 1;
  const int64_t granules = ceil_div(rows, granule);
  const int64_t threads_per_item = ceil_div(threads, items);

  if (matrix.panel_count > 1 &&
      (matrix.bytes() > kResidentWeights || (matrix.columns > 2 * rows && threads_per_item > 1))) {
    // Weights outweigh rows: read them once for as many rows as stay in the cache. With many threads, cut the
    // rows too, so that each prepares its rows for several panels.
    constexpr int64_t kPanelsPerThread = 3;
    const int64_t most_rows = std::clamp<int64_t>(kResidentRows / (4 * matrix.words), 200, 400);
    const int64_t for_threads = std::min(threads_per_item * kPanelsPerThread / matrix.panel_count, rows / 24);
    blocks_ = std::clamp<int64_t>(std::max(ceil_div(rows, most_rows), for_threads), 1, granules);
    column_groups_ = std::clamp<int64_t>(most_tasks / blocks_, std::min(threads_per_item, matrix.panel_count),
                                         matrix.panel_count);
    return;
  }
  constexpr int64_t kMostRows = 2048;
  const int64_t wanted =
      std::min({threads_per_item * kTasksPerThread, most_tasks, rows / std::max<int64_t>(least_block, 24)});
  blocks_ = std::max(threads == 1 ? 1 : wanted, ceil_div(rows, std::max(kMostRows, least_block)));
  blocks_ = std::min(round_up(std::max<int64_t>(blocks_, 1), threads_per_item), granules);
}

void Product::run(ItemSource item_of, RowSource rows_of, const Finish& finish) const {
  const TaskMemo memo;
  const int64_t granules = ceil_div(rows_, granule_);
  const auto task = [&](int64_t index) {
    const int64_t group = index % column_groups_;
    const int64_t block = index / column_groups_ % blocks_;
    const int64_t item_index = index / column_groups_ / blocks_;
    const Item item = item_of(item_index);
    const PackedMatrix& matrix = *item.matrix;
    const int64_t begin = granules * block / blocks_ * granule_;
    const int64_t count = std::min(granules * (block + 1) / blocks_ * granule_, rows_) - begin;
    const int64_t passes = column_groups_ > 1 ? 1 : std::max<int64_t>(count / kRowsPerPass, 1);
    const int64_t most = ceil_div(count, passes);
    const int64_t pitch = prepared_pitch(matrix);
    const int64_t table_bytes = round_up(count * int64_t{sizeof(void*)} + most * 4, 64) + 64;
    auto* scratch = static_cast<std::byte*>(thread_scratch(table_bytes + most * pitch, kRowScratch));
    auto** pointers = reinterpret_cast<const std::byte**>(scratch);

    thread_local Rows prepared;
    const bool is_prepared = column_groups_ > 1 && memo.remembers(index / column_groups_);
    const Rows all = {pointers, count,
                      is_prepared ? Stencil{} : rows_of(item_index, begin, begin + count, pointers)};
    for (int64_t pass = 0; pass < passes; ++pass) {
      const int64_t first = count * pass / passes;
      if (!is_prepared) {
        prepared = prepare_rows(all.part(first, count * (pass + 1) / passes - first), matrix,
                                scratch + table_bytes, pitch, reinterpret_cast<float*>(pointers + count));
      }
      const int64_t end = matrix.panel_count * (group + 1) / column_groups_;
      for (int64_t p = matrix.panel_count * group / column_groups_; p < end; ++p) {
        const Panel panel = matrix.panel(p);
        const std::byte* next =
            pass == 0 ? panel.data + panel.vectors * matrix.lanes * matrix.words * 4 : nullptr;
        multiply_panel(prepared, matrix, panel, finish, item.row + begin + first, item.column, next);
      }
    }
  };
  const int64_t tasks = items_ * blocks_ * column_groups_;
  if (threaded_) return parallel_tasks(tasks, task);
  for (int64_t index = 0; index < tasks; ++index) task(index);
}

}  // namespace tercel::cpu
