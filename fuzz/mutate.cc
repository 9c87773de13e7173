// Mutates a model field by field, so that most mutants still parse and reach the passes and the
// kernels. One time in five it leaves the bytes to libFuzzer. It also makes plans of models, and
// mutates those section by section and mends their checksums.
#include <algorithm>
#include <cstdint>
#include <cstring>
#include <limits>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <random>
#include <string>
#include <vector>

#include "ferrule/ferrule.h"
#include "support/plan_bytes.h"

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t most);

namespace {

using protozero::pbf_wire_type;

/// The messages of onnx.proto that are worth entering, and the bytes that have a known meaning.
enum class Kind : std::uint8_t {
  Bytes,
  Name,
  Operator,
  Model,
  Opset,
  Graph,
  Node,
  Attribute,
  Tensor,
  Value,
  Type,
  TensorType,
  Container,
  Shape,
  Axis
};

Kind kind_of(Kind parent, std::uint32_t number) {
  using enum Kind;
  constexpr struct {
    Kind parent;
    std::uint32_t number;
    Kind kind;
  } kSchema[] = {
      {Model, 7, Graph},    {Model, 8, Opset},     {Graph, 1, Node},       {Graph, 5, Tensor},
      {Graph, 11, Value},   {Graph, 12, Value},    {Node, 1, Name},        {Node, 2, Name},
      {Node, 4, Operator},  {Node, 5, Attribute},  {Attribute, 5, Tensor}, {Tensor, 8, Name},
      {Value, 1, Name},     {Value, 2, Type},      {Type, 1, TensorType},  {TensorType, 2, Shape},
      {Shape, 1, Axis},     {Attribute, 6, Graph}, {Attribute, 14, Type},  {Type, 4, Container},
      {Type, 9, Container}, {Container, 1, Type},
  };
  for (const auto& entry : kSchema) {
    if (entry.parent == parent && entry.number == number) return entry.kind;
  }
  return Bytes;
}

struct Field {
  std::uint32_t number = 0;
  pbf_wire_type wire = pbf_wire_type::length_delimited;
  Kind kind = Kind::Bytes;
  std::int64_t integer = 0;
  float real = 0;
  std::string bytes;
  std::vector<Field> fields;

  bool is_message() const { return wire == pbf_wire_type::length_delimited && kind >= Kind::Model; }
};

std::vector<Field> parse(Kind kind, const std::string& bytes) {
  std::vector<Field> fields;
  for (protozero::pbf_reader reader(bytes); reader.next();) {
    Field field{reader.tag(), reader.wire_type(), kind_of(kind, reader.tag())};
    if (field.wire == pbf_wire_type::varint) {
      field.integer = reader.get_int64();
    } else if (field.wire == pbf_wire_type::fixed32) {
      field.real = reader.get_float();
    } else if (field.wire == pbf_wire_type::length_delimited) {
      field.bytes = reader.get_string();
      if (field.is_message()) field.fields = parse(field.kind, field.bytes);
    } else {
      throw protozero::unknown_pbf_wire_type_exception();
    }
    fields.push_back(std::move(field));
  }
  return fields;
}

std::string serialise(const std::vector<Field>& fields) {
  std::string bytes;
  protozero::pbf_writer writer(bytes);
  for (const Field& field : fields) {
    if (field.wire == pbf_wire_type::varint) {
      writer.add_int64(field.number, field.integer);
    } else if (field.wire == pbf_wire_type::fixed32) {
      writer.add_float(field.number, field.real);
    } else {
      writer.add_string(field.number, field.is_message() ? serialise(field.fields) : field.bytes);
    }
  }
  return bytes;
}

class Mutator {
 public:
  explicit Mutator(unsigned seed) : random_(seed) {}

  std::size_t below(std::size_t count) { return random_() % count; }

  void mutate(std::vector<Field>& model) {
    places_.clear();
    list(model);
    if (places_.empty()) return;
    const auto [siblings, index] = places_[below(places_.size())];
    Field& field = (*siblings)[index];
    if (below(10) == 0) {
      siblings->erase(siblings->begin() + static_cast<std::ptrdiff_t>(index));
    } else if (below(10) == 0) {
      siblings->push_back(Field(field));
    } else if (field.wire == pbf_wire_type::varint) {
      field.integer = integer_for(field.integer);
    } else if (field.wire == pbf_wire_type::fixed32) {
      field.real = real();
    } else if (field.kind == Kind::Operator) {
      static const std::vector<std::string> operators = ferrule::supported_operators();
      field.bytes = operators[below(operators.size())];
    } else if (field.kind == Kind::Bytes && !field.bytes.empty() && field.bytes.size() % 4 == 0) {
      mutate_element(field.bytes);
    } else {
      field = another_like(field);
    }
  }

 private:
  struct Place {
    std::vector<Field>* siblings;
    std::size_t index;
  };

