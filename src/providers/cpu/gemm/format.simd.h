// A weight format: one way to store the right-hand operand of a GEMM, with the micro-kernels that read it.
//
// A micro-kernel multiplies a few rows by a panel: a few vectors of columns, stored word by word along the
// depth (the K dimension). A word is what one lane takes in one step: a float, or several integers. A row is
// a set of equal runs at offsets from its pointer, so a convolution reads its window in place, without
// im2col.
#pragma once

#include <cstddef>

#include "providers/cpu/gemm/epilogue.simd.h"
#include "providers/cpu/machine/machine.h"
#include "tercel/dtype.h"

namespace tercel::cpu {

inline constexpr int kMostTileVectors = 4;
inline constexpr int kMostTileRows = 8;
/// It takes this many sums to keep two multipliers of four cycles busy. For few rows that is more than a
/// panel has.
inline constexpr int kWideSums = 8;
inline constexpr int kMostWideRows = 2;
/// With the widest vectors, of 16 lanes.
inline constexpr int kMostPanelColumns = kMostTileVectors * 16;

/// A deeper sum is taken in pieces of at most this many words, each summed from zero, so that rounding grows
/// little with the depth. Adding the pieces up costs under 0.5%.
inline constexpr int64_t kMostPieceWords = 1024;
/// The greatest depth for scaled formats. A row shares its precision among all its elements, so the error
/// grows with the depth.
inline constexpr int64_t kMostScaledDepth = 16384;
/// Rows are scaled this many at a time, so that they share the reductions across lanes and hide their
/// latency.
inline constexpr int kMostRowsAtOnce = 8;
/// The cost of a format for a matrix that it cannot take.
inline constexpr Cycles kNever = __builtin_inf();

/// A matrix to pack. Element (k, n) is at data[k * depth_stride + n * column_stride], which may be unaligned.
struct MatrixView {
  const void* data;
  int64_t depth;
  int64_t columns;
  int64_t depth_stride;
  int64_t column_stride;
  /// A convolution's weights go by channel, then tap, but are packed by tap, then channel.
  int64_t taps = 1;
  /// Float32, or an 8-bit type for the int8 formats.
  DType dtype = DType::Float32;
  /// Each is null, or has an entry for each column. A column's weights are multiplied by its factor.
  const float *factors = nullptr, *bias = nullptr;

  MatrixView with(const float* new_factors, const float* new_bias) const {
    MatrixView view = *this;
    view.factors = new_factors;
    view.bias = new_bias;
    return view;
  }
};

/// Where the elements of a row are: `run_count` runs of `run_length`, at offsets in bytes from its pointer.
struct Stencil {
  const int64_t* runs;
  int64_t run_count;
  int64_t run_length;
};

struct SparseJob;
struct WeightFormat;

/// The left-hand operand.
struct Rows {
  const std::byte** pointers;
  int64_t count;
  Stencil stencil;
  /// For scaled formats, the factor for each row's sums. It is negated for a row that must use plain
  /// multiply-adds, and then `has_unscaled` is set.
  const float* scales = nullptr;
  bool has_unscaled = false;
  /// The sum of each row's elements. It is set for int8 weights with zero points.
  const uint32_t* sums = nullptr;
  /// Set if the rows were prepared for a different format than the matrix's. Each panel is then decoded into
  /// it.
  const WeightFormat* other_format = nullptr;
  /// Set if these rows were selected from a larger set. Row i is then row i + gaps[i] of that set.
  const int32_t* gaps = nullptr;

  Rows part(int64_t first, int64_t length) const {
    Rows rows = *this;
    rows.pointers += first;
    rows.count = length;
    if (scales) rows.scales += first;
    if (sums) rows.sums += first;
    if (gaps) rows.gaps += first;
    return rows;
  }
};

struct Panel {
  int64_t column;
  int64_t columns;
  int vectors;
  std::byte* data;
};

/// A packed matrix as kernels see it.
struct PackedView {
  const WeightFormat* format;
  int lanes;
  int64_t depth, columns;
  /// The number of words in each column, padding included.
  int64_t words;
  int64_t vectors, panel_count;
  /// The size of one word in a column, and in a prepared row. The second is zero if rows are read in place.
  int64_t column_word_bytes, row_word_bytes;

  std::byte* data = nullptr;
  /// The value that each column's sum starts from, or null for zeros. For an unscaled matrix it is the bias.
  void* initial = nullptr;
  // For scaled formats: see formats/scaling.simd.h.
  float *column_scales = nullptr, *bias = nullptr;
  /// Four bytes for each depth, plus one vector. They hold a scaled format's balance, or what survey() found.
  void* depth_terms = nullptr;
  bool needs_row_sums = false;
  /// What else the format's kernels need to know.
  const void* parameters = nullptr;

