// What the CPU's fusions work with.
#pragma once

#include "passes/rewriter.h"
#include "providers/cpu/layer.h"

namespace tercel::cpu {

/// A Rewriter whose results may be nodes with kernels.
class Fuser : public Rewriter {
 public:
  Fuser(const Lowering& lowering, Node& node) : Rewriter(lowering.graph, node), lowering(lowering) {}

  const Lowering& lowering;

  /// Makes `head` stand in for `tail`, the only reader of its output, and moves it to the tail's place.
  void fuse(Node& head, Node& tail);
  /// Fuses the next node, whose other input `operand` becomes one of the head's. Returns its index there.
  int fuse_with_operand(Node& head, Edge* operand);
  /// Adds an input after those that the operator may have, and returns its index.
  static int add_input(Node& node, Edge* edge);
  /// Adds a node like `node` in front of it, with other inputs and outputs of these types.
  Node& twin(Node& node, std::vector<Edge*> inputs, const std::vector<Type>& types);

  /// Fuses the constant factors and offsets that follow, if they vary only along `axis` of the output, which
  /// counts from the end.
  void fuse_affine(Node& node, Layer& layer, int axis, int64_t filters);
  /// Fuses a residual, an activation and a last Add or Mul, as far as they follow the node.
  Epilogue fuse_epilogue(Node& node);
  /// The same for a layer with constant weights, whose affine may take a part of the activation.
  void fuse_epilogue(Node& node, Layer& layer);
  /// Gives the node its kernel, and releases the weights that the kernel has packed.
  void finish(Node& node, const Layer& layer);
};

/// Says whether it has changed the graph. Nodes that it adds in front of this one are visited next.
using Fusion = bool (*)(Fuser&, Node&);

/// The one node that reads the node's first output, if no kernel has taken it.
Node* free_user(const Node& node);

/// Returns the input of a two-input node that is not `edge`.
inline Edge* other_input(const Node& node, const Edge* edge) {
  return node.input(node.input(0) == edge ? 1 : 0);
}

/// What the node does to input 0, if it is a float32 activation with constant parameters.
std::optional<Activation> activation_of(const Node& node);

/// Returns the node as a layer, if it is a float32 convolution or GEMM with constant weights and bias.
std::optional<Layer> float_layer_of(const Node& node);

}  // namespace tercel::cpu
