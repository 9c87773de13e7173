#include "ops/ml/lookup.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <numeric>
#include <utility>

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

int64_t digest_of(std::string_view text) {
  return static_cast<int64_t>(std::hash<std::string_view>()(text));
}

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

Lookup::Lookup(Tensor keys)
    : keys_(std::move(keys)), shift_(std::countl_zero(std::uint64_t{keys_.size() | 1}) - 1) {
  std::vector<int64_t> numbers(keys_.size());
  if (type() == DataType::String) {
    std::ranges::transform(keys_.data<std::string_view>(), numbers.begin(), digest_of);
  } else {
    load_numbers(keys_, 0, numbers);
  }
  starts_.resize((UINT64_MAX >> shift_) + 2);
  entries_.reserve(numbers.size() + 1);
  for (const int64_t number : numbers) {
    entries_.push_back({hash_of(number), std::ssize(entries_)});
    ++starts_[(hash_of(number) >> shift_) + 1];
  }
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  std::ranges::sort(entries_, [&](const Entry& a, const Entry& b) {
    if (a.hash != b.hash) return a.hash < b.hash;
    return std::pair(text_of(a), b.position) < std::pair(text_of(b), a.position);
  });
  entries_.push_back({UINT64_MAX, size()});
}

void Lookup::expect_comparable(DataType type) const {
  if (is_container(type) || (type == DataType::String) != (keys_.type() == DataType::String)) {
    invalid("expected {} like the keys, got {}", type_name(keys_.type()), describe(type));
  }
}

std::vector<int64_t> Lookup::find(const Tensor& x) const {
  std::vector<int64_t> positions(x.size());
  find(x, 0, positions);
  return positions;
}

void Lookup::find(const Tensor& x, int64_t start, std::span<int64_t> positions) const {
  if (type() == DataType::String) {
    std::ranges::transform(x.data<std::string_view>().subspan(start, positions.size()),
                           positions.begin(), [&](std::string_view text) { return find(text); });
    return;
  }
  load_numbers(x, start, positions);
  for (int64_t& each : positions) each = find(each);
}

int64_t Lookup::find(std::string_view text) const { return bisect(hash_of(digest_of(text)), text); }

void Lookup::load_numbers(const Tensor& x, int64_t start, std::span<int64_t> numbers) const {
  if (!is_float(type())) return load<int64_t>(x, numbers, start);
  std::vector<double> reals(numbers.size());
  load<double>(x, reals, start);
  std::ranges::transform(reals, numbers.begin(), [](double value) {
    return std::isnan(value) ? -1 : std::bit_cast<int64_t>(value + 0.0);
  });
}

std::string_view Lookup::text_of(const Entry& entry) const {
  if (type() != DataType::String) return {};
  return keys_.data<std::string_view>()[entry.position];
}

int64_t Lookup::bisect(std::uint64_t hash, std::string_view text) const {
  const Entry* const first = &entries_[starts_[hash >> shift_]];
  const Entry* const end = &entries_[starts_[(hash >> shift_) + 1]];
  if (first == end) return size();
  // The last entry is left for the final comparison, so a bucket of one has no other.
  const Entry* const found = std::partition_point(first, end - 1, [&](const Entry& entry) {
    return entry.hash != hash ? entry.hash < hash : text_of(entry) < text;
  });
  return found->hash == hash && text_of(*found) == text ? found->position : size();
}

}  // namespace ferrule::ops
