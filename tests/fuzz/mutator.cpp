// Changes a model's attributes, shapes, indices and wiring, and leaves its protobuf valid.
#include <cstring>
#include <random>

#include "format/protobuf.h"
#include "tercel/operators.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t room);

namespace tercel {
namespace {

enum class Part : uint8_t {
  Model,
  Graph,
  Function,
  Node,
  Attribute,
  Tensor,
  Nested,
  Integers,
  Elements,
  Operator
};

/// A field of onnx.proto that is worth entering. In a Nested message, every field that parses is another.
struct Link {
  Part from;
  uint32_t tag;
  Part to;
  /// How much likelier than other fields it is to be chosen.
  double weight;
};

constexpr Link kLinks[] = {{Part::Model, 7, Part::Graph, 40},        {Part::Model, 8, Part::Nested, 2},
                           {Part::Model, 25, Part::Function, 10},    {Part::Function, 7, Part::Node, 5},
                           {Part::Graph, 1, Part::Node, 20},         {Part::Graph, 5, Part::Tensor, 10},
                           {Part::Graph, 11, Part::Nested, 2},       {Part::Node, 4, Part::Operator, 1},
                           {Part::Node, 5, Part::Attribute, 6},      {Part::Attribute, 5, Part::Tensor, 10},
                           {Part::Attribute, 6, Part::Graph, 20},    {Part::Attribute, 8, Part::Integers, 3},
                           {Part::Attribute, 3, Part::Integers, 10}, {Part::Tensor, 1, Part::Integers, 1},
                           {Part::Tensor, 7, Part::Integers, 3},     {Part::Tensor, 9, Part::Elements, 4}};

class Mutator {
 public:
  explicit Mutator(unsigned seed) : random_(seed) {}

  size_t below(size_t limit) { return random_() % limit; }

  /// Changes, drops or repeats one field at some depth. Throws Malformed unless `message` is one.
  std::string mutate(std::string_view message, Part part) {
    std::vector<Field> fields;
    std::vector<double> weights;
    for_fields(message, [&](const Field& field) {
      const Link* link = link_of(part, field);
      fields.push_back(field);
      weights.push_back(link ? link->weight : 1);
    });
    if (fields.empty()) return {};
    const size_t chosen = std::discrete_distribution<size_t>(weights.begin(), weights.end())(random_);
    if (part == Part::Tensor && fields[chosen].tag == 1 && below(4) > 0) return resized(fields, chosen);
    std::string result;
    for (size_t i = 0; i < fields.size(); ++i)
      result +=
          i == chosen ? changed(fields[i], fields[below(fields.size())], part) : std::string(fields[i].whole);
    return result;
  }

  /// Changes one size below 128 wherever it is declared or is an int64's raw data, so that layers still fit.
  void resize_throughout(std::span<char> model) {
    using namespace std::string_view_literals;
    constexpr auto kDeclared = "\x0a\x02\x08"sv, kHighBytes = "\0\0\0\0\0\0\0"sv;
    const std::string_view bytes(model.data(), model.size());
    std::vector<char*> sizes;
    for (size_t i = kDeclared.size(); i < bytes.size(); ++i) {
      if (model[i] > 1 &&
          (bytes.substr(0, i).ends_with(kDeclared) || bytes.substr(i + 1).starts_with(kHighBytes)))
        sizes.push_back(&model[i]);
    }
    if (sizes.empty()) return;
    const char before = *sizes[below(sizes.size())];
    const auto after = static_cast<char>(below(below(2) ? 128 : 18));
    for (char* size : sizes) *size = *size == before ? after : *size;
  }

 private:
  static const Link* link_of(Part part, const Field& field) {
    const Link* link = std::find_if(std::begin(kLinks), std::end(kLinks), [&](const Link& candidate) {
      return candidate.from == part && candidate.tag == field.tag;
    });
    return link == std::end(kLinks) ? nullptr : link;
  }

  static std::string varint(uint64_t value) {
    std::string bytes;
    for (; value >= 128; value >>= 7) bytes += static_cast<char>(value | 128);
    return bytes + static_cast<char>(value);
  }

