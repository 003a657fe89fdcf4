#include "providers/cpu/kernels/requantize.h"
#include "providers/cpu/simd/math.h"

namespace tercel::cpu {
namespace {

/// Calls body(row, column, count) for each vector of bytes.
template <class Body>
TERCEL_INLINE void for_block(Extent extent, const Body& body) {
  for (int64_t row = 0; row < extent.rows; ++row)
    for_byte_vectors(extent.columns, [&](int64_t column, auto count) { body(row, column, count); });
}

/// Calls body(part, offset, count) for the vectors of words that hold `count` elements.
template <class Body>
TERCEL_INLINE void for_parts(int64_t count, const Body& body) {
  TERCEL_UNROLL for (int part = 0; part < 4; ++part) {
    if (part * kLanes < count) body(part, part * kLanes, count - part * kLanes);
  }
}

TERCEL_INLINE void widen(Bytes x, Ints (&parts)[4]) { interleave({x, Bytes{}, Bytes{}, Bytes{}}, parts); }

void quantize(Pitched<const float> input, Pitched<uint8_t> output, Extent extent, Coding coding) {
  for_block(extent, [&](int64_t row, int64_t column, auto count) {
    Ints steps[4] = {};
    for_parts(count, [&](int part, int offset, int64_t some) {
      // NaN becomes the least value.
      const Floats value = load_some(input.at(row, column + offset), some) / coding.scale;
      steps[part] = round_to_ints(min(max(value, splat(-256.0F)), splat(256.0F)));
    });
    store_bytes(output.at(row, column), narrow(steps, coding.zero), count);
  });
}

void dequantize(Pitched<const uint8_t> input, Pitched<float> output, Extent extent, Coding coding) {
  for_block(extent, [&](int64_t row, int64_t column, auto count) {
    Ints parts[4];
    widen(load_bytes(input.at(row, column), count), parts);
    for_parts(count, [&](int part, int offset, int64_t some) {
      store_some(output.at(row, column + offset), to_floats(parts[part] - coding.zero) * coding.scale, some);
    });
  });
}

Bounds find_bounds(Pitched<const float> input, Extent extent) {
  Floats least[4] = {};
  Floats most[4] = {};
  for_block(extent, [&](int64_t row, int64_t column, auto count) {
    for_parts(count, [&](int part, int offset, int64_t some) {
      const Floats value = load_some(input.at(row, column + offset), some);
      least[part] = min(value, least[part]);
      most[part] = max(value, most[part]);
    });
  });
  return {-max_of_lanes(-min(min(least[0], least[1]), min(least[2], least[3]))),
          max_of_lanes(max(max(most[0], most[1]), max(most[2], most[3])))};
}

void look_up_block(Pitched<const uint8_t> input, Pitched<uint8_t> output, Extent extent,
                   const uint8_t* table) {
  for_block(extent, [&](int64_t row, int64_t column, auto count) {
    Bytes x[] = {load_bytes(input.at(row, column), count)};
    look_up(table, x);
    store_bytes(output.at(row, column), x[0], count);
  });
}

void combine(Pitched<const uint8_t> input, const ByteFinish& given, bool varies, Extent extent) {
  const ByteFinish finish = given;
  for_block(extent, [&](int64_t row, int64_t column, auto count) {
    const Bytes operand[] = {varies ? load_bytes(finish.operand.at(row, column), count)
                                    : *finish.operand.at(row) + Bytes{}};
    Bytes x[] = {load_bytes(input.at(row, column), count)};
    combine_pairs(finish.pair, x, operand);
    if (finish.last_table) look_up(finish.last_table, x);
    store_bytes(finish.output.at(row, column), x[0], count);
  });
}

void interleave_lines(const uint8_t* const (&given)[4], int64_t pitch, uint32_t filler, Extent extent,
                      int32_t* words) {
  const uint8_t* const lines[] = {given[0], given[1], given[2], given[3]};
  for_block(extent, [&](int64_t row, int64_t column, auto count) {
    Bytes inputs[4];
    TERCEL_UNROLL for (int i = 0; i < 4; ++i) {
      inputs[i] = lines[i] ? load_bytes(lines[i] + row * pitch + column, count)
                           : static_cast<uint8_t>(filler >> 8 * i) + Bytes{};
    }
    Ints parts[4];
    interleave(inputs, parts);
    auto* to = reinterpret_cast<float*>(words + row * extent.columns + column);
    for_parts(count, [&](int part, int offset, int64_t some) {
      store_some(to + offset, bits_as<Floats>(parts[part]), some);
    });
  });
}

void largest(Pitched<const uint8_t> input, Extent extent, uint8_t* output) {
  for_byte_vectors(extent.columns, [&](int64_t column, auto count) {
    Bytes most = {};
    for (int64_t row = 0; row < extent.rows; ++row)
      most = max(most, load_bytes(input.at(row, column), count));
    store_bytes(output + column, most, count);
  });
}

void sum(Pitched<const uint8_t> input, Extent extent, Coding coding, float* output) {
  for_byte_vectors(extent.columns, [&](int64_t column, auto count) {
    Floats sums[4] = {};
    for (int64_t row = 0; row < extent.rows; ++row) {
      Ints parts[4];
      widen(load_bytes(input.at(row, column), count), parts);
      TERCEL_UNROLL for (int part = 0; part < 4; ++part) sums[part] += to_floats(parts[part] - coding.zero);
    }
    for_parts(count, [&](int part, int offset, int64_t some) {
      store_some(output + column + offset, sums[part] * coding.scale, some);
    });
  });
}

}  // namespace

template <>
const ByteMapKernels& compiled<ByteMapKernels, kIsa>() {
  static constexpr ByteMapKernels table = {quantize, dequantize,       find_bounds, look_up_block,
                                           combine,  interleave_lines, largest,     sum};
  return table;
}

}  // namespace tercel::cpu
