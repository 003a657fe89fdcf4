// Look-ups of labels and categories, and conversions between maps and tensors.
#include <cstring>
#include <numeric>

#include "core/strided.h"
#include "ops/key_index.h"
#include "ops/ml/predictor.h"
#include "ops/reference.h"
#include "ops/table.h"

namespace tercel {
namespace {

void copy_element(const Tensor& from, int64_t from_index, const Tensor& to, int64_t to_index) {
  if (to.dtype() == DType::String) {
    to.data<std::string>()[to_index] = from.data<const std::string>()[from_index];
    return;
  }
  const size_t size = size_of(to.dtype());
  std::memcpy(static_cast<std::byte*>(to.raw()) + to_index * size,
              static_cast<const std::byte*>(from.raw()) + from_index * size, size);
}

/// What LabelEncoder and CategoryMapper do.
struct Lookup {
  KeyIndex keys;
  /// The default, then one for each key.
  Tensor values;

  Lookup(const Attributes& attributes, const Tensor& key_list, const Tensor& value_list)
      : keys(key_list), values(Tensor::empty(value_list.dtype(), {1 + value_list.size()})) {
    TERCEL_CHECK(key_list.size() == value_list.size(), ErrorCode::InvalidModel,
                 "there are {} keys, but {} values", key_list.size(), value_list.size());
    copy(fallback_of(attributes, values.dtype()).reshaped({}), narrow(values, 0, 0, 1));
    copy(value_list.reshaped({value_list.size()}), narrow(values, 0, 1, value_list.size()));
  }

  static Tensor fallback_of(const Attributes& attributes, DType dtype) {
    if (attributes.has("default_tensor")) {
      const Tensor& given = attributes.tensor("default_tensor");
      TERCEL_CHECK(given.size() == 1 && given.dtype() == dtype, ErrorCode::InvalidModel,
                   "the default must be one {}, but is {}", dtype, given);
      return given.clone();
    }
    if (dtype == DType::String)
      return Tensor::scalar(std::string(attributes.text("default_string", "_Unused")));
    return cast(is_float(dtype) ? Tensor::scalar(attributes.number("default_float", -0.0f))
                                : Tensor::scalar(attributes.integer("default_int64", -1)),
                dtype);
  }

  void operator()(RunContext& context) const {
    const Tensor& output = context.output();
    const auto positions = keys.find(context.input(0));
    const auto pick = [&]<class T>(T* to) {
      for (const int64_t position : positions) *to++ = static_cast<const T*>(values.raw())[1 + position];
    };
    if (output.dtype() == DType::Float32) return pick(output.data<float>());
    if (output.dtype() == DType::Int64) return pick(output.data<int64_t>());
    for (int64_t i = 0; i < output.size(); ++i) copy_element(values, 1 + positions[i], output, i);
  }
};

/// Strings become integers, and integers strings.
void infer_two_way(InferContext& context) {
  const DType from = context.dtype(0);
  context.output() = Type::tensor(from == DType::Undefined ? from
                                  : from == DType::String  ? DType::Int64
                                                           : DType::String,
                                  context.type(0).shape);
}

ReferenceKernel two_way_lookup(const Attributes& attributes, const Tensor& strings, const Tensor& integers) {
  return [encode = Lookup(attributes, strings, integers), decode = Lookup(attributes, integers, strings)](
             RunContext& context) { (context.input(0).dtype() == DType::String ? encode : decode)(context); };
}

ReferenceKernel prepare_category_mapper(const Node& node) {
  return two_way_lookup(node.attributes, Tensor::of(node.attributes.texts("cats_strings")),
                        Tensor::of(node.attributes.integers("cats_int64s")));
}

/// Version 1 has a list of classes, whose positions are their numbers.
bool lists_classes(const Node& encoder) { return encoder.attributes.has("classes_strings"); }

/// `side` is "keys" or "values".
DType encoder_dtype(const Attributes& attributes, const std::string& side) {
  if (attributes.has(side + "_tensor")) return attributes.tensor(side + "_tensor").dtype();
  if (attributes.has(side + "_strings")) return DType::String;
  if (attributes.has(side + "_floats")) return DType::Float32;
  TERCEL_CHECK(attributes.has(side + "_int64s"), ErrorCode::InvalidModel, "no attribute gives the {}", side);
  return DType::Int64;
}

Tensor encoder_list(const Attributes& attributes, const std::string& side) {
  if (attributes.has(side + "_tensor")) return attributes.tensor(side + "_tensor");
  switch (encoder_dtype(attributes, side)) {
    case DType::String: return Tensor::of(attributes.texts(side + "_strings"));
    case DType::Float32: return Tensor::of(attributes.numbers(side + "_floats"));
    default: return Tensor::of(attributes.integers(side + "_int64s"));
  }
}

void infer_label_encoder(InferContext& context) {
  if (lists_classes(context.node)) return infer_two_way(context);
  context.output() = Type::tensor(encoder_dtype(context.attributes, "values"), context.type(0).shape);
}

ReferenceKernel prepare_label_encoder(const Node& node) {
  const Attributes& attributes = node.attributes;
  if (!lists_classes(node))
    return Lookup(attributes, encoder_list(attributes, "keys"), encoder_list(attributes, "values"));
  Shape numbers(attributes.texts("classes_strings").size());
  std::iota(numbers.begin(), numbers.end(), 0);
  return two_way_lookup(attributes, Tensor::of(attributes.texts("classes_strings")), Tensor::of(numbers));
}

/// A list that is given as either strings or integers.
struct KeyList {
  std::string_view strings, integers;

