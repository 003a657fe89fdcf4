// RNN, GRU and LSTM: their attributes, their shape rule, and a driver that leaves the arithmetic open.
#pragma once

#include "ops/op.h"

namespace tercel {

enum class Cell : uint8_t { Rnn, Gru, Lstm };

struct RecurrentActivation {
  enum class Kind : uint8_t {
    Sigmoid,
    Tanh,
    Relu,
    Affine,
    LeakyRelu,
    ThresholdedRelu,
    ScaledTanh,
    HardSigmoid,
    Elu,
    Softsign,
    Softplus
  };
  Kind kind;
  float alpha = 0, beta = 0;
};

struct Recurrent {
  /// The inputs, which every operator of the family has in this order.
  enum Input : uint8_t { kX, kW, kR, kBias, kLengths, kInitialHidden, kInitialCell, kPeepholes };

  Recurrent(const Attributes& attributes, Cell cell);

  Cell cell;
  /// How many blocks of hidden_size rows W and R have.
  int gates;
  int directions;
  /// Whether the last direction runs backwards in time.
  bool reverses;
  bool batch_first;
  bool linear_before_reset;
  bool couples_input_and_forget;
  /// Infinity if there is none.
  float clip;
  /// f, g and h, as many of them as the cell has, for one direction after the other.
  std::vector<RecurrentActivation> activations;
};

/// For a node of one of the three standard operators.
Recurrent recurrent_of(const Node& node);
void check_sequence_lengths(const Shape& lengths, int64_t steps);

/// The shape rule for everything but W and R, whose layout an operator may change.
void infer_recurrent(InferContext& context, const Recurrent& recurrent, const Dim& hidden);

/// The heavy parts of a recurrent network, in float or double.
template <class T>
class RecurrentMath {
 public:
  /// Multiplies `rows` dense rows at `in` by the transpose of rows [first, first + count) of one direction's
  /// weight, which is kW or kR. It overwrites `rows` dense rows of `count` elements at `out`.
  struct Product {
    Recurrent::Input weight;
    int direction;
    int64_t first, count, rows;
    const T* in;
    T* out;
  };
  virtual void multiply(const Product& product) const = 0;
  /// In place.
  virtual void activate(const RecurrentActivation& activation, T* values, int64_t count) const;

 protected:
  ~RecurrentMath() = default;
};

/// Runs the node, reading W and R only through `math`.
template <class T>
void run_recurrent(const RunContext& context, const Recurrent& recurrent, int64_t hidden,
                   const RecurrentMath<T>& math);

extern template class RecurrentMath<float>;
extern template class RecurrentMath<double>;

}  // namespace tercel
