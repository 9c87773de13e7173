#include "ops/rules.h"

#include <algorithm>
#include <bitset>

#include "base/limits.h"
#include "ops/elements.h"

namespace ferrule::ops {
namespace {

/// What was expected, if `type` is not among those allowed.
std::string_view mismatch(DataType type, Types allowed) {
  switch (allowed) {
    case Types::Any:
      break;
    case Types::Bool:
      return type == DataType::Bool ? "" : "bool";
    case Types::Float:
      return is_float(type) ? "" : "a floating-point type";
    case Types::Integer:
      return is_integer(type) ? "" : "an integer type";
    case Types::Number:
      return is_float(type) || is_integer(type) ? "" : "a numeric type";
    case Types::NumberOrBool:
      return is_float(type) || is_integer(type) || type == DataType::Bool
                 ? ""
                 : "a numeric type or bool";
    case Types::FloatOrFloat8:
      return is_float(type) || is_float8(type) ? "" : "a floating-point type";
    case Types::Index:
      return type == DataType::Int32 || type == DataType::Int64 ? "" : "int32 or int64";
  }
  return "";
}

int64_t check_bounds(int64_t value, std::string_view name, int64_t low) {
  if (value < low || value > INT32_MAX)
    invalid("attribute \"{}\": expected {} to {}, got {}", name, low, INT32_MAX, value);
  return value;
}

}  // namespace

bool flag(const Attributes& attributes, std::string_view name, bool fallback) {
  return attributes.get<int64_t>(name, fallback ? 1 : 0) != 0;
}

int64_t bounded(const Attributes& attributes, std::string_view name, int64_t low,
                std::optional<int64_t> fallback) {
  return check_bounds(
      fallback ? attributes.get(name, *fallback) : attributes.require<int64_t>(name), name, low);
}

Shape bounded_list(const Attributes& attributes, std::string_view name, int64_t low) {
  Shape values = attributes.get<Shape>(name, {});
  for (const int64_t value : values) check_bounds(value, name, low);
  return values;
}

DataType to_data_type(int64_t number) {
  if (number <= 0 || number > type_bits::kElement)
    invalid("{} is not the number of an element type", number);
  const auto type = static_cast<DataType>(number);
  if (element_size(type) == 0)
    unsupported("element type {} ({}) is not supported", number, type_name(type));
  return type;
}

DataType expect_type(DataType type, Types allowed, std::string_view what) {
  const std::string_view expected = mismatch(type, allowed);
  if (type != DataType::Undefined && !expected.empty()) {
    const bool is_small = is_small_float(type) || is_small_integer(type);
    invalid("{}: expected {}, got {}{}", what, expected, type_name(type),
            is_small ? ", which must be cast or dequantised first" : "");
  }
  return type;
}

DataType common_type(InputTypes inputs, Types allowed) {
  for (const DataType type : inputs) {
    if (type != inputs[0] && type != DataType::Undefined) {
      invalid("expected inputs of one type, got {} and {}", type_name(inputs[0]), type_name(type));
    }
  }
  return expect_type(inputs[0], allowed, "input");
}

void expect_rank(const Fact* fact, std::size_t rank, std::string_view what) {
  if (fact != nullptr && fact->rank() != rank) {
    invalid("{}: expected rank {}, got {}", what, rank, to_string(fact->dims()));
  }
}

void expect_min_rank(const Fact* fact, std::size_t rank, std::string_view what) {
  if (fact != nullptr && fact->rank() < rank) {
    invalid("{}: expected rank {} or more, got {}", what, rank, to_string(fact->dims()));
  }
}

void expect_shape(const Fact* fact, const Dims& shape, std::string_view what) {
  if (fact != nullptr && !std::ranges::equal(fact->dims(), shape, [](const Dim& a, const Dim& b) {
        return !differs(a, b);
      })) {
    invalid("{}: expected {}, got {}", what, to_string(shape), to_string(fact->dims()));
  }
}

void expect_scalar(const Fact* fact, std::string_view what) {
  if (fact != nullptr && differs(product(fact->dims()), 1)) {
    invalid("{}: expected one element, got {}", what, to_string(fact->dims()));
  }
}

void expect_broadcasts_to(const Fact* fact, const Dims& shape, std::string_view what) {
  if (fact == nullptr) return;
  const Dims& dims = fact->dims();
  const auto fits = [](const Dim& size, const Dim& target) {
    return size == 1 || !differs(size, target);
  };
  if (dims.size() > shape.size() || !std::equal(dims.rbegin(), dims.rend(), shape.rbegin(), fits)) {
    invalid("{}: {} cannot be broadcast to {}", what, to_string(dims), to_string(shape));
  }
}

std::optional<Dims> list_elements(const Fact& list, int64_t limit, std::string_view what) {
  if (list.rank() > 1) expect_rank(&list, 1, what);
  const Dim length = product(list.dims());
  if (!length.is_constant()) return std::nullopt;
  if (length.value() > limit)
    invalid("{}: expected at most {} elements, got {}", what, limit, length.value());
  std::optional<Dims> elements = list.elements();
  return elements ? *std::move(elements) : unknown_dims(length.value());
}

std::optional<Dims> listed_shape(const Fact& list, std::string_view what) {
  std::optional<Dims> shape = list_elements(list, kMaxRank, what);
  const auto is_negative = [](const Dim& size) { return size.is_constant() && size.value() < 0; };
  if (shape && std::ranges::any_of(*shape, is_negative)) {
    invalid("{}: expected no negative size, got {}", what, to_string(*shape));
  }
  return shape;
}

std::vector<std::size_t> resolve_axes(std::span<const int64_t> axes, std::size_t rank) {
  if (rank > kMaxRank) invalid("rank {} is past the limit of {}", rank, kMaxRank);
  std::vector<std::size_t> result;
  std::bitset<kMaxRank> seen;
  for (const int64_t axis : axes) {
    const std::size_t index = result.emplace_back(resolve_axis(axis, rank));
    if (seen[index]) invalid("axis {} is listed twice", index);
    seen[index] = true;
  }
  return result;
}

std::optional<std::vector<std::size_t>> listed_axes(const Fact* list, std::size_t rank) {
  if (list == nullptr) return row_major(rank);
  if (list->shape && list->rank() > 1) expect_rank(list, 1, "axes");
  if (list->shape && product(list->dims()) == 0) return std::vector<std::size_t>{};
  const std::optional<std::vector<int64_t>> axes = list->integers();
  if (!axes) return std::nullopt;
  return resolve_axes(*axes, rank);
}

}  // namespace ferrule::ops
