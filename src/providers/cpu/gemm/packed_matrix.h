// The right-hand operand of a GEMM: choosing its format, and packing it into panels.
#pragma once

#include "core/function_ref.h"
#include "core/scratch.h"
#include "providers/cpu/gemm/format.simd.h"
#include "providers/cpu/machine/weight_memory.h"

namespace tercel::cpu {

/// The most rounding that a session's precision allows.
inline Rounding rounding_for(bool fast_precision) {
  return fast_precision ? Rounding::Float16 : Rounding::Paired;
}

/// About what one row of a GEMM costs, its preparation included.
Cycles row_cycles(int64_t depth, int64_t columns, const WeightFormat* format);
/// The fastest format for float weights of this size. `has_even_runs` says that no run of a row is of odd
/// length, if the depth is not.
const WeightFormat* best_format(int64_t depth, int64_t columns, Rounding most, bool has_even_runs = true);
/// A smaller format than `otherwise` that holds these weights exactly, or else `otherwise`. It serves layers
/// that are bound by reading their weights, which must be contiguous.
const WeightFormat* smallest_format(const MatrixView& source, const WeightFormat* otherwise);
/// The fastest format for these constant 8-bit weights. Few rows are bound by reading them, so they gain from
/// a smaller format even if it does not suit the weights.
const WeightFormat* best_int8_format(const MatrixView& source, bool may_have_few_rows = false);

struct PackedMatrix : PackedView {
  /// Computes only the layout. place() or allocate() gives it memory.
  PackedMatrix(int64_t depth, int64_t columns, const WeightFormat* format = plain_format());

  /// The bytes that it needs for the panels, and for the terms of each column and depth that follow them.
  int64_t room() const;
  /// Points at room() aligned bytes, which may have been packed already.
  void place(std::byte* memory);
  /// The same in memory that it keeps alive.
  void allocate(WeightMemory& memory);

  /// Fills a panel of an unscaled format, and its columns' terms if it has been placed.
  void pack_panel(const Panel& target, const MatrixView& source) const;
  /// Fills all panels, on several threads.
  void pack(const MatrixView& source) const;
  /// Fills a panel from its plain floats, which may be overwritten, and may lie in the panel's own memory.
  void encode(const Panel& target, void* plain) const;

  bool can_scale_depths() const { return format->is_scaled() || format->scale_depths; }
  Cycles unpacking_cycles() const { return format->unpack_cycles * static_cast<double>(depth * columns); }

  std::shared_ptr<const Buffer> owner;
};

/// Calls body(matrix, panel) for each panel of `count` matrices of this layout, on several threads.
void for_panels(const PackedMatrix& layout, int64_t count, FunctionRef<void(int64_t, int64_t)> body);

/// Places matrices of one layout one after another in `memory`, and packs them on several threads.
void pack_matrices(std::span<PackedMatrix> matrices, void* memory,
                   FunctionRef<MatrixView(int64_t)> source_of);

/// Packs constant floats. Those that a scaled format would not serve well (sparse, repeated or not finite)
/// are packed plain.
PackedMatrix pack_weights(const MatrixView& source, const WeightFormat* wanted, WeightMemory& memory);

/// The matrix with each depth multiplied by its factor. It is valid while `scratch` and the original live.
const PackedMatrix* with_scaled_depths(const PackedMatrix& matrix, const float* factors, Scratch& scratch);

/// Whether a plain matrix suits Winograd's transforms. Exact zeros must stay exact, as in a hand-made filter,
/// and the checks on outputs count on dense weights.
bool is_dense(const PackedMatrix& weights);

}  // namespace tercel::cpu
