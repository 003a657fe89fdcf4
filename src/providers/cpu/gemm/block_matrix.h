// Weights that stay quantized in blocks, packed for the formats of blocks.simd.h.
#pragma once

#include <variant>

#include "graph/attributes.h"
#include "providers/cpu/gemm/blocks.simd.h"
#include "providers/cpu/gemm/gemm.h"

namespace tercel::cpu {

/// One column as it is handed over for packing: its codes, then a scale and a zero point for each group.
struct BlockColumn {
  uint8_t* codes;
  float* scales;
  float* zero_points;
};

/// What a node's `accuracy_level` allows. Level 1 asks for float32 by name, and level 4 for int8.
RowForm row_form_of(const Attributes& attributes);

class BlockMatrix {
 public:
  /// `bias` is empty or has an entry for each column. `read` fills in a column, and may be called on any
  /// thread. In a gated layout, both number the second matrix's columns after the first's.
  BlockMatrix(BlockLayout layout, int64_t depth, int64_t columns, const std::vector<float>& bias,
              RowForm form, WeightMemory& memory, FunctionRef<void(int64_t, const BlockColumn&)> read);

  /// What BlockLayout's scale_vectors or zero_vectors must be for these values.
  static int vectors_for(const Tensor& parameters);

  /// The weights, in the format that suits a Gemm of so many rows.
  const PackedMatrix& for_rows(int64_t rows) const;
  /// The weights in a format that takes any floats.
  const PackedMatrix& for_any_rows() const { return decoded_; }

 private:
  void pack_column(const Panel& panel, int64_t place, const BlockColumn& source) const;

  /// The packed matrices point at this layout.
  std::shared_ptr<const BlockLayout> layout_;
  /// These two share their memory. The second decodes each panel to floats, which only many rows repay.
  PackedMatrix quantized_, decoded_;
};

/// If `usual` takes 24-bit integers and some row does not suit them, this multiplies all the rows and returns
/// true. Each goes on its own, so that the others still give the same bits.
bool multiply_unusual_rows(int64_t count, FunctionRef<const float*(int64_t)> row_at,
                           const PackedMatrix& usual, FunctionRef<const BlockMatrix&(int64_t)> weights_of,
                           const EpilogueArgs& epilogue);

/// A plan to multiply a given number of rows by a BlockMatrix.
class BlockGemm {
 public:
  BlockGemm(int64_t rows, const BlockMatrix& weights);

  void run(Pitched<const float> rows, const EpilogueArgs& epilogue) const;

 private:
  int64_t rows_;
  const BlockMatrix& weights_;
  const PackedMatrix& matrix_;
  /// A single row needs none of the Gemm's blocking, so each thread just streams its share of the weights.
  std::variant<Gemm, Split> plan_;
};

}  // namespace tercel::cpu
