// Gives products, convolutions and attention to a device's libraries, in the layouts that those need.
#pragma once

#include "providers/gpu/lowering.h"
#include "providers/gpu/toolkit.h"

namespace tercel::gpu {

class LibraryCalls {
 public:
  explicit LibraryCalls(Lowering& lowering) : lowering_(lowering), toolkit_(*lowering.device_.toolkit) {}

  /// Whether a library has taken the current node. Otherwise its rule writes a kernel.
  bool take();

 private:
  using Operands = std::array<Array, Call::kRoles>;
  /// The operands as the library sees them, from those of the node.
  using Reshaping = FunctionRef<Array(const Array& array, Call::Role role)>;
  using Test = FunctionRef<bool(const Array&)>;

  bool take_product();
  bool take_convolution();
  bool take_attention();
  bool attend_by_products(const std::vector<Array>& inputs, float scale);

  /// Float16 where the model has that or with `precision="fast"`, unless a constant factor does not suit it.
  DType element_type();
  /// An input as it lies if that `suits`, else packed with its axes in `order`.
  Array input(int index, DType dtype, const Shape& order, Test suits);
  Array packed(const Array& array, DType dtype, const Shape& order);
  /// Gives output 0, and those of the sums and the Relu after it that the library can apply too. `bias` runs
  /// along `axis`, and may have no storage.
  bool give_with_epilogue(const Call& call, const Operands& operands, const Array& bias, int axis,
                          Reshaping reshape);
  /// Null if no library takes it.
  std::optional<Shader> prepare(Call call, const Operands& operands);

  Lowering& lowering_;
  Toolkit& toolkit_;
  /// What packed() has made, for the next reader.
  std::map<std::pair<const Storage*, std::string>, Array> copies_;
};

}  // namespace tercel::gpu