  bool has_strings(const Attributes& attributes) const { return !attributes.texts(strings).empty(); }
  int64_t size(const Attributes& attributes) const {
    return has_strings(attributes) ? std::ssize(attributes.texts(strings))
                                   : std::ssize(attributes.integers(integers));
  }
  Tensor read(const Attributes& attributes) const {
    Tensor keys = strings_or_integers(attributes, strings, integers);
    TERCEL_CHECK(keys.rank() == 1, ErrorCode::InvalidModel, "there is neither \"{}\" nor \"{}\"", strings,
                 integers);
    return keys;
  }
};
constexpr KeyList kCategories = {"cats_strings", "cats_int64s"};
constexpr KeyList kVocabulary = {"string_vocabulary", "int64_vocabulary"};
constexpr KeyList kClasses = {"classlabels_strings", "classlabels_int64s"};

void infer_one_hot(InferContext& context) {
  context.set_dtype(0, DType::Float32);
  Dims shape = context.shape(0);
  shape.emplace_back(kCategories.size(context.attributes));
  context.set_shape(0, shape);
}

ReferenceKernel prepare_one_hot(const Node& node) {
  return [categories = KeyIndex(kCategories.read(node.attributes)),
          allows_unknown = node.attributes.flag("zeros", true)](RunContext& context) {
    const auto output = context.output().span<float>();
    const int64_t width = context.output().dim(-1);
    std::fill(output.begin(), output.end(), 0.0f);
    const auto positions = categories.find(context.input(0));
    for (int64_t i = 0; i < std::ssize(positions); ++i) {
      TERCEL_CHECK(allows_unknown || positions[i] != KeyIndex::kAbsent,
                   "element {} of the input is not one of the categories", i);
      if (positions[i] != KeyIndex::kAbsent) output[i * width + positions[i]] = 1;
    }
  };
}

void infer_dict_vectorizer(InferContext& context) {
  const auto& held = context.type(0).element;
  context.output() =
      Type::tensor(held ? held->dtype : DType::Undefined, Dims{1, kVocabulary.size(context.attributes)});
}

ReferenceKernel prepare_dict_vectorizer(const Node& node) {
  return [vocabulary = KeyIndex(kVocabulary.read(node.attributes))](RunContext& context) {
    const Value& map = context.value(0);
    const Tensor row = Tensor::zeros(map.values().dtype(), context.output().shape());
    const auto columns = vocabulary.find(map.keys());
    for (int64_t i = 0; i < std::ssize(columns); ++i) {
      if (columns[i] != KeyIndex::kAbsent) copy_element(map.values(), i, row, columns[i]);
    }
    context.set(0, row);
  };
}

bool is_sparse(const Attributes& attributes) {
  return attributes.choice("map_form", {"DENSE", "SPARSE"}) == 1;
}

DType cast_target(const Attributes& attributes) {
  constexpr DType kTargets[] = {DType::Float32, DType::String, DType::Int64};
  return kTargets[attributes.choice("cast_to", {"TO_FLOAT", "TO_STRING", "TO_INT64"})];
}

void infer_cast_map(InferContext& context) {
  const Dim width = is_sparse(context.attributes) ? context.attributes.integer("max_map", 1) : Dim::unknown();
  context.output() = Type::tensor(cast_target(context.attributes), Dims{1, width});
}

void run_cast_map(RunContext& context) {
  const Attributes& attributes = context.attributes;
  const auto keys = context.value(0).keys().span<const int64_t>();
  const DType dtype = cast_target(attributes);
  const Tensor values = evaluate("Cast", {context.value(0).values()}, {{"to", static_cast<int64_t>(dtype)}});
  const bool sparse = is_sparse(attributes);
  const int64_t width = sparse ? attributes.integer("max_map", 1) : std::ssize(keys);
  const Tensor row = Tensor::zeros(dtype, {1, width});
  if (dtype == DType::String) std::fill_n(row.data<std::string>(), width, "0");
  Shape order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](int64_t a, int64_t b) { return keys[a] < keys[b]; });
  for (int64_t i = 0; i < std::ssize(order); ++i) {
    const int64_t column = sparse ? keys[order[i]] : i;
    TERCEL_CHECK(column >= 0 && column < width, "the key {} is outside [0, {})", column, width);
    copy_element(values, order[i], row, column);
  }
  context.set(0, row);
}

