#include "tools/schema.h"

#include <charconv>
#include <map>

namespace tercel {
namespace {

/// A deprecated operator has no lists.
struct Row {
  const char *domain, *name;
  int since;
  const char *inputs = nullptr, *outputs = nullptr, *attributes = nullptr;
};
constexpr Row kRows[] = {
#include "tools/schemas.inc"
};

constexpr std::string_view kAttributeTypes[] = {
    "undefined", "float",   "int",    "string",        "tensor",         "graph", "floats", "ints",
    "strings",   "tensors", "graphs", "sparse tensor", "sparse tensors", "type",  "types"};
constexpr int kTensor = 4, kSparseTensor = 11;

void for_words(const char* list, FunctionRef<void(std::string_view)> visit) {
  for (std::string_view rest = list ? list : ""; !rest.empty();) {
    const std::string_view word = rest.substr(0, rest.find(' '));
    visit(word);
    rest.remove_prefix(std::min(word.size() + 1, rest.size()));
  }
}

uint64_t from_hex(std::string_view digits) {
  uint64_t value = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), value, 16);
  return value;
}

std::vector<Schema> parse_rows() {
  std::vector<Schema> schemas;
  for (const Row& row : kRows) {
    Schema schema{row.domain, row.name, row.since, row.inputs == nullptr};
    const auto parameter = [](std::string_view word) {
      return Schema::Parameter{word[0], word[1], from_hex(word.substr(2))};
    };
    for_words(row.inputs, [&](std::string_view word) { schema.inputs.push_back(parameter(word)); });
    for_words(row.outputs, [&](std::string_view word) { schema.outputs.push_back(parameter(word)); });
    for_words(row.attributes, [&](std::string_view word) {
      schema.attributes.push_back(
          {word.substr(2), static_cast<int>(from_hex(word.substr(1, 1))), word[0] == '!'});
    });
    schemas.push_back(std::move(schema));
  }
  return schemas;
}

const Schema* find_schema(const Node& node, int opset) {
  static const std::vector<Schema> schemas = parse_rows();
  const auto after = std::partition_point(schemas.begin(), schemas.end(), [&](const Schema& schema) {
    return std::tie(schema.domain, schema.name, schema.since) <= std::tie(node.domain, node.op_type, opset);
  });
  return after != schemas.begin() && node.is(after[-1].name, after[-1].domain) ? &after[-1] : nullptr;
}

int type_of(const Attribute& attribute) {
  constexpr int kByAlternative[] = {2, 1, 3, kTensor, 7, 6, 8, 5, 13, 0, 0};
  const auto* reference = std::get_if<AttributeReference>(&attribute.data);
  return reference ? reference->type : kByAlternative[attribute.data.index()];
}

/// Calls `visit` with "input" or "output", the node's edges and the schema's parameters.
void for_both_sides(const Node& node, const Schema& schema, const auto& visit) {
  visit("input", std::span(node.inputs).first(node.input_count()), schema.inputs);
  visit("output", std::span(node.outputs), schema.outputs);
}

}  // namespace

bool Schema::Parameter::allows(const Type& type) const {
  switch (type.kind) {
    case Type::Kind::Tensor:
      return type.dtype == DType::Undefined || (types >> static_cast<int>(type.dtype) & 1);
    case Type::Kind::Sequence: return types >> 61 & 1;
    case Type::Kind::Map: return types >> 62 & 1;
    case Type::Kind::Optional: return types >> 63;
    default: return true;
  }
}

const Schema::Parameter* Schema::at(const std::vector<Parameter>& parameters, size_t index) {
  if (index < parameters.size()) return &parameters[index];
  return !parameters.empty() && parameters.back().count == '*' ? &parameters.back() : nullptr;
}

const Schema* find_schema(const Node& node) { return find_schema(node, node.opset); }

void check_form(const Node& node, const FaultSink& faults) {
  if (!is_standard(node)) return;
  const Schema* schema = find_schema(node);
  if (!schema) {
    return faults(&node, find_schema(node, kNewestOpset) ? "the operator came with a later opset"
                                                         : "the standard has no such operator");
  }
  if (schema->is_deprecated)
    return faults(&node, format("the operator is deprecated since opset {}", schema->since));
  for_both_sides(
      node, *schema, [&](const char* side, auto edges, const std::vector<Schema::Parameter>& parameters) {
        if (!edges.empty() && !Schema::at(parameters, edges.size() - 1))
          faults(&node, format("it has {} {}s, but may have {}", edges.size(), side, parameters.size()));
        for (size_t i = 0; i < parameters.size(); ++i) {
          if (parameters[i].count == '!' && (i >= edges.size() || !edges[i]))
            faults(&node, format("{} {} is required, but left out", side, i));
        }
      });
  const auto& rules = schema->attributes;
  for (const Attribute& attribute : node.attributes.items()) {
    const auto rule = std::find_if(rules.begin(), rules.end(),
                                   [&](const auto& item) { return item.name == attribute.name; });
    const int type = type_of(attribute);
    if (rule == rules.end()) {
      // Names that start so are reserved for tools.
      if (!attribute.name.starts_with("__"))
        faults(&node, format("the operator has no attribute \"{}\" in this opset", attribute.name));
    } else if (type != rule->type && !(type == kTensor && rule->type == kSparseTensor)) {
      faults(&node, format("attribute \"{}\" must be of type {}, not {}", rule->name,
                           kAttributeTypes[rule->type], kAttributeTypes[type]));
    }
  }
  for (const Schema::AttributeRule& rule : rules) {
    if (rule.is_required && !node.attributes.has(rule.name))
      faults(&node, format("attribute \"{}\" is required", rule.name));
  }
}

void check_types(const Node& node, const FaultSink& faults) {
  const Schema* schema = find_schema(node);
  if (!schema) return;
  std::map<char, const Edge*> bound;
  bool is_faulty = false;
  for_both_sides(node, *schema,
                 [&](const char* side, auto edges, const std::vector<Schema::Parameter>& parameters) {
                   // The type of an output mostly repeats the fault of an input.
                   for (size_t i = 0; i < edges.size() && !is_faulty; ++i) {
                     const Schema::Parameter* parameter = Schema::at(parameters, i);
                     const Edge* edge = edges[i];
                     if (!parameter || !edge) continue;
                     std::string rule;
                     if (!parameter->allows(edge->type)) {
                       rule = "which the operator does not allow in this opset";
                     } else if (parameter->variable != '_' && edge->type.is_tensor() &&
                                edge->type.dtype != DType::Undefined) {
                       const Edge* first = bound.emplace(parameter->variable, edge).first->second;
                       if (first->type.dtype != edge->type.dtype)
                         rule = format("but must be {} as \"{}\" is", first->type.dtype, first->name);
                     }
                     is_faulty = !rule.empty();
                     if (is_faulty)
                       faults(&node, format("{} \"{}\" is {}, {}", side, edge->name, edge->type, rule));
                   }
                 });
}

}  // namespace tercel
