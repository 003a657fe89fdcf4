#include "providers/cpu/gemm/packed_matrix.h"

#include <cmath>
#include <mutex>

#include "core/wide_loops.h"
#include "providers/cpu/gemm/survey.simd.h"
#include "providers/cpu/machine/split.h"

namespace tercel::cpu {
namespace {

template <class Format>
const WeightFormat* entry() {
  return &kernels<Format>();
}

const WeightFormat* cheapest(const auto& table, int64_t depth, int64_t columns, const auto& is_allowed) {
  const WeightFormat* best = table[0]();
  for (const auto get : table) {
    if (row_cycles(depth, columns, get()) < row_cycles(depth, columns, best) && is_allowed(*get()))
      best = get();
  }
  return best;
}

}  // namespace

// The tables of formats, each of which has its file in formats/. The first takes any matrix, and wins a tie.
constexpr std::array kFloatFormats = {
    entry<SimdFormat<struct Float32Weights>>,       //
    entry<SimdFormat<struct FoldedWeights>>,        //
    entry<SimdFormat<struct FoldedVectorWeights>>,  //
    entry<SimdFormat<struct Float16Weights>>,       //
    entry<SimdFormat<struct PairedWeights>>,        //
    entry<DotFormat<struct Int16Weights>>,
};
constexpr std::array kInt8Formats = {
    entry<DotFormat<struct Int8Weights>>,
    entry<DotFormat<struct ClippedInt8Weights>>,
};

const WeightFormat* plain_format() { return kFloatFormats[0](); }
const WeightFormat* int8_format() { return kInt8Formats[0](); }

Cycles row_cycles(int64_t depth, int64_t columns, const WeightFormat* format) {
  if (format->tiles.widest == 0 || (format->is_scaled() && depth > kMostScaledDepth)) return kNever;
  const PackedMatrix matrix(depth, columns, format);
  // As measured, finding a row's scale takes some 16 cycles, and undoing it 2 for each vector.
  const Cycles scaling = format->is_scaled() ? 16 + 2 * static_cast<double>(matrix.vectors) : 0;
  return format->row_cycles(matrix) + format->prepare_cycles * static_cast<double>(depth) + scaling;
}

const WeightFormat* best_format(int64_t depth, int64_t columns, Rounding most, bool has_even_runs) {
  return cheapest(kFloatFormats, depth, columns, [&](const WeightFormat& format) {
    return !format.suits && format.rounding <= most && (has_even_runs || !format.needs_even_runs);
  });
}

const WeightFormat* best_int8_format(const MatrixView& source, bool may_have_few_rows) {
  return cheapest(kInt8Formats, source.depth, source.columns, [&](const WeightFormat& format) {
    return may_have_few_rows || !format.suits || format.suits(source);
  });
}

const WeightFormat* smallest_format(const MatrixView& source, const WeightFormat* otherwise) {
  for (const auto get : kFloatFormats) {
    const WeightFormat* format = get();
    const bool is_smaller = format->column_word_bytes * otherwise->depths_per_word <
                            otherwise->column_word_bytes * format->depths_per_word;
    if (format->suits && is_smaller && format->suits(source)) otherwise = format;
  }
  return otherwise;
}

PackedMatrix::PackedMatrix(int64_t depth, int64_t columns, const WeightFormat* format)
    : PackedView{format, machine().lanes, depth, columns} {
  words = format->extra_words + round_up(depth, format->depth_multiple) / format->depths_per_word;
  vectors = ceil_div(columns, lanes);
  panel_count = ceil_div(vectors, format->tiles.widest);
  column_word_bytes = format->column_word_bytes;
  row_word_bytes = format->row_word_bytes;
}

Panel PackedView::panel(int64_t index) const {
  // A division would be noticeable in a GEMM of one row, so the usual case of some full panels avoids it.
  const int64_t widest = format->tiles.widest;
  const int64_t narrow = vectors > (widest - 1) * panel_count ? widest - 1 : vectors / panel_count;
  const int64_t wider = vectors - narrow * panel_count;
  const int64_t first = narrow * index + std::min(index, wider), width = narrow + (index < wider ? 1 : 0);
  return {first * lanes, std::min(width * lanes, columns - first * lanes), static_cast<int>(width),
          data + word_bytes(first) * words};
}

int64_t PackedMatrix::room() const {
  const int64_t column_terms = (format->is_scaled() ? 3 : 1) * vectors * lanes;
  const int64_t depth_terms = format->is_scaled() || format->survey ? depth + lanes : 0;
  return round_up(bytes() + 4 * (column_terms + depth_terms), kAlignment) + int64_t{kAlignment};
}

void PackedMatrix::place(std::byte* memory) {
  data = memory;
  auto* terms = reinterpret_cast<float*>(memory + round_up(bytes(), kAlignment));
  const auto next = [&] { return std::exchange(terms, terms + vectors * lanes); };
  initial = next();
  if (format->is_scaled()) column_scales = next(), bias = next();
  depth_terms = terms;
}

void PackedMatrix::allocate(WeightMemory& memory) {
  const Tensor block = memory.allocate(DType::UInt8, {room()});
  owner = block.owner();
  place(static_cast<std::byte*>(block.raw()));
}

void PackedMatrix::pack_panel(const Panel& target, const MatrixView& source) const {
  Scratch scratch;
  void* plain = target.data;
  if (format->encode) plain = scratch.take<float>(depth * target.vectors * lanes);
  format->gather(*this, target, source, plain);
  encode(target, plain);
}

void PackedMatrix::pack(const MatrixView& source) const {
  for_panels(*this, 1, [&](int64_t, int64_t index) { pack_panel(panel(index), source); });
}

void PackedMatrix::encode(const Panel& target, void* plain) const {
  if (format->encode) format->encode(*this, target, plain);
}

void for_panels(const PackedMatrix& layout, int64_t count, FunctionRef<void(int64_t, int64_t)> body) {
  const int64_t panels = layout.panel_count;
  // The source is read, and the panel written.
  split_each(count * panels, Machine::pass_over(layout.bytes() / 2 / panels),
             [&](int64_t task) { body(task / panels, task % panels); });
}

void pack_matrices(std::span<PackedMatrix> matrices, void* memory,
                   FunctionRef<MatrixView(int64_t)> source_of) {
  for (int64_t i = 0; i < std::ssize(matrices); ++i)
    matrices[i].place(static_cast<std::byte*>(memory) + i * matrices[0].room());
  for_panels(matrices[0], std::ssize(matrices), [&](int64_t i, int64_t index) {
    matrices[i].pack_panel(matrices[i].panel(index), source_of(i));
  });
  if (const auto survey = matrices[0].format->survey) std::ranges::for_each(matrices, survey);
}

namespace {

/// Fills `floats`, and finds the balance of each depth. Returns false if the weights do not suit a scaled
/// format, as when a column is so sparse that the rounding of its near-zero terms would show in its sum.
bool gather_and_balance(const PackedMatrix& floats, const MatrixView& source, std::span<float> balance) {
  int64_t near_zero = 0;
  std::mutex mutex;
  const Cycles each = Machine::pass_over(floats.bytes() / floats.panel_count);
  split(floats.panel_count, each, [&](int64_t begin, int64_t end) {
    Scratch scratch;
    auto* peaks = scratch.take<float>(floats.depth * floats.lanes);
    std::fill_n(peaks, floats.depth * floats.lanes, 0.0F);
    int64_t most = 0;
    for (int64_t index = begin; index < end; ++index) {
      const Panel panel = floats.panel(index);
      floats.format->gather(floats, panel, source, panel.data);
      most = std::max(most, kernels<SurveyKernels>().survey(panel, floats.depth, peaks));
    }
    const std::scoped_lock lock(mutex);
    near_zero = std::max(near_zero, most);
    kernels<SurveyKernels>().merge_peaks(peaks, floats.depth, balance.data());
  });
  // A depth that is near zero in every column is a dead channel. The balance corrects it, so it does not
  // count.
  const int64_t dead = std::ranges::count_if(balance, [](float peak) { return peak < kNearZero; });
  for (int64_t k = 0; k < floats.depth; ++k) {
    const float power =
        balance[k] == 0 ? 0 : std::ldexp(1.0F, std::ilogb(std::max(balance[k], 1e-30F) * 1.41421356F));
    // Flipping the sign of two pairs in four keeps a row's sum of a0 a1 small when its elements have one
    // sign.
    balance[k] = k % 8 == 5 || k % 8 == 7 ? -power : power;
  }
  return 3 * (near_zero - dead) < floats.depth - dead;
}

}  // namespace

PackedMatrix pack_weights(const MatrixView& source, const WeightFormat* wanted, WeightMemory& memory) {
  PackedMatrix matrix(source.depth, source.columns, wanted);
  matrix.allocate(memory);
  if (wanted->is_scaled()) {
    // The floats are surveyed in the panels' own memory if they fit there.
    const bool fits = wanted->depths_per_word == 1;
    PackedMatrix floats = matrix;
    if (!fits) {
      floats.words = matrix.depth;
      floats.data = static_cast<std::byte*>(memory.spare(floats.bytes()));
    }
    auto* balance = static_cast<float*>(matrix.depth_terms);
    std::fill_n(balance, matrix.depth + matrix.lanes, 0.0F);
    if (gather_and_balance(floats, source, {balance, balance + matrix.depth})) {
      for_panels(matrix, 1,
                 [&](int64_t, int64_t i) { matrix.encode(matrix.panel(i), floats.panel(i).data); });
      return matrix;
    }
    matrix = {source.depth, source.columns};
    matrix.owner = floats.owner;
    fits ? matrix.place(floats.data) : matrix.allocate(memory);
  }
  matrix.pack(source);
  return matrix;
}

const PackedMatrix* with_scaled_depths(const PackedMatrix& matrix, const float* factors, Scratch& scratch) {
  // It owns nothing, so it need not be destroyed.
  PackedMatrix& scaled = *std::construct_at(scratch.take<PackedMatrix>(1), matrix);
  scaled.owner = nullptr;
  if (matrix.format->is_scaled()) {
    // The rows are multiplied by the balance anyway, so the factors are folded into it.
    auto* balance = scratch.take<float>(matrix.depth + matrix.lanes);
    std::fill_n(std::transform(factors, factors + matrix.depth, static_cast<float*>(matrix.depth_terms),
                               balance, std::multiplies()),
                matrix.lanes, 0.0F);
    scaled.depth_terms = balance;
    return &scaled;
  }
  scaled.data = scratch.take<std::byte>(matrix.bytes());
  for (int64_t index = 0; index < matrix.panel_count; ++index)
    matrix.format->scale_depths(matrix, matrix.panel(index), factors, scaled.panel(index).data);
  return &scaled;
}

bool is_dense(const PackedMatrix& weights) {
  std::atomic<int64_t> zeros = 0;
  std::atomic<bool> finite = true;
  for_panels(weights, 1, [&](int64_t, int64_t index) {
    const Panel panel = weights.panel(index);
    const int64_t count = weights.depth * panel.vectors * weights.lanes;
    run_widely(count, [&] {
      uint32_t own_zeros = 0, huge = 0;
      for (const float value : std::span(reinterpret_cast<const float*>(panel.data), count)) {
        own_zeros += value == 0;
        huge |= !(std::abs(value) < 1e30F);
      }
      zeros += own_zeros;
      if (huge) finite = false;
    });
  });
  const int64_t padding = weights.depth * (weights.vectors * weights.lanes - weights.columns);
  return finite && 4 * (zeros - padding) < weights.depth * weights.columns;
}

}  // namespace tercel::cpu
