// The CPU's lowering rules: see LoweringRule.
#pragma once

#include "providers/cpu/lowering.h"

namespace tercel::cpu {

/// Joins a product or pointwise Conv with others that read its input.
bool lower_siblings(const Lowering& lowering, Node& node);
bool lower_conv(const Lowering& lowering, Node& node);
bool lower_conv_transpose(const Lowering& lowering, Node& node);
bool lower_recurrent(const Lowering& lowering, Node& node);
bool lower_group_norm(const Lowering& lowering, Node& node);
bool lower_matmul(const Lowering& lowering, Node& node);
bool lower_attention(const Lowering& lowering, Node& node);
bool lower_pool(const Lowering& lowering, Node& node);
/// And LogSoftmax and LpNormalization.
bool lower_softmax(const Lowering& lowering, Node& node);
bool lower_layer_norm(const Lowering& lowering, Node& node);
/// Reductions, ArgMax, ArgMin, CumSum and TopK.
bool lower_along_axes(const Lowering& lowering, Node& node);
/// For what is left to the reference kernels.
bool lower_in_own_layout(const Lowering& lowering, Node& node);
bool lower_concat(const Lowering& lowering, Node& node);
/// GridSample, DeformConv and RoiAlign.
bool lower_sampling(const Lowering& lowering, Node& node);
bool lower_resize(const Lowering& lowering, Node& node);
/// Tree ensembles, linear models and support vector machines.
bool lower_predictor(const Lowering& lowering, Node& node);
/// For a node that has its kernel: joins it to the convolutions that follow.
bool lower_conv_chain(const Lowering& lowering, Node& node);
/// Takes the node's elementwise producers too.
bool lower_elementwise(const Lowering& lowering, Node& node);

}  // namespace tercel::cpu
