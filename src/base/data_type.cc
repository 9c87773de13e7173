#include "ferrule/data_type.h"

#include <array>

#include "base/format.h"

namespace ferrule {
namespace {

struct TypeFacts {
  const char* name;
  std::size_t size;
};

TypeFacts facts(DataType type) noexcept {
  static constexpr auto kByValue = std::to_array<TypeFacts>({
      {"undefined", 0},
      {"float32", 4},
      {"uint8", 1},
      {"int8", 1},
      {"uint16", 2},
      {"int16", 2},
      {"int32", 4},
      {"int64", 8},
      {"string", sizeof(std::string_view)},
      {"bool", 1},
      {"float16", 2},
      {"float64", 8},
      {"uint32", 4},
      {"uint64", 8},
      {"complex64", 8},
      {"complex128", 16},
      {"bfloat16", 2},
      {"float8_e4m3fn", 1},
      {"float8_e4m3fnuz", 1},
      {"float8_e5m2", 1},
      {"float8_e5m2fnuz", 1},
      {"uint4", 1},
      {"int4", 1},
      {"float4_e2m1fn", 1},
      {"float8_e8m0fnu", 1},
      {"uint2", 1},
      {"int2", 1},
      {"float6_e2m3fn", 1},
      {"float6_e3m2fn", 1},
  });
  if (is_container(type)) {
    return {is_optional(type) ? "optional" : (is_sequence(type) ? "sequence" : "map"), 0};
  }
  const auto index = static_cast<std::size_t>(type);
  return index < kByValue.size() ? kByValue[index] : TypeFacts{"unknown", 0};
}

}  // namespace

std::string_view type_name(DataType type) noexcept { return facts(type).name; }

std::string describe(DataType type) {
  const DataType item = item_type(type);
  if (item == type || !is_container(type)) return std::string(type_name(type));
  if (is_map(type)) return format("map({}, {})", type_name(key_type(type)), type_name(item));
  return format("{}({})", type_name(type), describe(item));
}

std::size_t element_size(DataType type) noexcept { return facts(type).size; }

}  // namespace ferrule
