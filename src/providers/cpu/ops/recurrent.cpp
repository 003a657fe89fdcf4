// RNN, GRU and LSTM. One GEMM projects the inputs of all time steps. Then each direction, and each part of
// the batch, steps through time on its own.
#include "ops/nn/recurrent.h"

#include <cmath>

#include "providers/cpu/gemm/gemm.h"
#include "providers/cpu/machine/split.h"
#include "providers/cpu/ops/recurrent.simd.h"
#include "providers/cpu/rules.h"

namespace tercel::cpu {
namespace {

using enum Recurrent::Input;

/// Threads that divide a batch each read all the weights. If those outgrow their caches, it takes this many
/// items to repay that.
constexpr int64_t kFewestItems = 4;

class Network final : public Kernel {
 public:
  Network(const Lowering& lowering, const Node& node, const Recurrent& recurrent,
          std::vector<CellOptions> options)
      : recurrent_(recurrent),
        options_(std::move(options)),
        hidden_(constant_of(node.input(kR))->dim(2)),
        width_(recurrent.gates * hidden_),
        resets_first_(recurrent.cell == Cell::Gru && !recurrent.linear_before_reset) {
    const int64_t columns = recurrent.directions * width_;
    // The biases of W for each direction, then those of R.
    std::vector<float> biases(2 * columns);
    if (const Tensor* given = constant_of(node.input(kBias))) {
      biases =
          to_vector<float>(permute(given->dense().reshaped({recurrent.directions, 2, width_}), {1, 0, 2}));
    }
    const auto pack = [&](int input, int64_t first, int64_t count) {
      const Tensor& weights = *constant_of(node.input(input));
      const int64_t depth = weights.dim(2);
      // A quantized layer may use int16 weights without being asked, but not float16, which has fewer digits.
      const bool is_quantized = node.attributes.flag(kQuantizedLstm) && !lowering.options.fast_precision;
      const WeightFormat* wanted = best_format(
          depth, count, is_quantized ? Rounding::Int16 : rounding_for(lowering.options.fast_precision));
      // A time step is bound by reading its weights, so only a smaller format helps.
      if (input == kR && wanted->rounding < Rounding::Int16) wanted = plain_format();
      const MatrixView view = {static_cast<const float*>(weights.raw()) + first * depth, depth, count, 1,
                               depth};
      matrices_.push_back(pack_weights(view.with(nullptr, &biases[first + (input == kR ? columns : 0)]),
                                       wanted, lowering.memory));
    };
    pack(kW, 0, columns);
    for (int64_t first = 0; first < columns; first += width_) {
      pack(kR, first, resets_first_ ? 2 * hidden_ : width_);
      if (resets_first_) pack(kR, first + 2 * hidden_, hidden_);
    }
  }

  Work bind(BindContext& context) const override {
    const InferContext types = context.infer();
    const Tensor& x = row_input(context, kX);
    const int time_axis = recurrent_.batch_first ? 1 : 0;
    Job job = {*this, x, time_axis, x.dim(time_axis), x.dim(1 - time_axis)};
    for (int i = 0; i < 3; ++i) {
      if (!context.node.output(i)) continue;
      // The directions are side by side, as the next layer needs. Time and batch keep the input's order.
      Shape order;
      if (i == 0 && time_axis == 0)
        order = x.stride(0) >= x.stride(1) ? Shape{0, 2, 1, 3} : Shape{2, 0, 1, 3};
      job.outputs[i] = &context.output(i, DType::Float32, output_shape(types, i), order);
    }
    if (job.batch == 0) return {};
    const auto optional = [&](int index) {
      return context.node.input(index) ? &context.dense_input(index) : nullptr;
    };
    job.lengths = optional(kLengths);
    job.peepholes = optional(kPeepholes);
    job.initial[0] = optional(kInitialHidden);
    job.initial[1] = optional(kInitialCell);
    job.projected = &context.scratch(DType::Float32, {job.steps * job.batch, matrices_[0].columns});
    job.states = &context.scratch(
        DType::Float32, {recurrent_.directions, job.batch, (2 + recurrent_.gates) * round_up(hidden_, 16)});
    context.describe(context.node.op_type, 2.0 * static_cast<double>(job.projected->size()) *
                                               static_cast<double>(x.dim(2) + hidden_));
    return job;
  }

