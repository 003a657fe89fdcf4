#include "ops/work_estimate.h"

#include "ops/table.h"

namespace tercel {

double WorkEstimate::sizes(const Edge* edge, int begin, int end) {
  const int rank = edge ? edge->type.rank() : -1;
  is_exact_ &= rank >= 0;
  if (rank < 0) return assumed_;
  const auto position = [&](int axis) { return std::clamp(axis < 0 ? axis + rank : axis, 0, rank); };
  double count = 1;
  for (int axis = position(begin); axis < position(end); ++axis) {
    const Dim& dim = (*edge->type.shape)[axis];
    is_exact_ &= dim.is_known();
    count *= dim.is_known() ? static_cast<double>(dim.value()) : assumed_;
  }
  return count;
}

double WorkEstimate::bytes(const Edge* edge) {
  return sizes(edge) * static_cast<double>(size_of(edge->type.dtype));
}

double WorkEstimate::multiply_adds(const Node& node) {
  const std::string& op = node.op_type;
  const Edge* x = node.input(0);
  const Edge* y = node.output();
  if (op == "ConvTranspose") return sizes(x) * sizes(node.input(1), 1);
  if (op == "QLinearConv") return sizes(y) * sizes(node.input(3), 1);
  if (op.ends_with("Conv") || op == "ConvInteger") return sizes(y) * sizes(node.input(1), 1);
  if (op.ends_with("Gemm")) return sizes(x) * sizes(y, -1);
  if (op.find("MatMul") != std::string::npos) return sizes(y) * sizes(x, -1);
  if (op == "LSTM" || op == "GRU" || op == "RNN")
    return sizes(x, 0, 2) * (sizes(node.input(1)) + sizes(node.input(2)));
  if (node.is("Attention", kTercelDomain)) {
    return sizes(y, 0, -1) * sizes(node.input(1), -2, -1) * (sizes(x, -1) + sizes(y, -1));
  }
  return 0;
}

}  // namespace tercel