  void list(std::vector<Field>& fields) {
    for (std::size_t i = 0; i < fields.size(); ++i) {
      places_.push_back({&fields, i});
      list(fields[i].fields);
    }
  }

  Field another_like(const Field& field) {
    std::vector<const Field*> alike;
    for (const auto [siblings, index] : places_) {
      const Field& other = (*siblings)[index];
      if (other.kind == field.kind && other.wire == field.wire) alike.push_back(&other);
    }
    Field copy = *alike[below(alike.size())];
    copy.number = field.number;
    return copy;
  }

  std::int64_t integer_for(std::uint64_t old) {
    const std::uint64_t power = std::uint64_t{1} << below(64);
    const std::uint64_t choices[] = {0,         1,         old + 1,   old - 1,
                                     below(18), below(18), -below(5), power - 1,
                                     power,     -power,    INT64_MAX, std::uint64_t{1} << 63};
    return static_cast<std::int64_t>(choices[below(std::size(choices))]);
  }

  float real() {
    using Limits = std::numeric_limits<float>;
    const float choices[] = {0,
                             0.5F,
                             1,
                             3,
                             1e-9F,
                             1e9F,
                             Limits::denorm_min(),
                             Limits::max(),
                             Limits::infinity(),
                             Limits::quiet_NaN()};
    return choices[below(std::size(choices))] * (below(3) == 0 ? -1.0F : 1.0F);
  }

  /// The bytes are likely a tensor's int64 or float32 elements.
  void mutate_element(std::string& bytes) {
    const auto overwrite = [&](auto value) {
      std::memcpy(&bytes[below(bytes.size() / sizeof value) * sizeof value], &value, sizeof value);
    };
    if (bytes.size() % 8 == 0 && below(3) != 0) {
      overwrite(integer_for(below(5)));
    } else {
      overwrite(real());
    }
  }

  std::mt19937 random_;
  std::vector<Place> places_;
};

std::string mutate_bytes(std::string bytes) {
  constexpr std::size_t kMostGrowth = 64;
  const std::size_t size = bytes.size();
  bytes.resize(size + kMostGrowth);
  bytes.resize(LLVMFuzzerMutate(reinterpret_cast<std::uint8_t*>(bytes.data()), size, bytes.size()));
  return bytes;
}

std::string mutate_model(Mutator& mutator, const std::string& bytes) {
  std::vector<Field> model = parse(Kind::Model, bytes);
  do {
    mutator.mutate(model);
  } while (mutator.below(3) == 0);
  return serialise(model);
}

std::string mutate_plan(Mutator& mutator, std::string bytes) {
  using namespace ferrule::testing;
  std::vector<PlanSection> sections = sections_in(bytes);
  if (sections.empty()) return bytes;
  const std::size_t index = mutator.below(sections.size());
  PlanSection& section = sections[index];
  switch (mutator.below(8)) {
    case 0:  // The table itself, past its checksum.
      bytes[mutator.below(kPlanRow * (sections.size() + 1))] =
          static_cast<char>(mutator.below(256));
      return with_sound_table(bytes);
    case 1:
      sections.erase(sections.begin() + static_cast<std::ptrdiff_t>(index));
      break;
    case 2:
      sections.push_back(PlanSection(section));
      break;
    case 3:
      std::swap(section.bytes, sections[mutator.below(sections.size())].bytes);
      break;
    case 4:
      section.bytes = mutate_bytes(section.bytes);
      break;
    default:
      for (PlanSection& each : sections) {
        if (each.kind == "model") each.bytes = mutate_model(mutator, each.bytes);
      }
  }
  return plan_of(sections);
}

std::string mutate_input(Mutator& mutator, const std::string& bytes) {
  if (bytes.starts_with(ferrule::testing::kPlanMagic)) return mutate_plan(mutator, bytes);
  if (mutator.below(50) != 0) return mutate_model(mutator, bytes);
  const auto plan =
      ferrule::Plan::build(std::as_bytes(std::span(bytes)), {.device = ferrule::Device::cpu(1)});
  return {reinterpret_cast<const char*>(plan.bytes().data()), plan.bytes().size()};
}

}  // namespace

extern "C" [[gnu::visibility("default")]] std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data,
                                                                              std::size_t size,
                                                                              std::size_t most,
                                                                              unsigned seed) {
  Mutator mutator(seed);
  if (mutator.below(5) == 0) return LLVMFuzzerMutate(data, size, most);
  try {
    const std::string bytes = mutate_input(mutator, std::string(data, data + size));
    if (bytes.size() <= most) return std::ranges::copy(bytes, data).out - data;
  } catch (const protozero::exception&) {  // NOLINT(bugprone-empty-catch): it is no model.
  } catch (const ferrule::Error&) {        // NOLINT(bugprone-empty-catch): it makes no plan.
  }
  return LLVMFuzzerMutate(data, size, most);
}
