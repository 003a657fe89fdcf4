// MatMul and Gemm on the dot kernel.
#include <numeric>

#include "core/parallel.h"
#include "ops/builder.h"
#include "providers/cpu/direct_product.h"
#include "providers/cpu/epilogue.h"
#include "providers/cpu/product.h"
#include "providers/cpu/rules.h"

namespace tercel::cpu {
namespace {

/// Input 0 with neighbouring elements along its depth, which is its first axis if `transposed`.
const Tensor& left_operand(BindContext& context, bool transposed) {
  const Tensor& input = context.input(0);
  const int depth_axis = transposed ? 0 : -1;
  if (input.dim(depth_axis) <= 1 || input.stride(depth_axis) == 1) return input;
  return context.dense_input(0, transposed ? Shape{1, 0} : Shape{});
}

/// Finds the rows of a left-hand operand whose other axes have any strides.
class RowFinder {
 public:
  RowFinder(const Shape& shape, const Shape& strides, int64_t depth) : depth_(depth) {
    const Shape both[] = {dense_strides(shape), strides};
    loop_ = StridedLoop(shape, both);
  }

  Stencil find(const float* data, int64_t begin, int64_t end, const std::byte** pointers) const {
    loop_.for_rows(begin, end, [&](const int64_t* offsets, int64_t count) {
      point_at_rows(data + offsets[1], loop_.step(1), count, pointers + offsets[0] - begin);
    });
    return contiguous(depth_);
  }

 private:
  StridedLoop loop_;
  int64_t depth_;
};

class WeightProduct final : public Kernel {
 public:
  WeightProduct(PackedMatrix weights, bool transposed, Epilogue epilogue)
      : weights_(std::move(weights)),
        transposed_(transposed),
        epilogue_(epilogue),
        label_(format("MatMul{}", suffix_of(weights_.arithmetic))) {}

  Work bind(BindContext& context) const override {
    const Shape shape = output_shape(context.infer());
    BoundEpilogue epilogue = epilogue_.bind(context, shape, {}, true);
    const int64_t rows = element_count(shape) / weights_.columns;
    if (rows == 0) return {};
    const Tensor& left = left_operand(context, transposed_);
    const auto others = [&](const Shape& all) {
      return Shape(all.begin() + transposed_, all.end() - !transposed_);
    };
    context.describe(
        label_, 2.0 * static_cast<double>(rows) * static_cast<double>(weights_.depth * weights_.columns));
    return [this, &left, epilogue, product = Product(1, rows, weights_),
            finder = RowFinder(others(left.shape()), others(left.strides()), weights_.depth)] {
      epilogue.run([&](const Finish& finish) {
        product.run([&](int64_t) { return Product::Item{&weights_, 0, 0}; },
                    [&](int64_t, int64_t begin, int64_t end, const std::byte** pointers) {
                      return finder.find(left.data<float>(), begin, end, pointers);
                    },
                    finish);
      });
    };
  }

 private:
  PackedMatrix weights_;
  bool transposed_;
  Epilogue epilogue_;
  std::string label_;
};

/// Both operands come at run time, so the right-hand one is packed at each run.
class BatchedProduct final : public Kernel {
 public:
  /// Takes in the nodes that follow.
  BatchedProduct(const Lowering& lowering, Node& node) {
    const auto is_wide = [&](int input, int axis) {
      const auto& shape = node.input(input)->type.shape;
      return shape && shape->size() >= 2 && shape->end()[axis].is_known() &&
             shape->end()[axis].value() > kFew;
    };
    // Packing can apply factors for nothing, but a thin product is not packed.
    if (is_wide(0, -2) && is_wide(1, -1))
      affine_.absorb(lowering, node, -1, node.input(1)->type.shape->back().value());
    if (!affine_.bias.empty()) {  // The kernel reads whole, aligned vectors.
      initial_ = lowering.memory.allocate(DType::Float32, {round_up(std::ssize(affine_.bias), kAlignment)});
      std::fill(std::copy(affine_.bias.begin(), affine_.bias.end(), initial_->data<float>()),
                initial_->data<float>() + initial_->size(), 0.0F);
    }
    // A vector on the right leaves no columns for an epilogue to run along.
    if (node.input(1)->type.rank() >= 2) epilogue_ = Epilogue::absorb(lowering, node, 2);
  }

