// MatMul with weights that stay quantized in blocks.
#include "providers/cpu/gemm/block_matrix.h"
#include "providers/cpu/layer.h"

namespace tercel::cpu {
namespace {

class BlockMatMul final : public Kernel {
 public:
  BlockMatMul(const Lowering& lowering, const Layer& layer, const BlockWeights& blocks)
      : weights_(blocks.layout, blocks.depth, blocks.columns, layer.affine.bias, blocks.row_form,
                 lowering.memory, blocks.read),
        columns_(blocks.columns),
        epilogue_(layer.epilogue),
        label_(format("MatMul {}-bit blocks{}{}", blocks.layout.bits,
                      blocks.row_form == RowForm::Int8 ? " in int8" : "",
                      blocks.layout.is_gated ? ", gated" : "")) {}

  Work bind(BindContext& context) const override {
    Shape shape = context.input(0).shape();
    const int64_t depth = weights_.for_rows(1).depth;
    TERCEL_CHECK(!shape.empty() && shape.back() == depth,
                 "the weights expect {} features, but the input is {}", depth, context.input(0));
    const Tensor& a = pitched_input(context, 0, {});
    const int64_t rows = a.size() / depth, pitch = *row_pitch(a, {});
    const PackedMatrix& matrix = weights_.for_rows(rows);
    shape.back() = columns_;
    const BoundEpilogue epilogue = epilogue_.bind(context, shape, {}, true);
    if (rows == 0) return {};
    context.describe(label_, 2.0 * static_cast<double>(a.size()) * static_cast<double>(matrix.columns),
                     static_cast<double>(matrix.bytes() + a.bytes() + rows * columns_ * sizeof(float)));
    return [=, &a, gemm = BlockGemm(rows, weights_)] {
      epilogue.run([&](const EpilogueArgs& args) { gemm.run({a.data<float>(), pitch}, args); });
    };
  }

 private:
  BlockMatrix weights_;
  int64_t columns_;
  Epilogue epilogue_;
  std::string label_;
};

}  // namespace

std::shared_ptr<const Kernel> make_block_matmul(const Lowering& lowering, const Layer& layer) {
  return std::make_shared<BlockMatMul>(lowering, layer, *layer.blocks);
}

}  // namespace tercel::cpu
