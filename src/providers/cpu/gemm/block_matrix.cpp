#include "providers/cpu/gemm/block_matrix.h"

#include <atomic>
#include <bit>
#include <cmath>
#include <cstring>

#include "core/convert.h"
#include "core/streams.h"
#include "providers/cpu/gemm/int8.simd.h"

namespace tercel::cpu {
namespace {

/// The number of packed columns, up to the last that is used. A gated layout holds two matrices.
int64_t packed_columns(const BlockLayout& layout, int64_t columns) {
  return columns + (layout.is_gated ? round_up(columns, machine().lanes) : 0);
}

/// The kernel that unpacks takes only whole tiles.
int64_t granule_of(const PackedMatrix& matrix) {
  const TileSet& tiles = matrix.format->tiles;
  return matrix.format->unpack_cycles > 0 && !matrix.format->decode ? tiles.tallest[kBlockVectors] : 1;
}

/// Whether multiply_row() gives the Gemm's results. It neither decodes panels nor cuts the depth into pieces.
bool can_stream(const PackedMatrix& matrix) {
  return !matrix.format->decode && matrix.words <= kMostPieceWords;
}

Split split_row(const PackedMatrix& matrix) {
  // The weights come from main memory, at half the speed of the second-level cache.
  const Cycles whole = matrix.format->row_cycles(matrix) + 2 * Machine::pass_over(matrix.bytes() / 4);
  return Split({.columns = matrix.panel_count,
                .cell = whole / static_cast<double>(matrix.panel_count),
                .row_setup = matrix.format->prepare_cycles * static_cast<double>(matrix.depth)});
}

void multiply_row(const float* row, const PackedMatrix& matrix, const EpilogueArgs& epilogue,
                  Split::Tasks& tasks) {
  if (!tasks.next()) return;
  const WeightFormat& format = *matrix.format;
  const int64_t panel_bytes = matrix.word_bytes(kBlockVectors) * matrix.words;
  const int64_t width = int64_t{kBlockVectors} * matrix.lanes;
  begin_stream(matrix.data + tasks.columns.begin * panel_bytes, tasks.columns.size() * panel_bytes);
  Scratch scratch;
  const auto* pointer = reinterpret_cast<const std::byte*>(row);
  const Rows rows = prepare_rows({&pointer, 1, contiguous(matrix.depth)}, matrix, scratch);
  alignas(kAlignment) float sums[kMostPanelColumns];
  TileJob job = {.words = matrix.words, .parameters = matrix.parameters};
  do {
    for (int64_t panel = tasks.columns.begin; panel < tasks.columns.end; ++panel) {
      job.panel = matrix.data + panel * panel_bytes;
      job.initial = static_cast<const float*>(matrix.initial) + panel * width;
      format.tiles.kernel[kBlockVectors][1](job, rows.pointers, sums);
      format.epilogue({sums, kBlockVectors, 1, std::min(width, matrix.columns - panel * width)}, epilogue, 0,
                      panel * width);
    }
  } while (tasks.next());
}

/// Whether 24-bit integers are as good as floats for this row. They cannot hold an infinity, and the scales
/// of a tiny row would underflow.
bool fits_int24(const float* row, int64_t depth) {
  const auto [least, most] = kernels<Int8MapKernels>().bounds({row, 0}, {1, depth});
  const float peak = std::max(-least, most);
  return peak == 0 || (peak > 1e-20F && peak < INFINITY);
}

}  // namespace

bool multiply_unusual_rows(int64_t count, FunctionRef<const float*(int64_t)> row_at,
                           const PackedMatrix& usual, FunctionRef<const BlockMatrix&(int64_t)> weights_of,
                           const EpilogueArgs& epilogue) {
  if (usual.format->row_word_bytes != kInt24Digits) return false;
  std::atomic<bool> all_fit = true;
  split_each(count, Machine::pass_over(usual.depth) / 2, [&](int64_t row) {
    if (!fits_int24(row_at(row), usual.depth)) all_fit = false;
  });
  if (all_fit) return false;
  for (int64_t row = 0; row < count; ++row) {
    const BlockMatrix& weights = weights_of(row);
    const PackedMatrix& matrix =
        fits_int24(row_at(row), usual.depth) ? weights.for_rows(1) : weights.for_any_rows();
    Gemm(1, 1, matrix).run({row_at(row), 0}, matrix, epilogue, row);
  }
  return true;
}

RowForm row_form_of(const Attributes& attributes) {
  const int64_t level = attributes.integer("accuracy_level", 0);
  return level == 1 ? RowForm::Floats : level == 4 ? RowForm::Int8 : RowForm::Int24;
}

BlockMatrix::BlockMatrix(BlockLayout layout, int64_t depth, int64_t columns, const std::vector<float>& bias,
                         RowForm form, WeightMemory& memory,
                         FunctionRef<void(int64_t, const BlockColumn&)> read)
    : layout_(std::make_shared<BlockLayout>(layout)),
      quantized_(depth, packed_columns(layout, columns)),
      decoded_(quantized_) {
  PackedMatrix& packed = quantized_;
  packed.parameters = layout_.get();
  packed.panel_count = ceil_div(packed.vectors, kBlockVectors);
  packed.vectors = packed.panel_count * kBlockVectors;
  packed.words = layout.groups;
  packed.column_word_bytes = layout.group_vectors() * 4 / kBlockVectors;
  packed.allocate(memory);
  for_panels(packed, 1, [&](int64_t, int64_t index) {
    std::vector<uint8_t> codes(layout.groups * layout.group_size * layout.bits / 8);
    std::vector<float> scales(layout.groups), zero_points(layout.groups);
    const BlockColumn source = {codes.data(), scales.data(), zero_points.data()};
    const Panel panel = packed.panel(index);
    const int64_t lanes = packed.lanes;
    for (int64_t place = 0; place < kBlockVectors * lanes; ++place) {
      // The last column stands in for those that are missing.
      const int64_t column =
          layout.is_gated ? place / lanes * columns + std::min(index * lanes + place % lanes, columns - 1)
                          : std::min(panel.column + place, columns - 1);
      read(column, source);
      pack_column(panel, place, source);
      static_cast<float*>(packed.initial)[panel.column + place] = bias.empty() ? 0 : bias[column];
    }
  });

  const BlockKernels& blocks = kernels<BlockKernels>();
  packed.format = &blocks.decoded;
  decoded_ = packed;
  if (layout.levels) return;
  packed.format =
      &(layout.is_gated ? blocks.gated : blocks.formats[static_cast<int>(form)])[layout.bits == 8];
  const int64_t digits = packed.format->row_word_bytes;
  packed.row_word_bytes =
      digits > 0 ? digits * (sizeof(GroupHeader) + layout.group_size) : sizeof(float) * layout.group_size;
}

int BlockMatrix::vectors_for(const Tensor& parameters) {
  if (size_of(parameters.dtype()) == 1) return 1;
  const Tensor values = cast(parameters, DType::Float32);
  uint32_t all = 0;
  for (const float value : values.span<const float>()) all |= std::bit_cast<uint32_t>(value);
  return (all & 0xFFFF) == 0 ? 1 : kBlockVectors;
}

void BlockMatrix::pack_column(const Panel& panel, int64_t place, const BlockColumn& source) const {
  const int64_t lanes = quantized_.lanes, words = layout_->group_size * layout_->bits / 32;
  auto* to = reinterpret_cast<uint32_t*>(panel.data);
  const auto put = [&](float value, int vectors) {
    const auto bits = std::bit_cast<uint32_t>(value);
    if (vectors == kBlockVectors) to[place] = bits;
    if (vectors == 1) place < lanes ? to[place] = bits >> 16 : to[place - lanes] |= bits;
    to += vectors * lanes;
  };
  for (int64_t group = 0; group < layout_->groups; ++group) {
    for (int64_t word = 0; word < words; ++word, to += kBlockVectors * lanes)
      std::memcpy(to + place, source.codes + 4 * (group * words + word), 4);
    put(source.scales[group], layout_->scale_vectors);
    put(source.zero_points[group], layout_->zero_vectors);
  }
}

const PackedMatrix& BlockMatrix::for_rows(int64_t rows) const {
  const auto cycles = [&](const PackedMatrix& matrix) {
    return static_cast<double>(rows) * matrix.format->row_cycles(matrix) + matrix.unpacking_cycles();
  };
  return cycles(decoded_) < cycles(quantized_) ? decoded_ : quantized_;
}

BlockGemm::BlockGemm(int64_t rows, const BlockMatrix& weights)
    : rows_(rows),
      weights_(weights),
      matrix_(weights.for_rows(rows)),
      plan_(rows == 1 && can_stream(matrix_) ? decltype(plan_)(split_row(matrix_))
                                             : Gemm(1, rows, matrix_, granule_of(matrix_))) {}

void BlockGemm::run(Pitched<const float> rows, const EpilogueArgs& epilogue) const {
  if (multiply_unusual_rows(
          rows_, [&](int64_t row) { return rows.at(row); }, matrix_,
          [&](int64_t) -> const BlockMatrix& { return weights_; }, epilogue))
    return;
  if (const auto* gemm = std::get_if<Gemm>(&plan_)) return gemm->run(rows, matrix_, epilogue);
  // These are captured by value where they can be, since each reference that another core follows is a cache
  // miss.
  std::get<Split>(plan_).run([row = rows.data, &matrix = matrix_, epilogue](Split::Tasks& tasks) {
    multiply_row(row, matrix, epilogue, tasks);
  });
}

}  // namespace tercel::cpu