  Work bind(BindContext& context) const override {
    const Shape shape = output_shape(context.infer());
    const Tensor& right = context.input(1);
    TERCEL_CHECK(!initial_ || (right.rank() > 1 && right.dim(-1) == std::ssize(affine_.bias)),
                 "{} columns were declared, but got {}", affine_.bias.size(), right);
    if (!initial_ && is_thin_product(context.input(0), right))
      return bind_direct_product(context, shape, epilogue_);
    const Tensor& given = context.input(0);
    const int64_t depth = given.dim(-1);
    const int64_t columns = right.rank() > 1 ? right.dim(-1) : 1;
    // Where the rows stay in the cache, each panel is used as soon as it is packed, by the thread that packed
    // it. Transposed rows are then read as they lie.
    const bool by_panels = depth > 0 && right.size() == depth * columns && given.size() <= kCachedFloats &&
                           given.size() <= right.size() &&
                           PackedMatrix(depth, columns).panel_count >= thread_count();
    const Tensor& left =
        by_panels && given.rank() > 1 && given.stride(-2) == 1 ? given : left_operand(context, false);
    // A vector on the right gives one column, whose rows are neighbours.
    if (right.rank() == 1) context.output(0, DType::Float32, shape);
    const BoundEpilogue epilogue = right.rank() == 1 ? BoundEpilogue(context.result(0).tensor(), 1)
                                                     : epilogue_.bind(context, shape, {}, true);
    if (element_count(shape) == 0) return {};

    const auto leading = [](const Shape& all) {
      return Shape(all.begin(), all.end() - std::min<size_t>(all.size(), 2));
    };
    const Tensor matrices(DType::Float32, leading(right.shape()), nullptr, nullptr, leading(right.strides()));
    Shape row_shape = broadcast_shapes(leading(left.shape()), matrices.shape());
    // For each product, which right-hand matrix it takes; and for each of those, where it starts.
    Shape matrix_of = offsets_of(
        row_shape, broadcast_strides(Tensor(DType::Float32, matrices.shape(), nullptr), row_shape));
    Shape starts = offsets_of(matrices.shape(), matrices.strides());
    row_shape.push_back(left.rank() > 1 ? left.dim(-2) : 1);
    const Tensor left_rows(DType::Float32, {left.shape().begin(), left.shape().end() - 1}, nullptr, nullptr,
                           {left.strides().begin(), left.strides().end() - 1});
    RowFinder finder(row_shape, broadcast_strides(left_rows, row_shape), depth);
    if (starts.size() == 1) matrix_of.resize(1);
    const int64_t rows = element_count(row_shape) / std::ssize(matrix_of);

    // An empty sum is a product with one zero.
    std::vector<PackedMatrix> packed(starts.size(), PackedMatrix(std::max<int64_t>(depth, 1), columns));

    context.describe("MatMul of two inputs",
                     2.0 * static_cast<double>(element_count(shape)) * static_cast<double>(depth));
    for (PackedMatrix& matrix : packed) matrix.initial = initial_ ? initial_->raw() : nullptr;
    const auto view_of = [&right, depth, columns](int64_t start) {
      return MatrixView{right.data<float>() + start, depth, columns,
                        right.stride(std::max(right.rank() - 2, 0)), right.stride(-1)};
    };
    if (by_panels) {
      Shape runs(left.stride(-1) == 1 ? 1 : depth);
      for (int64_t k = 0; k < std::ssize(runs); ++k) runs[k] = k * left.stride(-1) * int64_t{sizeof(float)};
      return [=, &left, layout = packed[0], factors = affine_.factors_or_null()] {
        epilogue.run([&](const Finish& finish) {
          parallel_for(
              layout.panel_count, ceil_div(kPackingGrain * layout.panel_count, layout.bytes()),
              [&](int64_t begin, int64_t end) {
                auto** pointers =
                    static_cast<const std::byte**>(thread_scratch(rows * sizeof(void*), kRowScratch));
                finder.find(left.data<float>(), 0, rows, pointers);
                const Rows all = {pointers, rows, {runs.data(), std::ssize(runs), depth / std::ssize(runs)}};
                for (int64_t index = begin; index < end; ++index) {
                  Panel panel = layout.panel(index);
                  panel.data = static_cast<std::byte*>(
                      thread_scratch(depth * panel.vectors * layout.lanes * sizeof(float), kSourceScratch));
                  layout.pack_panel(panel, view_of(0), factors);
                  multiply_panel(all, layout, panel, finish, 0, 0);
                }
              });
        });
      };
    }
    const Tensor& memory = context.scratch(DType::UInt8, {std::ssize(packed), packed[0].bytes()});
    const Product product(std::ssize(matrix_of), rows, packed[0]);
    return [=, &left, &memory, factors = affine_.factors_or_null()]() mutable {
      static constexpr float kZero = 0;
      for (size_t i = 0; i < packed.size(); ++i)
        packed[i].data = static_cast<std::byte*>(memory.raw()) + i * packed[i].bytes();
      const int64_t panels = packed[0].panel_count;
      parallel_for(std::ssize(packed) * panels, ceil_div(kPackingGrain * panels, packed[0].bytes()),
                   [&](int64_t begin, int64_t end) {
                     for (int64_t i = begin; i < end; ++i) {
                       const MatrixView view = view_of(starts[i / panels]);
                       packed[i / panels].pack_panel(
                           i % panels, depth > 0 ? view : MatrixView{&kZero, 1, columns, 0, 0}, factors);
                     }
                   });
      epilogue.run([&](const Finish& finish) {
        product.run([&](int64_t item) { return Product::Item{&packed[matrix_of[item]], item * rows, 0}; },
                    [&](int64_t item, int64_t begin, int64_t end, const std::byte** pointers) {
                      if (depth > 0)
                        return finder.find(left.data<float>(), item * rows + begin, item * rows + end,
                                           pointers);
                      point_at_rows(&kZero, 0, end - begin, pointers);
                      return contiguous(1);
                    },
                    finish);
      });
    };
  }