 private:
  struct Job {
    const Network& net;
    const Tensor& x;
    int time_axis;
    int64_t steps, batch;
    const Tensor *outputs[3] = {}, *initial[2] = {}, *lengths = nullptr, *peepholes = nullptr,
                 *projected = nullptr;
    /// For each direction and item: the hidden state, the cell's, and the gates' sums.
    const Tensor* states = nullptr;

    void operator()() const {
      const Shape counts = lengths ? Shape(to_vector<int64_t>(*lengths)) : Shape(batch, steps);
      check_sequence_lengths(counts, steps);
      if (steps > 0) {
        multiply(Gemm(1, steps * batch, net.matrices_[0]), {net.matrices_.data()},
                 {projected->data<float>(), projected->dim(1)}, [&](int64_t row) {
                   return x.data<float>() + row / batch * x.stride(time_axis) +
                          row % batch * x.stride(1 - time_axis);
                 });
      }
      const int directions = net.recurrent_.directions;
      const double work = static_cast<double>(projected->size()) * static_cast<double>(net.hidden_);
      const int64_t threads = threads_for(machine().multiply_adds(work));
      const int64_t fewest = net.matrices_[1].bytes() < machine().l2_bytes ? 1 : kFewestItems;
      const int64_t blocks = std::max<int64_t>(std::min(ceil_div(threads, directions), batch / fewest), 1);
      const auto task = [&](int64_t index) {
        const int64_t block = index % blocks;
        run(index / blocks, batch * block / blocks, batch * (block + 1) / blocks, counts);
      };
      // Threads synchronize at every time step only if the weights would not otherwise fit in their caches.
      if (directions * blocks < threads &&
          net.matrices_[1].bytes() >= directions * blocks * machine().l2_bytes) {
        for (int64_t index = 0; index < directions * blocks; ++index) task(index);
        return;
      }
      const ThreadScope scope(static_cast<int>(std::min(threads, directions * blocks)));
      parallel_tasks(directions * blocks, task);
    }

    template <class RowAt>
    static void multiply(const Gemm& gemm, const Gemm::Item& item, Pitched<float> output,
                         const RowAt& row_at) {
      gemm.run([&](int64_t, Scratch&) { return item; },
               [&](int64_t, int64_t begin, int64_t end, const std::byte** pointers, Scratch&) {
                 for (int64_t row = begin; row < end; ++row)
                   *pointers++ = reinterpret_cast<const std::byte*>(row_at(row));
                 return contiguous(item.matrix->depth);
               },
               {output});
    }

    float* row_of(const Tensor& state, int64_t direction, int64_t item) const {
      return state.data<float>() + direction * state.stride(time_axis) + item * state.stride(1 - time_axis);
    }

    void run(int64_t direction, int64_t begin, int64_t end, const Shape& counts) const {
      const int64_t size = net.hidden_;
      const int64_t pitch = states->dim(2);
      const auto state = [&](int part, int64_t item) {
        return states->data<float>() + (direction * batch + item) * pitch + part * round_up(size, 16);
      };
      const auto copy_or_clear = [&](const float* from, float* to) {
        from ? std::copy_n(from, size, to) : std::fill_n(to, size, 0.0F);
      };
      for (int64_t item = begin; item < end; ++item) {
        for (const int part : {0, 1})
          copy_or_clear(initial[part] ? row_of(*initial[part], direction, item) : nullptr, state(part, item));
      }
      const CellKernels& cells = kernels<CellKernels>();
      const Recurrent& recurrent = net.recurrent_;
      CellOptions options = net.options_.empty() ? CellOptions{} : net.options_[direction];
      if (peepholes) options.peepholes = peepholes->data<float>() + direction * 3 * size;
      const bool backwards = recurrent.reverses && direction == recurrent.directions - 1;
      const PackedMatrix* weights = &net.matrices_[1 + direction * (net.resets_first_ ? 2 : 1)];
      const Gemm gemms[] = {Gemm(1, end - begin, weights[0]),
                            Gemm(net.resets_first_ ? 1 : 0, end - begin, weights[net.resets_first_ ? 1 : 0])};
      for (int64_t count = 0; count < steps; ++count) {
        const int64_t time = backwards ? steps - 1 - count : count;
        const auto advance = [&](int part, CellKernels::Step cell) {
          multiply(gemms[part], {.matrix = &weights[part], .pass = count},
                   {state(2, begin) + part * 2 * size, pitch},
                   [&](int64_t row) { return state(part, begin + row); });
          for (int64_t item = begin; item < end; ++item) {
            if (time >= counts[item]) continue;
            cell({projected->data<float>() + (time * batch + item) * projected->dim(1) +
                      direction * net.width_,
                  state(2, item), state(0, item), state(1, item), size,
                  net.options_.empty() ? nullptr : &options});
          }
        };
        advance(0, recurrent.cell == Cell::Lstm  ? cells.lstm
                   : recurrent.cell == Cell::Rnn ? cells.rnn
                   : net.resets_first_           ? cells.reset
                                                 : cells.gru);
        if (net.resets_first_) advance(1, cells.gru_of_reset);
        for (int64_t item = begin; item < end && outputs[0]; ++item) {
          const Tensor& y = *outputs[0];
          copy_or_clear(time < counts[item] ? state(0, item) : nullptr,
                        y.data<float>() + time * y.stride(time_axis) + direction * y.stride(1 + time_axis) +
                            item * y.stride(2 - 2 * time_axis));
        }
      }
      for (const int part : {0, 1}) {
        for (int64_t item = begin; item < end && outputs[part + 1]; ++item)
          copy_or_clear(counts[item] > 0 ? state(part, item) : nullptr,
                        row_of(*outputs[part + 1], direction, item));
      }
    }
  };

