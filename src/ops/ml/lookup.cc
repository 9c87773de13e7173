#include "ops/ml/lookup.h"

#include <algorithm>
#include <bit>

#include "ops/elements.h"

namespace ferrule::ops {
namespace {

struct AttributeAsList {
  Tensor operator()(const Tensor& tensor) const { return tensor.reshaped({std::ssize(tensor)}); }

  template <class T>
  Tensor operator()(const std::vector<T>& values) const {
    return Tensor::from({std::ssize(values)}, values);
  }

  template <class T>
  Tensor operator()(const T& value) const {
    return (*this)(std::vector<T>{value});
  }
};

}  // namespace

Tensor find_list(const Attributes& attributes, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    const auto found = attributes.values.find(name);
    if (found == attributes.values.end()) continue;
    Tensor list = std::visit(AttributeAsList{}, found->second);
    if (list.size() > 0) return list;
  }
  return {};
}

Tensor require_list(const Attributes& attributes, std::initializer_list<std::string_view> names) {
  if (Tensor list = find_list(attributes, names)) return list;
  std::string quoted;
  for (const std::string_view name : names)
    quoted += format("{}\"{}\"", quoted.empty() ? "" : " or ", name);
  invalid("attribute {} is missing or empty", quoted);
}

Lookup::Lookup(Tensor keys) : keys_(std::move(keys)) {
  sorted_.reserve(keys_.size());
  for (const Key& key : keys_of(keys_)) sorted_.push_back({key, std::ssize(sorted_)});
  std::ranges::sort(sorted_, [](const Entry& a, const Entry& b) {
    return a.key != b.key ? a.key < b.key : a.position > b.position;
  });
}

void Lookup::expect_comparable(DataType type) const {
  if (is_container(type) || (type == DataType::String) != (keys_.type() == DataType::String)) {
    invalid("expected {} like the keys, got {}", type_name(keys_.type()), describe(type));
  }
}

std::vector<int64_t> Lookup::find(const Tensor& x) const {
  std::vector<int64_t> positions;
  positions.reserve(x.size());
  for (const Key& key : keys_of(x)) {
    const auto found = std::ranges::lower_bound(sorted_, key, {}, &Entry::key);
    positions.push_back(found != sorted_.end() && found->key == key ? found->position : size());
  }
  return positions;
}

std::vector<Lookup::Key> Lookup::keys_of(const Tensor& x) const {
  std::vector<Key> keys;
  keys.reserve(x.size());
  if (type() == DataType::String) {
    for (const std::string_view text : x.data<std::string_view>())
      keys.emplace_back(std::ssize(text), text);
  } else if (is_float(type())) {
    for (const double value : widen<double>(x)) {
      keys.emplace_back(std::isnan(value) ? -1 : std::bit_cast<int64_t>(value + 0.0), "");
    }
  } else {
    for (const int64_t value : widen<int64_t>(x)) keys.emplace_back(value, "");
  }
  return keys;
}

}  // namespace ferrule::ops
