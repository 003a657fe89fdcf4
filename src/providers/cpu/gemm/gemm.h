// The GEMM driver: blocking for the caches, and sharing work among threads.
#pragma once

#include "providers/cpu/gemm/packed_matrix.h"
#include "providers/cpu/machine/split.h"

namespace tercel::cpu {

/// Floats in a cache line.
inline constexpr int64_t kLineFloats = kAlignment / sizeof(float);
/// Rounds up to an odd number of cache lines: rows that far apart fall into different cache sets.
inline int64_t odd_lines(int64_t floats) { return (ceil_div(floats, kLineFloats) | 1) * kLineFloats; }

/// Multiplying a panel by this many rows takes as long as fetching the next from main memory, as measured.
/// With fewer rows or pixels for each thread, kernels share out the columns or channels too.
inline constexpr int64_t kFewestRowsPerThread = 44;

/// Memory that will be needed next, to prefetch during a GEMM.
struct Prefetch {
  const std::byte* start = nullptr;
  int64_t bytes = 0;
};

/// Which rows skip their zeros: see sparse_rows.h.
struct Skipping {
  /// One limit for every `rows_each` rows of the output. A row skips its zeros if it has at most that many
  /// nonzero words. Null if no row skips.
  const int64_t* limits = nullptr;
  int64_t rows_each = INT64_MAX;
};

/// The stencil of a row that is contiguous in memory.
Stencil contiguous(int64_t depth);

/// Points at `count` rows, `pitch` elements apart.
template <class T>
void point_at_rows(const T* first, int64_t pitch, int64_t count, const std::byte** pointers) {
  for (int64_t i = 0; i < count; ++i) pointers[i] = reinterpret_cast<const std::byte*>(first + i * pitch);
}

/// Converts rows to the form that the matrix's format needs, and points rows.pointers at the results. They go
/// to `prepared`, `pitch` bytes apart, which needs a spare cache line before it. `terms` receives each row's
/// scale or sum. Unscaled floats need no conversion, and are returned as they are.
Rows prepare_rows(Rows rows, const PackedMatrix& matrix, std::byte* prepared, int64_t pitch, void* terms);
/// The same in memory from `scratch`.
Rows prepare_rows(const Rows& rows, const PackedMatrix& matrix, Scratch& scratch);

/// Multiplies prepared rows by one panel, on this thread. The first result goes to (row, column + the panel's
/// column) of the output.
void multiply_panel(const Rows& rows, const PackedMatrix& matrix, const Panel& panel,
                    const EpilogueArgs& epilogue, int64_t row, int64_t column, Prefetch next = {});
/// Multiplies one panel of each of several unscaled matrices of one size, and stores the sums with no
/// epilogue. From one matrix to the next, the rows move on by `row_stride` floats and the sums by
/// `sum_stride`. `after` is the memory to prefetch during the last one.
void sum_panels(const Rows& rows, int64_t row_stride, std::span<const PackedMatrix> matrices, int64_t panel,
                float* sums, int64_t sum_stride, const std::byte* after);

/// A plan for several GEMMs of one size, called items, and their division into tasks. Results do not depend
/// on the division.
class Gemm {
 public:
  /// A block of rows is a multiple of `granule`. `least_block` describes a block's fixed cost: at that many
  /// rows, it adds half to the cost of finding the rows.
  Gemm(int64_t items, int64_t rows, const PackedMatrix& matrix, int64_t granule = 1, int64_t least_block = 1);

  struct Item {
    const PackedMatrix* matrix;
    /// Where the item's first result goes in the output.
    int64_t row = 0, column = 0;
    /// Counts the passes over weights that are multiplied again and again, as in a recurrent cell.
    int64_t pass = -1;
  };
  // Memory that these callbacks take from the Scratch lives for as long as the GEMM needs it.
  using ItemSource = FunctionRef<Item(int64_t item, Scratch&)>;
  /// Fills in pointers to the rows [begin, end) of an item.
  using RowSource =
      FunctionRef<Stencil(int64_t item, int64_t begin, int64_t end, const std::byte** pointers, Scratch&)>;

  void run(ItemSource item_of, RowSource rows_of, const EpilogueArgs& epilogue, Skipping skipping = {}) const;
  /// For one item, whose rows lie `rows.pitch` apart. Its first result goes to `row` of the output.
  void run(Pitched<const float> rows, const PackedMatrix& matrix, const EpilogueArgs& epilogue,
           int64_t row = 0) const;

 private:
  struct Run;

  int64_t items_, rows_, granule_;
  /// The number of rows that each item has in the Split's grid.
  int64_t units_ = 0;
  /// True if a block of rows stays in the cache while the weights stream past, and false for the reverse.
  bool keeps_rows_ = false;
  /// True if the threads first prepare all rows together, because several threads read each row.
  bool shares_rows_ = false;
  Split split_{{}};
  /// For runs that skip zeros, where split_ does not suit them.
  std::optional<Split> sparse_split_;
};

}  // namespace tercel::cpu