void infer_zip_map(InferContext& context) {
  TERCEL_CHECK(!differ(infer_rows_and_features(context).second, kClasses.size(context.attributes)),
               "there are {} labels, but {}", kClasses.size(context.attributes), context.describe(0));
  const DType key = kClasses.has_strings(context.attributes) ? DType::String : DType::Int64;
  const Type map = Type::holding(Type::Kind::Map, Type::tensor(DType::Float32, Dims{}), key);
  context.output() = Type::holding(Type::Kind::Sequence, map);
}

ReferenceKernel prepare_zip_map(const Node& node) {
  return [keys = kClasses.read(node.attributes)](RunContext& context) {
    const Tensor scores = cast(context.input(0), DType::Float32).clone();
    context.set(0, Value::table(keys, scores.reshaped({row_count(scores), keys.size()})));
  };
}

}  // namespace

std::span<const OpDef> mapping_operators() {
  static const OpDef ops[] = {
      {.name = "CastMap", .domain = kMlDomain, .infer = infer_cast_map, .run = run_cast_map},
      {.name = "CategoryMapper",
       .domain = kMlDomain,
       .infer = infer_two_way,
       .prepare = prepare_category_mapper},
      {.name = "DictVectorizer",
       .domain = kMlDomain,
       .infer = infer_dict_vectorizer,
       .prepare = prepare_dict_vectorizer},
      {.name = "LabelEncoder",
       .domain = kMlDomain,
       .infer = infer_label_encoder,
       .prepare = prepare_label_encoder},
      {.name = "OneHotEncoder", .domain = kMlDomain, .infer = infer_one_hot, .prepare = prepare_one_hot},
      {.name = "ZipMap", .domain = kMlDomain, .infer = infer_zip_map, .prepare = prepare_zip_map},
  };
  return ops;
}

}  // namespace tercel
