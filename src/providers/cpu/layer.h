// Weights times rows: what fusion makes of every convolution and matrix product, and kernels are made from.
#pragma once

#include <array>

#include "ops/nn/window.h"
#include "providers/cpu/epilogue.h"
#include "providers/cpu/gemm/blocks.simd.h"
#include "providers/cpu/gemm/int8.simd.h"
#include "providers/cpu/gemm/packed_matrix.h"

namespace tercel::cpu {

struct BlockColumn;

using Table = std::array<uint8_t, 256>;

/// Constant factors and offsets, one for each filter or none at all.
struct ChannelAffine {
  std::vector<float> factors, bias;

  const float* factors_or_null() const { return factors.empty() ? nullptr : factors.data(); }
  const float* bias_or_null() const { return bias.empty() ? nullptr : bias.data(); }
};

/// What a layer of uint8 activations and 8-bit weights has besides. Numbers that name inputs of its node are
/// -1 if there is none.
struct Quantization {
  /// The activations' zero point, unless it is input 2.
  int zero = 0;
  /// For each filter, in the type of the weights.
  std::vector<int32_t> weight_zeros;
  /// Int32, one for each filter, added to the sums.
  int offsets = -1;
  /// A scalar that multiplies the affine's factors.
  int factor = -1;

  // For an output of uint8, which goes through `table`, then `pair` with an operand, then `last_table`.
  Coding output;
  alignas(kAlignment) std::optional<Table> table;
  alignas(kAlignment) std::optional<Table> last_table;
  /// It has the shape of the output, or is one row for all.
  int operand = -1;
  bool operand_is_row = false;
  Int8Pair pair;
};

/// Weights that are quantized in blocks along the depth.
struct BlockWeights {
  BlockLayout layout;
  int64_t depth, columns;
  /// Fills in a column, on any thread.
  std::function<void(int64_t, const BlockColumn&)> read;
  RowForm row_form = RowForm::Floats;
};

struct Layer {
  /// A Conv, ConvTranspose or product. With `int8` it is a ConvInteger or MatMulInteger.
  const Node& node;
  /// [filters, channels of a group, kernel...], with the first two swapped for a ConvTranspose. A product has
  /// no kernel, and any strides. Possibly unaligned.
  Tensor weights = {};
  int64_t groups = 1;
  WindowAttributes window = {{}, 0};

  /// The input of the node that scales each channel of each image on the way in, or -1.
  int gate = -1;
  ChannelAffine affine = {};
  /// With an output of uint8, this is only an activation.
  Epilogue epilogue = {};

  std::optional<Quantization> int8 = {};
  /// In place of `weights`.
  std::optional<BlockWeights> blocks = {};

  /// False if the kernel reads them, and any bias, from the node's inputs at each run.
  bool has_weights() const { return weights.raw() != nullptr; }
  int64_t filters() const { return node.is("ConvTranspose") ? groups * weights.dim(1) : weights.dim(0); }
  int64_t taps() const { return element_count(weights.shape(), 2, weights.rank()); }
  MatrixView matrix(int64_t group) const;
  /// That matrix, with its factors and bias.
  PackedMatrix pack(int64_t group, const WeightFormat* wanted, WeightMemory& memory,
                    bool for_few_rows = false) const;
  /// Such as "3x3/2".
  std::string describe_window() const;
};

// The kernels for each kind of layer.
/// For a Conv, ConvInteger or ConvTranspose.
std::shared_ptr<const Kernel> make_conv(const Lowering& lowering, const Layer& layer);
std::shared_ptr<const Kernel> make_matmul(const Lowering& lowering, const Layer& layer);
/// For a MatMul without weights.
std::shared_ptr<const Kernel> make_batched_matmul(const Lowering& lowering, const Layer& layer);
std::shared_ptr<const Kernel> make_block_matmul(const Lowering& lowering, const Layer& layer);
std::shared_ptr<const Kernel> make_int8_gemm(const Lowering& lowering, const Layer& layer);

}  // namespace tercel::cpu