  Recurrent recurrent_;
  /// The options of each direction, unless the cell has only the defaults.
  std::vector<CellOptions> options_;
  int64_t hidden_, width_;
  bool resets_first_;
  /// W, then R for each direction: in two parts if the state is reset between them.
  std::vector<PackedMatrix> matrices_;
};

std::optional<Activation> vector_form(const RecurrentActivation& given) {
  using Kind = RecurrentActivation::Kind;
  switch (given.kind) {
    case Kind::Sigmoid: return Activation{Activation::Kind::Sigmoid};
    case Kind::Tanh: return Activation{Activation::Kind::Tanh};
    case Kind::Relu: return Activation{Activation::Kind::Clamp, 0, INFINITY};
    case Kind::LeakyRelu: return Activation{Activation::Kind::Leaky, given.alpha};
    case Kind::HardSigmoid: return Activation{Activation::Kind::HardSigmoid, given.alpha, given.beta};
    default: return std::nullopt;
  }
}

/// Nothing if the kernels lack an activation.
std::optional<std::vector<CellOptions>> options_of(const Node& node, const Recurrent& recurrent) {
  using Kind = Activation::Kind;
  std::vector<CellOptions> options(recurrent.directions,
                                   {{}, recurrent.clip, recurrent.couples_input_and_forget});
  bool is_usual =
      std::isinf(recurrent.clip) && !recurrent.couples_input_and_forget && !node.input(kPeepholes);
  const size_t each = recurrent.activations.size() / recurrent.directions;
  for (size_t i = 0; i < recurrent.activations.size(); ++i) {
    const auto function = vector_form(recurrent.activations[i]);
    if (!function) return std::nullopt;
    options[i / each].functions[i % each] = *function;
    is_usual &= function->kind == (each > 1 && i % each == 0 ? Kind::Sigmoid : Kind::Tanh);
  }
  if (is_usual) options.clear();
  return options;
}

}  // namespace

bool lower_recurrent(const Lowering& lowering, Node& node) {
  if (!node.is("LSTM") && !node.is("GRU") && !node.is("RNN")) return false;
  const Tensor* weights = constant_of(node.input(kW));
  const Tensor* recurrence = constant_of(node.input(kR));
  const Tensor* bias = constant_of(node.input(kBias));
  if (!weights || !recurrence || weights->rank() != 3 || recurrence->rank() != 3 || weights->size() == 0 ||
      !is_float32(node.input(kW)) || !is_float32(node.input(kR))) {
    return false;
  }
  const Recurrent recurrent = recurrent_of(node);
  const int64_t columns = recurrent.directions * recurrent.gates * recurrence->dim(2);
  auto options = options_of(node, recurrent);
  if (!options || weights->dim(0) * weights->dim(1) != columns ||
      recurrence->dim(0) * recurrence->dim(1) != columns ||
      (node.input(kBias) && (!bias || bias->size() != 2 * columns))) {
    return false;
  }
  attach_kernel(node, std::make_shared<Network>(lowering, node, recurrent, std::move(*options)));
  for (const int index : {kW, kR}) absorb_input(lowering.graph, node, index);
  return true;
}

}  // namespace tercel::cpu