  /// The bytes that one word of depth takes in `width` vectors.
  int64_t word_bytes(int64_t width) const { return width * lanes * column_word_bytes; }
  int64_t bytes() const { return word_bytes(vectors) * words; }
  /// Panels differ in width by one vector at most, and the wider ones come first.
  Panel panel(int64_t index) const;
};

/// A micro-kernel's arguments for one piece of the depth.
struct TileJob {
  /// The runs' offsets in bytes from each row's pointer. The piece starts `skipped` words into the first run.
  const int64_t* runs;
  int64_t run_words, skipped, words;
  const std::byte* panel;
  /// What each column's sum starts from; null to add this piece to the sums that are there.
  const void* initial;
  /// Memory to prefetch. The address advances by `prefetch_step` bytes for each word of depth.
  const std::byte* prefetch;
  int64_t prefetch_step;
  const void* parameters;
};

/// A tile's sums, and the terms that give its results: sum * row_scales * column_scales + bias.
struct TileSums {
  const void* sums;
  int vectors;
  int64_t rows;
  int64_t columns;
  /// Null if the sums are final as they stand.
  const float* row_scales;
  const float* column_scales;
  const float* bias;
  const uint32_t* row_sums;
  bool are_integers;
};

/// Leaves a tile's sums, row by row, in `sums`.
using Microkernel = void (*)(const TileJob& job, const std::byte* const* rows, void* sums);

/// Multiplies a whole number of the tallest tiles, and applies the epilogue to each while it is in registers.
/// `block.sums` holds the sums of earlier pieces. For an unsupported epilogue it does nothing and returns
/// false.
using FusedKernel = bool (*)(const TileJob& job, const std::byte* const* rows, const TileSums& block,
                             const EpilogueArgs& epilogue, int64_t row, int64_t column);

/// Micro-kernels by the number of vectors and of rows.
struct TileSet {
  /// Zero if this instruction set has none.
  int widest = 0;
  int tallest[kMostTileVectors + 1] = {};
  Microkernel kernel[kMostTileVectors + 1][kMostTileRows + 1] = {};
  FusedKernel fused[kMostTileVectors + 1] = {};
  /// By the number of rows, which must be contiguous. They take as many consecutive panels of the full width
  /// as give up to kWideSums sums, and round as the others do. They may be null.
  Microkernel wide[kMostWideRows + 1] = {};
};

/// How results differ from plain float32 sums, from the least to the most: see docs/reference/precision.md.
enum class Rounding : uint8_t { Plain, Paired, Int16, Float16 };

struct WeightFormat {
  /// For profiles: empty, or such as " paired".
  const char* suffix = "";
  Rounding rounding = Rounding::Plain;
  TileSet tiles;
  /// The sums' first element is at (row, column) of the output. Operands may be the output's own memory.
  void (*epilogue)(const TileSums& sums, const EpilogueArgs& args, int64_t row, int64_t column) = nullptr;
  /// The kernel that skips zeros, epilogue included. It may be null.
  void (*multiply_sparse)(const SparseJob& job, const EpilogueArgs& args, int64_t row,
                          int64_t column) = nullptr;
  bool has_integer_sums = false;
  /// The cost of multiplying one row, or kNever; and the cost of preparing one element of a row.
  Cycles (*row_cycles)(const PackedView& matrix) = nullptr;
  Cycles prepare_cycles = 0;
  /// The cost of one weight, in a format that expands them anew for each block of rows.
  Cycles unpack_cycles = 0;

  // The layout of the weights. The depth is padded with zeros to a multiple.
  int depth_multiple = 1;
  int depths_per_word = 1;
  int column_word_bytes = 4;
  /// The words that the format reserves for itself in each column and prepared row.
  int extra_words = 0;
  /// Copies a panel's columns to `plain`, depth by depth, and fills in their `initial`.
  void (*gather)(const PackedView& matrix, const Panel& panel, const MatrixView& source,
                 void* plain) = nullptr;
  /// Fills the panel from gather()'s output, which it may overwrite, and which may be the panel's own memory.
  /// Null if gather() already writes the final layout.
  void (*encode)(const PackedView& matrix, const Panel& panel, void* plain) = nullptr;
  /// Fills in `depth_terms` once all panels are packed. It may be null.
  void (*survey)(const PackedView& matrix) = nullptr;
  /// Writes the panel to `to` in the Rows' `other_format`, if prepare_rows() ever sets that.
  void (*decode)(const PackedView& matrix, const Panel& panel, void* to) = nullptr;
  /// Whether the format accepts these weights. Null if it accepts any.
  bool (*suits)(const MatrixView& source) = nullptr;
  /// Copies the panel to `to`, and multiplies the weights at each depth by its factor. It may be null.
  void (*scale_depths)(const PackedView& matrix, const Panel& panel, const float* factors,
                       void* to) = nullptr;

  // The layout of the rows.
  int row_word_bytes = 0;
  /// True if each run of a row must be of even length.
  bool needs_even_runs = false;
  /// True if a prepared row depends on its neighbours, so that a block of them must be prepared in one call.
  bool prepares_blocks = false;
  /// Writes row i to `prepared + i * pitch`, which may be where it already is. Each row's scale or sum goes
  /// to one word of `terms`, and `rows` is pointed at those. `spare` is working memory, for 2 *
  /// kMostRowsAtOnce rows of floats with four extra vectors each. A format that needs none of this has null.
  void (*prepare_rows)(const PackedView& matrix, Rows& rows, std::byte* prepared, int64_t pitch, void* terms,
                       float* spare) = nullptr;

  bool is_scaled() const { return rounding != Rounding::Plain; }
};

/// The table types that files in formats/ give to kernels(): SimdFormat for a *.simd.cpp, and DotFormat for a
/// *.dot.cpp. `Name` only tells the formats apart.
template <class Name>
struct SimdFormat : WeightFormat {};
template <class Name>
struct DotFormat : WeightFormat {
  static constexpr bool kUsesIntegerDot = true;
};

/// Describes the sums of these rows in some columns. The caller fills in `sums` and `rows`.
TileSums sums_of(const PackedView& matrix, const Rows& rows, int64_t column, int64_t columns, int vectors);
/// Applies the format's epilogue to sums from sums_of(), and steps over the rows' gaps in the output.
void rows_epilogue(const PackedView& matrix, const Rows& rows, TileSums sums, const EpilogueArgs& epilogue,
                   int64_t row, int64_t column);

/// Float32 as it is. It takes any matrix.
const WeightFormat* plain_format();
/// For 8-bit weights, with rows of uint8 and an Int8EpilogueArgs. Packing leaves each column's sum in
/// `initial`.
const WeightFormat* int8_format();

}  // namespace tercel::cpu
