#include "graph/attributes.h"

namespace tercel {
namespace {

template <class T>
const T& get(const Attributes& attributes, std::string_view name, std::string_view kind,
             const T* fallback = nullptr) {
  const Attribute* attribute = attributes.find(name);
  if (attribute == nullptr) {
    TERCEL_CHECK(fallback, ErrorCode::InvalidModel, "the attribute \"{}\" is missing", name);
    return *fallback;
  }
  const T* value = std::get_if<T>(&attribute->data);
  TERCEL_CHECK(value, ErrorCode::InvalidModel, "the attribute \"{}\" must be {}", name, kind);
  return *value;
}

template <class List>
const List& get_list(const Attributes& attributes, std::string_view name, std::string_view kind) {
  static const List none;
  return get(attributes, name, kind, &none);
}

}  // namespace

Attribute::Attribute(std::string name, Data data) : name(std::move(name)), data(std::move(data)) {}
Attribute::Attribute(const Attribute&) = default;
Attribute::Attribute(Attribute&&) noexcept = default;
Attribute& Attribute::operator=(const Attribute&) = default;
Attribute& Attribute::operator=(Attribute&&) noexcept = default;
Attribute::~Attribute() = default;

const Attribute* Attributes::find(std::string_view name) const {
  for (const Attribute& item : items_) {
    if (item.name == name) return &item;
  }
  return nullptr;
}

void Attributes::set(std::string name, Attribute::Data data) {
  erase(name);
  items_.emplace_back(std::move(name), std::move(data));
}

void Attributes::erase(std::string_view name) {
  std::erase_if(items_, [&](const Attribute& item) { return item.name == name; });
}

int64_t Attributes::integer(std::string_view name, std::optional<int64_t> fallback) const {
  return get(*this, name, "an integer", fallback ? &*fallback : nullptr);
}

float Attributes::number(std::string_view name, std::optional<float> fallback) const {
  return get(*this, name, "a float", fallback ? &*fallback : nullptr);
}

std::string_view Attributes::text(std::string_view name, std::optional<std::string_view> fallback) const {
  return fallback && !has(name) ? *fallback : get<std::string>(*this, name, "a string");
}

int Attributes::choice(std::string_view name, std::initializer_list<std::string_view> choices) const {
  const std::string_view chosen = text(name, *choices.begin());
  const auto* found = std::find(choices.begin(), choices.end(), chosen);
  TERCEL_CHECK(found != choices.end(), ErrorCode::InvalidModel,
               "the attribute \"{}\" is \"{}\", but must be one of {}", name, chosen, join(choices));
  return static_cast<int>(found - choices.begin());
}

const Shape& Attributes::integers(std::string_view name) const {
  return get_list<Shape>(*this, name, "a list of integers");
}

const std::vector<float>& Attributes::numbers(std::string_view name) const {
  return get_list<std::vector<float>>(*this, name, "a list of floats");
}

const std::vector<std::string>& Attributes::texts(std::string_view name) const {
  return get_list<std::vector<std::string>>(*this, name, "a list of strings");
}

const Tensor& Attributes::tensor(std::string_view name) const { return get<Tensor>(*this, name, "a tensor"); }
Graph& Attributes::graph(std::string_view name) const {
  return *get<std::shared_ptr<Graph>>(*this, name, "a graph");
}
const Type& Attributes::type(std::string_view name) const { return get<Type>(*this, name, "a type"); }

const Payload& Attributes::any_payload() const {
  return *get<std::shared_ptr<const Payload>>(*this, "payload", "set by Tercel itself");
}

}  // namespace tercel
