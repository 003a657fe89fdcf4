#include "ops/quantized/linear.h"

#include "core/parallel.h"

namespace tercel {
namespace {

constexpr int64_t kRun = Granularity::kLongestRun;

/// To the nearest integer, ties to even. Unlike std::nearbyint it vectorizes on every CPU; it needs
/// |value| < 2^22.
template <class T>
T round_small(T value) {
  constexpr T kShift = std::is_same_v<T, float> ? 0x1.8p23 : 0x1.8p52;
  return value + kShift - kShift;
}

DType attribute_dtype(const Attributes& attributes, std::string_view name, DType fallback) {
  const int64_t code = attributes.integer(name, 0);
  return code == 0 ? fallback : dtype_from_onnx(code);
}

void check_parameters(InferContext& context) {
  const Dims& x = context.shape(0);
  context.set_shape(0, x);
  const Dims& scale = context.shape(1);
  const Dim count = product(scale);
  TERCEL_CHECK(!context.has(2) || !differ(product(context.shape(2)), count),
               "the scale and the zero point must have one shape, but {} and {}", context.describe(1),
               context.describe(2));
  if (!differ(count, 1)) return;
  const int axis = normalize_axis(context.attributes.integer("axis", 1), static_cast<int>(x.size()));
  const int64_t block = context.attributes.integer("block_size", 0);
  Dims expected = block > 0 ? x : Dims{x[axis]};
  if (block > 0) expected[axis] = floor_div(x[axis] - 1, block) + 1;
  TERCEL_CHECK(std::equal(expected.begin(), expected.end(), scale.begin(), scale.end(), std::not_fn(differ)),
               "the scale must be a scalar or have the shape {}, but {}", expected, context.describe(1));
}

void infer_quantize(InferContext& context) {
  const DType dtype =
      attribute_dtype(context.attributes, "output_dtype", context.has(2) ? context.dtype(2) : DType::UInt8);
  context.set_dtype(0, dtype);
  TERCEL_CHECK(!context.has(2) || context.dtype(2) == dtype || context.dtype(2) == DType::Undefined,
               "output_dtype is {}, but {}", dtype, context.describe(2));
  TERCEL_CHECK(dtype == DType::Undefined || is_float(dtype) || (is_integer(dtype) && bits_of(dtype) <= 32),
               "cannot quantize to {}", dtype);
  check_parameters(context);
}

void infer_dequantize(InferContext& context) {
  const DType scale = context.dtype(1) == DType::Float8E8M0 ? DType::Float32 : context.dtype(1);
  context.set_dtype(0, attribute_dtype(context.attributes, "output_dtype", scale));
  context.require_same_dtype({0, 2});
  check_parameters(context);
}

/// The operands of one run, as T.
template <class T>
struct RunOperands {
  RunOperands(const RunContext& context, const Granularity::Run& run) {
    const auto load = [&](int index, int64_t start, int64_t count, T* to) {
      convert(element_at(context.input(index), start), context.input(index).dtype(), to, dtype_of<T>(),
              count);
    };
    load(0, run.start, run.count, values);
    const int64_t given = run.step == 0 ? 1 : run.count;
    load(1, run.parameter, given, scales);
    if (context.has(2)) {
      load(2, run.parameter, given, zero_points);
    } else {
      std::fill_n(zero_points, given, 0);
    }
    std::fill(scales + given, scales + run.count, scales[0]);
    std::fill(zero_points + given, zero_points + run.count, zero_points[0]);
  }

