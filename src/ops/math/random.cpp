// Random tensors. A `seed` fixes the whole series of a session's results, whatever the number of threads.
#include <array>
#include <atomic>
#include <bit>
#include <numbers>
#include <random>

#include "core/os.h"
#include "core/parallel.h"
#include "ops/math/elementwise.h"

namespace tercel {
namespace {

/// SplitMix64, whose n-th number can be computed without those before it.
struct Stream {
  uint64_t origin;

  uint64_t bits(uint64_t position) const {
    uint64_t z = origin + (position + 1) * 0x9E3779B97F4A7C15;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
    z = (z ^ z >> 27) * 0x94D049BB133111EB;
    return z ^ z >> 31;
  }

  /// In [0, 1), and exact in a float with `digits` significant bits.
  double uniform(uint64_t position, int digits = 53) const {
    return static_cast<double>(static_cast<int64_t>(bits(position) >> (64 - digits) << (53 - digits))) *
           0x1p-53;
  }
};

/// Asking the system takes microseconds, so it is asked once, and again after a fork.
Stream fresh_stream() {
  static std::atomic<uint64_t> next = [] {
    os::on_fork_child([] { next = 0; });
    return 0;
  }();
  if (next == 0) {
    std::random_device device;
    next = uint64_t{device()} << 32 | device();
  }
  return {Stream{next++}.bits(0)};
}

/// Gives each run a stream of its own.
template <void (*kDraw)(RunContext&, Stream)>
ReferenceKernel prepare_random(const Node& node) {
  if (!node.attributes.has("seed")) {
    return [](RunContext& context) { kDraw(context, fresh_stream()); };
  }
  const Stream origins = {std::bit_cast<uint32_t>(node.attributes.number("seed"))};
  return [origins, runs = std::make_shared<std::atomic<uint64_t>>(0)](RunContext& context) {
    kDraw(context, {origins.bits(runs->fetch_add(1))});
  };
}

/// Sets elements 2i and 2i + 1 from `pair(2i)`.
template <class Pair>
void generate(const Tensor& output, const Pair& pair) {
  constexpr int64_t kBlock = 512;
  parallel_for(ceil_div(output.size(), kBlock), 8, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin * kBlock; first < end * kBlock; first += kBlock) {
      const int64_t count = std::min(kBlock, output.size() - first);
      std::array<double, 2> block[kBlock / 2];
      for (int64_t i = 0; i < count; i += 2) block[i / 2] = pair(first + i);
      convert(block, DType::Float64, static_cast<char*>(output.raw()) + first * size_of(output.dtype()),
              output.dtype(), count);
    }
  });
}

void draw_uniform(RunContext& context, Stream stream) {
  const DType dtype = context.output().dtype();
  const int digits = dtype == DType::Float64   ? 53
                     : dtype == DType::Float32 ? 24
                     : dtype == DType::Float16 ? 11
                                               : 8;
  const double low = context.attributes.number("low", 0);
  const double range = context.attributes.number("high", 1) - low;
  generate(context.output(), [&](int64_t i) {
    return std::array{low + range * stream.uniform(i, digits), low + range * stream.uniform(i + 1, digits)};
  });
}

/// The Box-Muller transform.
void draw_normal(RunContext& context, Stream stream) {
  const double mean = context.attributes.number("mean", 0);
  const double scale = context.attributes.number("scale", 1);
  generate(context.output(), [&](int64_t i) {
    const double radius = scale * std::sqrt(-2 * std::log(1 - stream.uniform(i)));
    // A quarter of the angle spares the sine its unpredictable branches; it is then doubled twice.
    double y = std::sin(static_cast<float>(std::numbers::pi / 2 * (stream.uniform(i + 1) - 0.5)));
    double x = std::sqrt(1 - y * y);
    for (int turn = 0; turn < 2; ++turn) y *= 2 * std::exchange(x, x * x - y * y);
    return std::array{mean + radius * x, mean + radius * y};
  });
}

void draw_bernoulli(RunContext& context, Stream stream) {
  const Tensor chances = cast(context.input(0), DType::Float64);
  compute_as(DType::Bool, context.output(), [&](const Tensor& result) {
    bool* draws = result.data<bool>();
    const double* chance = chances.data<double>();
    for (int64_t i = 0; i < result.size(); ++i) draws[i] = stream.uniform(i) < chance[i];
  });
}

void draw_multinomial(RunContext& context, Stream stream) {
  const ThreadScope alone(1);  // One thread reads all that is converted here.
  const Tensor logits = cast(context.input(0), DType::Float64);
  const int64_t classes = logits.dim(1);
  TERCEL_CHECK(classes > 0, "there is no class to draw from {}", logits);
  compute_as(DType::Int64, context.output(), [&](const Tensor& result) {
    std::vector<double> running(classes);
    for (int64_t row = 0; row < logits.dim(0); ++row) {
      const double* x = logits.data<double>() + row * classes;
      const double highest = *std::max_element(x, x + classes);
      double total = 0;
      for (int64_t i = 0; i < classes; ++i)
        running[i] = total += x[i] == highest ? 1 : std::exp(x[i] - highest);
      TERCEL_CHECK(!std::isnan(total), "row {} of the log-probabilities holds a NaN", row);
      for (int64_t i = row * result.dim(1); i < (row + 1) * result.dim(1); ++i) {
        result.data<int64_t>()[i] =
            std::upper_bound(running.begin(), running.end() - 1, stream.uniform(i) * total) - running.begin();
      }
    }
  });
}

void infer_from_attributes(InferContext& context) {
  TERCEL_CHECK(context.attributes.has("shape"), ErrorCode::InvalidModel,
               "the attribute \"shape\" is missing");
  context.set_dtype(
      0, dtype_from_onnx(context.attributes.integer("dtype", static_cast<int64_t>(DType::Float32))));
  context.set_shape(0, to_dims(context.attributes.integers("shape")));
}

void infer_like(InferContext& context) {
  if (context.attributes.has("dtype"))
    context.set_dtype(0, dtype_from_onnx(context.attributes.integer("dtype")));
  context.set_shape(0, context.shape(0));
}

void infer_multinomial(InferContext& context) {
  context.set_dtype(0,
                    dtype_from_onnx(context.attributes.integer("dtype", static_cast<int64_t>(DType::Int32))));
  context.set_shape(0, {context.shape(0, 2)[0], context.attributes.integer("sample_size", 1)});
}

template <void (*kDraw)(RunContext&, Stream)>
OpDef generator(std::string_view name, int since, int inputs, void (*infer)(InferContext&)) {
  return {.name = name,
          .since = since,
          .inputs = {inputs, inputs},
          .infer = infer,
          .prepare = prepare_random<kDraw>,
          .is_random = true};
}

}  // namespace

std::span<const OpDef> random_operators() {
  static const OpDef ops[] = {
      generator<draw_bernoulli>("Bernoulli", 15, 1, infer_like),
      generator<draw_multinomial>("Multinomial", 7, 1, infer_multinomial),
      generator<draw_normal>("RandomNormal", 1, 0, infer_from_attributes),
      generator<draw_normal>("RandomNormalLike", 1, 1, infer_like),
      generator<draw_uniform>("RandomUniform", 1, 0, infer_from_attributes),
      generator<draw_uniform>("RandomUniformLike", 1, 1, infer_like),
  };
  return ops;
}

}  // namespace tercel
