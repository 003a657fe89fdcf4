#include "tercel/compare.h"

#include <cmath>
#include <unordered_set>

#include "core/convert.h"
#include "format/onnx_reader.h"
#include "tools/difference.h"

namespace tercel {
namespace {

class Distance {
 public:
  void add(const Value& a, const Value& b) {
    if (a.kind() != b.kind()) return part();
    if (a.is_tensor()) return add_tensors(a.tensor(), b.tensor());
    if (a.kind() == Value::Kind::Map) {
      if (difference(a.keys(), b.keys()).largest > 0) part();
      add_tensors(a.values(), b.values());
    } else if (a.kind() == Value::Kind::Sequence) {
      if (a.items().size() != b.items().size()) return part();
      for (size_t i = 0; i < a.items().size(); ++i) add(a.items()[i], b.items()[i]);
    }
  }

  Difference result() const {
    return {.error = squares_ == 0 ? 0 : std::sqrt(squares_ / norm_), .largest = largest_};
  }

 private:
  void part() { squares_ = largest_ = INFINITY; }

  static Tensor real_parts(const Tensor& tensor) {
    if (tensor.dtype() != DType::Complex64 && tensor.dtype() != DType::Complex128) return tensor;
    return {tensor.dtype() == DType::Complex64 ? DType::Float32 : DType::Float64,
            {2 * tensor.size()},
            tensor.raw()};
  }

  void add_tensors(const Tensor& a, const Tensor& b) {
    if (a.shape() != b.shape() || (a.dtype() == DType::String) != (b.dtype() == DType::String)) return part();
    if (a.dtype() != DType::String) return add_numbers(real_parts(a), real_parts(b));
    if (!std::equal(a.data<std::string>(), a.data<std::string>() + a.size(), b.data<std::string>())) part();
  }

  void add_numbers(const Tensor& a, const Tensor& b) {
    if (a.size() != b.size()) return part();
    constexpr int64_t kBlock = 1024;
    double x[kBlock], y[kBlock], squares = 0, norm = 0, largest = largest_;
    for (int64_t start = 0; start < a.size(); start += kBlock) {
      const int64_t count = std::min(kBlock, a.size() - start);
      for (const auto& [from, to] : {std::pair{&a, +x}, std::pair{&b, +y}})
        convert(static_cast<const char*>(from->raw()) + start * size_of(from->dtype()), from->dtype(), to,
                DType::Float64, count);
      for (int64_t i = 0; i < count; ++i) {
        const double gap = std::abs(x[i] - y[i]);
        if (!std::isfinite(gap)) {
          if (x[i] != y[i] && !(std::isnan(x[i]) && std::isnan(y[i]))) return part();
          continue;
        }
        squares += gap * gap;
        norm += x[i] * x[i];
        largest = std::max(largest, gap);
      }
    }
    squares_ += squares;
    norm_ += norm;
    largest_ = largest;
  }

  double squares_ = 0, norm_ = 0, largest_ = 0;
};

/// The tensors that nodes make in both models.
std::vector<Difference> shared_tensors(const Model& first, const Model& second) {
  std::unordered_set<std::string_view> names;
  for (const Edge& edge : second.graph.edges()) {
    if (edge.producer) names.insert(edge.name);
  }
  std::vector<Difference> shared;
  for (const Node& node : first.graph.nodes()) {
    for (const Edge* output : node.outputs) {
      if (output && names.contains(output->name) && !node.is("Constant"))
        shared.push_back({output->name, to_string(node)});
    }
  }
  return shared;
}

}  // namespace

Difference difference(const Value& expected, const Value& actual) {
  Distance distance;
  distance.add(expected, actual);
  return distance.result();
}

CompareReport compare_models(const Contender& first, const Contender& second, const Inputs& inputs,
                             double tolerance, const Progress& progress) {
  CompareReport report = {.tensors = shared_tensors(read_model(first.path), read_model(second.path))};
  std::vector<std::string> names;
  for (const Difference& tensor : report.tensors) names.push_back(tensor.tensor);
  size_t runs = 0;
  std::vector<NamedValue> feed;
  const auto run = [&](Contender side, bool probes) {
    if (progress) progress("running", runs, 4);
    if (probes) side.options.extra_outputs = names;
    const Session session(side.path, side.options);
    if (runs++ == 0) {
      const std::vector<Value> values = gather_inputs(session, inputs);
      const size_t required = session.inputs().size();
      for (size_t i = 0; i < values.size(); ++i) {
        if (!values[i].is_none())
          feed.push_back(
              {(i < required ? session.inputs()[i] : session.overridable_inputs()[i - required]).name,
               values[i]});
      }
    }
    return std::pair{session, session.run_by_name(feed)};
  };
  {
    const auto [a, expected] = run(first, false);
    const auto [b, actual] = run(second, false);
    for (size_t i = 0; i < expected.size(); ++i) {
      const std::string& name = a.outputs()[i].name;
      const auto twin = std::find_if(b.outputs().begin(), b.outputs().end(),
                                     [&](const ValueInfo& info) { return info.name == name; });
      const size_t index = twin == b.outputs().end() ? i : twin - b.outputs().begin();
      report.outputs.push_back(difference(expected[i], index < actual.size() ? actual[index] : Value()));
      report.outputs.back().tensor = name;
      report.agree &= report.outputs.back().error <= tolerance;
    }
  }
  const auto [a, expected] = run(first, true);
  const auto [b, actual] = run(second, true);
  for (Difference& tensor : report.tensors) {
    const Difference found =
        difference(expected[a.output_index(tensor.tensor)], actual[b.output_index(tensor.tensor)]);
    std::tie(tensor.error, tensor.largest) = std::tie(found.error, found.largest);
    if (!report.parting && tensor.error > tolerance) report.parting = tensor;
  }
  return report;
}

}  // namespace tercel