 private:
  static constexpr int64_t kPackingGrain = 65536;
  static constexpr int64_t kCachedFloats = 128 << 10;

  /// The offset of each element, in row-major order.
  static Shape offsets_of(const Shape& shape, const Shape& strides) {
    Shape offsets;
    Shape index(shape.size());
    do {
      offsets.push_back(std::inner_product(index.begin(), index.end(), strides.begin(), int64_t{0}));
    } while (next_index(index, shape));
    return offsets;
  }

  ChannelAffine affine_;
  std::optional<Tensor> initial_;
  Epilogue epilogue_;
};

/// Whether a Gemm is known to have two matrices, and a C that does not broadcast their product.
bool has_proven_shapes(const Node& gemm) {
  const auto fits = [](const Dim& c, const Dim& y) { return c == 1 || c == y; };
  const auto& y = gemm.output()->type.shape;
  if (gemm.input(0)->type.rank() != 2 || gemm.input(1)->type.rank() != 2 || !y) return false;
  const auto& c = gemm.input(2) ? gemm.input(2)->type.shape : y;
  return c && c->size() <= y->size() && std::equal(c->rbegin(), c->rend(), y->rbegin(), fits);
}

/// Rewrites a Gemm that is not a product with constant weights and a constant row of bias.
void spell_out_gemm(const Lowering& lowering, Node& node) {
  Builder build(lowering.graph, &node);
  const auto operand = [&](int index, std::string_view flag) {
    return node.attributes.flag(flag) ? build("Transpose", {node.input(index)}) : node.input(index);
  };
  const auto times = [&](Edge* edge, std::string_view name) {
    const float factor = node.attributes.number(name, 1.0F);
    return factor == 1 ? edge : build("Mul", {edge, build.scalar(factor, edge)});
  };
  Edge* product = build("MatMul", {operand(0, "transA"), operand(1, "transB")});
  Edge* result = times(product, "alpha");
  if (node.input(2) && node.attributes.number("beta", 1.0F) != 0)
    result = build("Add", {result, times(node.input(2), "beta")});
  lowering.graph.replace_uses(node.output(), result);
  lowering.retire(node, *product->producer);
  if (!lower_matmul(lowering, *product->producer)) lower_direct_product(lowering, *product->producer);
}

}  // namespace

bool lower_matmul(const Lowering& lowering, Node& node) {
  const bool is_gemm = node.is("Gemm");
  if (is_gemm && node.input(0)->type.dtype == DType::Float64 && has_proven_shapes(node)) {
    spell_out_gemm(lowering, node);
    return true;
  }
  if ((!is_gemm && !node.is("MatMul")) || !is_float32(node.input(0)) || !is_float32(node.input(1)))
    return false;
  const Tensor* weights = constant_of(node.input(1));
  const bool is_packed = weights && weights->rank() == 2 && weights->size() > 0;
  if (!is_gemm && (!is_packed || weights->dim(1) <= kFew)) {
    attach_kernel(node, std::make_shared<BatchedProduct>(lowering, node));
    return true;
  }

  const int column_axis = is_gemm && node.attributes.flag("transB") ? 0 : 1;
  ChannelAffine affine;
  if (is_gemm) {
    const Tensor* bias = constant_of(node.input(2));
    const bool is_row =
        is_packed && bias &&
        (bias->size() == 1 || (bias->size() == weights->dim(column_axis) && bias->dim(-1) == bias->size()));
    if (!is_packed || (node.input(2) && !is_row)) {
      if (node.input(0)->type.rank() != 2 || node.input(1)->type.rank() != 2) return false;
      spell_out_gemm(lowering, node);
      return true;
    }
    affine.factors.assign(weights->dim(column_axis), node.attributes.number("alpha", 1.0F));
    if (const float beta = node.attributes.number("beta", 1.0F); bias && beta != 0) {
      affine.bias = to_vector<float>(*bias);
      affine.bias.resize(affine.factors.size(), affine.bias[0]);
      for (float& value : affine.bias) value *= beta;
    }
  }
  const MatrixView view = {static_cast<const float*>(weights->raw()), weights->dim(1 - column_axis),
                           weights->dim(column_axis), weights->stride(1 - column_axis),
                           weights->stride(column_axis)};
  affine.absorb(lowering, node, -1, view.columns);
  PackedMatrix packed = (makes_few_rows(node, -1) && weights->is_dense() ? pack_for_few_rows : pack_weights)(
      view, affine.factors_or_null(), affine.bias_or_null(),
      best_arithmetic(view.depth, view.columns, lowering.options.fast_precision), lowering.memory);
  absorb_input(lowering.graph, node, 1);
  attach_kernel(node,
                std::make_shared<WeightProduct>(std::move(packed), is_gemm && node.attributes.flag("transA"),
                                                Epilogue::absorb(lowering, node, 3)));
  return true;
}

}  // namespace tercel::cpu
