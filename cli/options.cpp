#include "options.h"

#include <charconv>
#include <chrono>

#include "report.h"
#include "tercel/system.h"
#include "tercel/tensor_file.h"

namespace tercel::cli {
namespace {

[[noreturn]] void refuse(const std::string& message) { throw Error(ErrorCode::InvalidArgument, message); }

/// "name=1,3,640,640"
std::pair<std::string, Shape> parse_sizes(const std::string& text, std::string_view form) {
  const size_t equals = text.rfind('=');
  Shape sizes;
  bool well_formed = equals != std::string::npos;
  const char* end = text.data() + text.size();
  for (const char* next = text.data() + (equals + 1); well_formed && next != end;) {
    int64_t size = -1;
    next = std::from_chars(next, end, size).ptr;
    well_formed = size >= 0 && (next == end || *next == ',');
    if (next != end) ++next;
    sizes.push_back(size);
  }
  if (!well_formed) refuse(fmt::format("\"{}\" is not of the form {}", text, form));
  return {text.substr(0, equals), sizes};
}

/// Gives the values in files to a model's inputs.
class Feeder {
 public:
  explicit Feeder(const Session& session)
      : session_(session), infos_(session.inputs().begin(), session.inputs().end()) {
    infos_.insert(infos_.end(), session.overridable_inputs().begin(), session.overridable_inputs().end());
    values.resize(infos_.size());
    given_.resize(infos_.size());
  }

  /// `argument` is FILE or NAME=FILE.
  void feed(const std::string& argument) {
    for (size_t index = 0; index < infos_.size(); ++index) {
      const std::string prefix = infos_[index].name + "=";
      if (!argument.starts_with(prefix)) continue;
      const std::vector<NamedValue> found =
          read_values(argument.substr(prefix.size()), infos_[index].type.kind);
      if (found.size() != 1)
        refuse(fmt::format("\"{}\" holds {} arrays, but must hold one", argument, found.size()));
      return set(index, found[0].value);
    }
    const size_t next = next_index();
    for (const auto& [name, value] :
         read(argument, next < infos_.size() ? infos_[next].type.kind : ValueType::Kind::Tensor)) {
      const auto is_it = [&name = name](const ValueInfo& info) { return info.name == name; };
      // numpy.savez calls nameless arrays arr_0, arr_1 and so on.
      const bool by_name = std::any_of(infos_.begin(), infos_.end(), is_it) ||
                           (argument.ends_with(".npz") && !name.starts_with("arr_"));
      if (!by_name && next_index() >= session_.inputs().size()) {
        refuse(fmt::format("no input is left for \"{}\": the model takes {}", argument,
                           session_.inputs().size()));
      }
      set(by_name ? session_.input_index(name) : next_index(), value);
    }
  }

  std::vector<Value> values;

 private:
  std::vector<NamedValue> read(const std::string& argument, ValueType::Kind kind) const {
    try {
      return read_values(argument, kind);
    } catch (const Error& error) {
      // Perhaps NAME=FILE with a wrong name, for which the session lists the right ones.
      const size_t equals = argument.find('=');
      if (error.code() == ErrorCode::NoSuchFile && equals != std::string::npos)
        session_.input_index(argument.substr(0, equals));
      throw;
    }
  }

  size_t next_index() const { return std::find(given_.begin(), given_.end(), false) - given_.begin(); }

  void set(size_t index, const Value& value) {
    if (given_[index]) refuse(fmt::format("input \"{}\" is given twice", infos_[index].name));
    given_[index] = true;
    values[index] = value;
  }

  const Session& session_;
  std::vector<ValueInfo> infos_;
  std::vector<bool> given_;
};

}  // namespace

void ModelArguments::declare(Arguments& arguments) {
  arguments.required("model", path, "FILE", "The .onnx file");
  arguments.list("inputs,-i,--input", input_files, "[NAME=]FILE",
                 "A .npy, .npz or .pb file; those with no name are taken in order");
  arguments.number("--threads", options.threads, "How many threads to use (default: all cores)");
  arguments.choice("--precision", precision, {"default", "fast"}, "\"fast\" allows 16-bit products");
  arguments.list("--provider", options.providers, "NAME",
                 "Where to run, in order of preference (default: the CPU)");
  arguments.flag("--reference", reference, "Run on the plain reference kernels, with no rewrites");
}

Session ModelArguments::load() const {
  SessionOptions chosen = options;
  chosen.precision = precision == "fast" ? Precision::Fast : Precision::Default;
  chosen.optimization = reference ? Optimization::Off : Optimization::All;
  return Session(path, chosen);
}

std::vector<Value> ModelArguments::read_inputs(const Session& session) const {
  Feeder feeder(session);
  for (const std::string& argument : input_files) feeder.feed(argument);
  return std::move(feeder.values);
}

void SizeArguments::declare(Arguments& arguments) {
  arguments.list("--shape", shapes, "INPUT=N,N,...", "The shape of an input");
  arguments.list("--size", named, "NAME=N", "A size that the model names, such as batch=8 (default: 1)");
}

InputSizes SizeArguments::parse() const {
  InputSizes sizes;
  for (const std::string& text : shapes) {
    auto [name, shape] = parse_sizes(text, "INPUT=N,N,...");
    sizes.shapes[name] = std::move(shape);
  }
  for (const std::string& text : named) {
    const auto [name, values] = parse_sizes(text, "NAME=N");
    if (values.size() != 1)
      refuse(fmt::format("\"{}\" must give one size; --shape takes a whole shape", text));
    sizes.named[name] = values[0];
  }
  return sizes;
}

bool has_open_sizes(std::span<const ValueInfo> inputs) {
  return std::any_of(inputs.begin(), inputs.end(), [](const ValueInfo& input) {
    const auto& shape = input.type.shape;
    return shape &&
           std::any_of(shape->begin(), shape->end(), [](const Dimension& dim) { return dim.size < 0; });
  });
}

void Measurement::declare(Arguments& arguments) {
  model.declare(arguments);
  sizes.declare(arguments);
  arguments.number("--seconds", budget.seconds, "How long to measure (default: 1)");
  arguments.number("--runs", budget.runs, "Measure exactly this many runs instead");
  arguments.flag("--json", json, "Print JSON");
}

void Measurement::take(bool with_steps) {
  const InputSizes chosen = sizes.parse();
  const auto start = std::chrono::steady_clock::now();
  const Session session = model.load();
  load_milliseconds =
      std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
  std::vector<Value> values = model.read_inputs(session);
  make_up_inputs(session, values, chosen);
  for (size_t i = 0; i < session.inputs().size(); ++i)
    inputs.emplace_back(session.inputs()[i].name, to_string(values[i]));
  try {
    timing = time_runs(session, values, budget, with_steps);
  } catch (const Error& error) {
    if (!model.input_files.empty() || !has_open_sizes(session.inputs())) throw;
    throw Error(error.code(), fmt::format("{}\n{}", error.what(), kOpenSizesHint));
  }
}

void Measurement::print_setup() const {
  Table table("ll");
  table.add({"model", model.path});
  for (const auto& [name, type] : inputs) table.add({"input", name + ": " + type});
  const int threads = model.options.threads;
  table.add({"settings",
             fmt::format("{}, threads: {}, precision: {}", model.reference ? "reference kernels" : isa(),
                         threads > 0 ? std::to_string(threads) : "all", model.precision)});
  table.print();
}

}  // namespace tercel::cli