  int64_t near(int64_t value) {
    constexpr int64_t kEdges[] = {INT64_MAX, INT64_MIN, INT32_MAX, INT32_MIN,
                                  1LL << 32, 1LL << 62, 65536,     255};
    switch (below(4)) {
      case 0: return kEdges[below(std::size(kEdges))];
      case 1: return value + static_cast<int64_t>(below(5)) - 2;
      case 2: return static_cast<int64_t>(below(30));
      default: return static_cast<int64_t>(below(7)) - 3;
    }
  }

  /// Changes one size of a tensor, and its raw data to match.
  std::string resized(const std::vector<Field>& fields, size_t chosen) {
    const auto before = static_cast<size_t>(std::max<int64_t>(fields[chosen].integer(), 1));
    const size_t after = below(2) ? below(3) : below(20);
    std::string result;
    for (size_t i = 0; i < fields.size(); ++i) {
      if (i == chosen) {
        result += varint(fields[i].tag << 3) + varint(after);
      } else if (fields[i].tag == 9) {
        std::string elements(fields[i].bytes());
        elements.resize(elements.size() / before * after);
        result += field_header(9, elements.size()) + elements;
      } else {
        result += fields[i].whole;
      }
    }
    return result;
  }

  std::string changed(const Field& field, const Field& sibling, Part part) {
    const size_t form = below(24);
    if (form == 0) return {};
    if (form == 1) return std::string(field.whole) + std::string(field.whole);
    if (field.wire == Field::Wire::Varint) return varint(field.tag << 3) + varint(near(field.integer()));
    if (field.wire != Field::Wire::Bytes) {
      std::string bytes(field.whole);
      overwrite_number(std::span(bytes).last(4));
      return bytes;
    }
    const Link* link = link_of(part, field);
    std::string bytes(field.payload);
    if (link || part == Part::Nested) {
      bytes = changed_inside(field, link ? link->to : part);
    } else if (form < 16) {
      bytes = form < 6 ? "" : sibling.payload;  // Leaves an input out, or wires it to another.
    } else {
      const size_t size = bytes.size();
      bytes.resize(size + 8);
      bytes.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(bytes.data()), size, bytes.size()));
    }
    return field_header(field.tag, bytes.size()) + bytes;
  }

  std::string changed_inside(const Field& field, Part part) {
    static const auto operators = builtin_operators();
    if (part == Part::Operator) return std::string(operators[below(operators.size())].name);
    std::string bytes;
    if (part == Part::Integers) {
      field.for_integers([&](int64_t value) { bytes += varint(below(3) == 0 ? near(value) : value); });
    } else if (part == Part::Elements) {
      overwrite_number(bytes = field.payload);
    } else {
      bytes = mutate(field.payload, part);
    }
    return bytes;
  }

  void overwrite_number(std::span<char> bytes) {
    constexpr float kFloats[] = {0, -1, 0.5F, 3, 1e9F, -1e30F, 1e-40F, __builtin_inff(), __builtin_nanf("")};
    const size_t width = bytes.size() % 8 == 0 && below(2) ? 8 : 4;
    if (bytes.size() < width) return;
    const int64_t integer = near(0);
    const void* number = &integer;
    if (width == 4 && below(3) > 0) number = &kFloats[below(std::size(kFloats))];
    std::memcpy(bytes.data() + below(bytes.size() / width) * width, number, width);
  }

  std::minstd_rand random_;
};

}  // namespace
}  // namespace tercel

/// Keeps a model's protobuf valid in all but a few cases, so that the changes reach the operators.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t room, unsigned seed) {
  tercel::Mutator mutator(seed);
  if (mutator.below(10) == 0) return LLVMFuzzerMutate(data, size, room);
  if (mutator.below(6) == 0) {
    mutator.resize_throughout({reinterpret_cast<char*>(data), size});
    return size;
  }
  try {
    const std::string bytes = mutator.mutate({reinterpret_cast<char*>(data), size}, tercel::Part::Model);
    if (bytes.size() <= room) return std::copy(bytes.begin(), bytes.end(), data) - data;
  } catch (const tercel::Error&) {
    return LLVMFuzzerMutate(data, size, room);
  }
  return size;
}