  T values[kRun], scales[kRun], zero_points[kRun];
};

template <class T>
void round_to(DType precision, T* values, int64_t count) {
  if (size_of(precision) != 2) return;
  uint16_t narrow[kRun];
  convert(values, dtype_of<T>(), narrow, precision, count);
  convert(narrow, precision, values, dtype_of<T>(), count);
}

template <class T>
void quantize_run(const RunContext& context, DType precision, const Granularity::Run& run) {
  RunOperands<T> in(context, run);
  round_to(precision, in.values, run.count);
  round_to(precision, in.scales, run.count);
  for (int64_t i = 0; i < run.count; ++i) in.values[i] /= in.scales[i];
  round_to(precision, in.values, run.count);

  const Tensor& y = context.output();
  if (is_float(y.dtype())) {
    // The 8-bit floats keep the sign of a zero.
    const bool keeps_sign = bits_of(y.dtype()) == 8 || !context.has(2);
    for (int64_t i = 0; i < run.count; ++i) {
      if (in.zero_points[i] != 0 || !keeps_sign) in.values[i] += in.zero_points[i];
    }
    return convert(in.values, dtype_of<T>(), element_at(y, run.start), y.dtype(), run.count,
                   {.saturate = context.attributes.flag("saturate", true)});
  }
  const auto range = integer_range(y.dtype());
  const T least = range.first, most = range.second;
  int32_t results[kRun];
  for (int64_t i = 0; i < run.count; ++i) {
    const T zero = in.zero_points[i];  // NaN becomes the least value.
    results[i] =
        static_cast<int32_t>(round_small(std::min(std::max(least - zero, in.values[i]), most - zero)) + zero);
  }
  convert(results, DType::Int32, element_at(y, run.start), y.dtype(), run.count);
}

void run_quantize(RunContext& context) {
  const Tensor &x = context.input(0), &scale = context.input(1);
  const DType precision = attribute_dtype(context.attributes, "precision", scale.dtype());
  const bool is_wide = precision == DType::Float64 || is_integer(precision) || is_integer(x.dtype()) ||
                       bits_of(context.output().dtype()) > 16;
  Granularity(context.attributes, x.shape(), scale.shape()).for_runs([&](const Granularity::Run& run) {
    is_wide ? quantize_run<double>(context, precision, run) : quantize_run<float>(context, precision, run);
  });
}

void run_dequantize(RunContext& context) {
  const Tensor& y = context.output();
  Granularity(context.attributes, y.shape(), context.input(1).shape())
      .for_runs([&](const Granularity::Run& run) {
        RunOperands<float> in(context, run);
        for (int64_t i = 0; i < run.count; ++i)
          in.values[i] = (in.values[i] - in.zero_points[i]) * in.scales[i];
        convert(in.values, DType::Float32, element_at(y, run.start), y.dtype(), run.count);
      });
}

void infer_dynamic_quantize(InferContext& context) {
  context.output(0) = Type::tensor(DType::UInt8, context.type(0).shape);
  context.output(1) = Type::tensor(DType::Float32, Dims{});
  context.output(2) = Type::tensor(DType::UInt8, Dims{});
}

void run_dynamic_quantize(RunContext& context) {
  const auto x = context.input(0).span<const float>();
  float least = 0, most = 0;
  for (const float value : x) {
    least = std::min(least, value);
    most = std::max(most, value);
  }
  const DynamicQuantization chosen(least, most);
  context.set(1, Tensor::scalar(chosen.scale));
  context.set(2, Tensor::scalar(chosen.zero_point));
  if (!context.wants(0)) return;
  auto* y = context.output().data<uint8_t>();
  parallel_for(std::ssize(x), 1 << 15, [&](int64_t begin, int64_t end) {
    const float scale = chosen.scale, zero = chosen.zero_point;
    for (int64_t i = begin; i < end; ++i) {
      y[i] = static_cast<uint8_t>(round_small(std::min(std::max(-zero, x[i] / scale), 255 - zero)) + zero);
    }
  });
}

}  // namespace

Granularity::Granularity(const Attributes& attributes, const Shape& tensor, const Shape& scale) {
  inner = element_count(tensor);
  if (element_count(scale) == 1) return;
  const int rank = static_cast<int>(tensor.size());
  axis = normalize_axis(attributes.integer("axis", 1), rank);
  outer = element_count(tensor, 0, axis);
  length = tensor[axis];
  inner = element_count(tensor, axis + 1, rank);
  kind = attributes.integer("block_size", 0) > 0 ? Kind::Blocked : Kind::PerAxis;
  block_size = std::clamp<int64_t>(attributes.integer("block_size", 0), 1, std::max<int64_t>(length, 1));
}

void Granularity::for_runs(FunctionRef<void(const Run&)> visit) const {
  const int64_t blocks = ceil_div(length, block_size);
  parallel_for(outer * length * inner, 1 << 14, [&](int64_t begin, int64_t end) {
    for (Run run = {begin, 0, 0, 0}; run.start < end; run.start += run.count) {
      const int64_t within = run.start % inner, index = run.start / inner % length;
      const int64_t block = run.start / inner / length * blocks + index / block_size;
      if (kind != Kind::Blocked) {
        run =
            inner == 1 ? Run{run.start, length - index, index, 1} : Run{run.start, inner - within, index, 0};
      } else if (inner == 1) {
        run = {run.start, std::min(block_size - index % block_size, length - index), block, 0};
      } else {
        run = {run.start, inner - within, block * inner + within, 1};
      }
      run.count = std::min({run.count, end - run.start, kLongestRun});
      visit(run);
    }
  });
}

std::pair<int64_t, int64_t> integer_range(DType dtype) {
  const int64_t count = int64_t{1} << bits_of(dtype), least = is_signed(dtype) ? -count / 2 : 0;
  return {least, least + count - 1};
}

DynamicQuantization::DynamicQuantization(float least, float most) {
  least = std::min(least, 0.0F);
  most = std::max(most, 0.0F);
  scale = least == most ? 1 : (most - least) / 255;
  zero_point = static_cast<uint8_t>(round_small(std::min(std::max(0.0F, -least / scale), 255.0F)));
}

std::span<const OpDef> quantization_operators() {
  static const OpDef ops[] = {
      {.name = "DequantizeLinear",
       .since = 10,
       .inputs = {2, 3},
       .infer = infer_dequantize,
       .run = run_dequantize},
      {.name = "DynamicQuantizeLinear",
       .since = 11,
       .outputs = {1, 3},
       .infer = infer_dynamic_quantize,
       .run = run_dynamic_quantize},
      {.name = "QuantizeLinear", .since = 10, .inputs = {2, 3}, .infer = infer_quantize, .run = run_quantize},
  };
  return ops;
}

}  // namespace tercel
