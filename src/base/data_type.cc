#include "ferrule/data_type.h"

#include <array>

namespace ferrule {
namespace {

struct TypeFacts {
  const char* name;
  std::size_t size;
};

TypeFacts facts(DataType type) noexcept {
  static constexpr std::array<TypeFacts, 17> kByValue = {{
      {"undefined", 0},
      {"float32", 4},
      {"uint8", 1},
      {"int8", 1},
      {"uint16", 2},
      {"int16", 2},
      {"int32", 4},
      {"int64", 8},
      {"string", 0},
      {"bool", 1},
      {"float16", 2},
      {"float64", 8},
      {"uint32", 4},
      {"uint64", 8},
      {"complex64", 0},
      {"complex128", 0},
      {"bfloat16", 2},
  }};
  const auto index = static_cast<std::size_t>(type);
  return index < kByValue.size() ? kByValue[index] : TypeFacts{"unknown", 0};
}

}  // namespace

std::string_view type_name(DataType type) noexcept { return facts(type).name; }

std::size_t element_size(DataType type) noexcept { return facts(type).size; }

}  // namespace ferrule
