// Sequences and maps. A map counts as two values: its keys, in order, and what they map to.
#include <algorithm>
#include <numeric>
#include <utility>

#include "ort/status.h"
#include "ort/value.h"

namespace ferrule::ort {
namespace {

std::span<const Tensor> items_of(const OrtValue& value) {
  if (!value.container) {
    invalid("expected a sequence or a map, got ",
            value.has_value() ? describe_value(value.type, value.shape) : "no value");
  }
  return value.container.items();
}

/// The keys or the values of a map, ordered by key.
Tensor in_key_order(const Tensor& keys, const Tensor& column) {
  std::vector<size_t> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  const auto sort_by = [&](auto key) {
    std::ranges::sort(order, [&](size_t a, size_t b) { return key[a] < key[b]; });
  };
  if (keys.type() == DataType::Int64) sort_by(keys.data<int64_t>());
  if (keys.type() == DataType::String) sort_by(keys.data<Text>());

  // Strings still point into `column`.
  Tensor sorted = Tensor::uninitialized(column.type(), column.shape());
  const size_t size = element_size(column.type());
  for (size_t i = 0; i < order.size(); ++i) {
    std::copy_n(&column.bytes()[order[i] * size], size, &sorted.bytes()[i * size]);
  }
  return sorted;
}

Tensor as_list(const Tensor& tensor) {
  return tensor.reshaped({static_cast<int64_t>(tensor.size())});
}

}  // namespace

void CreateValue(Values values, size_t count, ValueKind kind, OrtValue*& out) {
  std::vector<Tensor> items;
  for (const OrtValue* value : pointers_to("values", values, count)) {
    if (!value->has_value()) invalid("number ", items.size(), " of the values is empty");
    items.push_back(to_tensor(kind == ValueKind::Map ? expect_tensor(*value) : *value));
  }
  if (kind == ValueKind::Map) {
    if (count != 2) invalid("expected 2 tensors for a map, got ", count);
    if (const DataType key = items[0].type(); key != DataType::Int64 && key != DataType::String) {
      invalid("expected keys of int64 or string, got ", type_name(key));
    }
    out = new OrtValue(to_value(Tensor::map(as_list(items[0]), as_list(items[1])).clone()));
  } else if (kind == ValueKind::Sequence) {
    if (count == 0) invalid("expected at least one value, to give the sequence its type");
    const DataType type = items[0].type();
    out = new OrtValue(to_value(Tensor::sequence(type, std::move(items))));
  } else {
    invalid("expected a sequence or a map, got the kind ", static_cast<int>(kind));
  }
}

void GetValueCount(const OrtValue& value, size_t& out) { out = items_of(value).size(); }

void GetValue(const OrtValue& value, int index, OrtAllocator& allocator, OrtValue*& out) {
  const std::span<const Tensor> items = items_of(value);
  if (index < 0 || std::cmp_greater_equal(index, items.size())) {
    invalid("expected an index below ", items.size(), ", got ", index);
  }
  const Tensor& item = items[static_cast<size_t>(index)];
  out = new OrtValue(
      copy_to(memory_of(allocator), is_map(value.type) ? in_key_order(items[0], item) : item));
}

}  // namespace ferrule::ort
