#include "ops/elementwise/bits.h"

#include <bit>

#include "base/spans.h"
#include "ops/loops.h"
#include "ops/rules.h"

namespace ferrule::ops {
namespace {

class BitCast final : public Op {
 public:
  explicit BitCast(DataType to) : to_(to) {}

  std::string_view name() const override { return "BitCast"; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    if (inputs[0] == DataType::String || to_ == DataType::String) {
      invalid("expected types other than string, got {} and {}", type_name(inputs[0]),
              type_name(to_));
    }
    if (element_bits(inputs[0]) != element_bits(to_)) {
      invalid("expected types of one width, got {} and {}", type_name(inputs[0]), type_name(to_));
    }
    return to_;
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    outputs[0].shape = inputs[0]->shape;
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const override {
    copy_range(inputs[0].bytes(), outputs[0].bytes().begin());
    if (to_ != DataType::Bool) return;
    for (std::byte& flag : outputs[0].bytes()) flag = std::byte{flag != std::byte{0}};
  }

 private:
  DataType to_;
};

/// Along an axis, each `group` codes are the digits of a number, the lowest first. The numbers
/// follow each other in words without gaps, the lowest bit first.
class Packing : public Op {
 public:
  explicit Packing(const Attributes& attributes) : axis(attributes.get<int64_t>("axis", -1)) {
    const auto has = [&](const char* name) { return attributes.values.contains(name); };
    if (has("bits") == (has("radix") || has("group_size")))
      invalid("expected either \"bits\", or \"radix\" and \"group_size\"");
    radix = has("bits") ? int64_t{1} << std::min<int64_t>(bounded(attributes, "bits", 1), 9)
                        : bounded(attributes, "radix", 2);
    if (radix > 256) invalid("expected at most 8 bits or a radix of at most 256");
    if (!has("bits")) group = bounded(attributes, "group_size", 1);
    for (int64_t i = 0; i < group; ++i) limit = checked_multiply(limit, radix);
    width = std::bit_width(static_cast<std::uint64_t>(limit - 1));
  }

 protected:
  static int64_t word_bits(DataType type) {
    if (type != DataType::UInt8 && type != DataType::UInt32)
      invalid("expected words of uint8 or uint32, got {}", type_name(type));
    return type == DataType::UInt8 ? 8 : 32;
  }

  Dim words(const Dim& codes, DataType type) const {
    return floor_divide((floor_divide(codes + (group - 1), group) * width) + (word_bits(type) - 1),
                        word_bits(type));
  }

  int64_t axis;
  int64_t radix = 0;
  int64_t group = 1;
  int64_t limit = 1;  ///< Every number is below it.
  int64_t width = 0;  ///< The bits of a number.
};

class Pack final : public Packing {
 public:
  explicit Pack(const Attributes& attributes)
      : Packing(attributes),
        type_(to_data_type(attributes.get("output_type", static_cast<int64_t>(DataType::UInt8)))) {}

  std::string_view name() const override { return "Pack"; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    if (inputs[0] != DataType::UInt8)
      invalid("input: expected uint8, got {}", type_name(inputs[0]));
    return type_;
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    Dim& size = outputs[0].shape.emplace(inputs[0]->dims())[resolve_axis(axis, inputs[0]->rank())];
    size = words(size, type_);
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const override {
    const std::size_t index = resolve_axis(axis, inputs[0].shape().size());
    const Lanes lanes(inputs[0].shape(), index);
    const int64_t bits = word_bits(type_);
    std::vector<int64_t> codes(lanes.length);
    std::vector<int64_t> packed(outputs[0].shape()[index]);
    lanes.for_each(std::ssize(packed), [&](int64_t start, int64_t result_start) {
      load<int64_t>(inputs[0], codes, start, lanes.inner);
      std::ranges::fill(packed, 0);
      for (int64_t first = 0, bit = 0; first < lanes.length; first += group) {
        int64_t number = 0;
        for (int64_t i = std::min(first + group, lanes.length); i-- > first;) {
          if (codes[i] >= radix) invalid("expected codes below {}, got {}", radix, codes[i]);
          number = (number * radix) + codes[i];
        }
        for (int64_t k = 0; k < width; ++k, ++bit)
          packed[bit / bits] |= ((number >> k) & 1) << (bit % bits);
      }
      store<int64_t>(packed, outputs[0], result_start, lanes.inner);
    });
  }

 private:
  DataType type_;
};

/// (words, count).
class Unpack final : public Packing {
 public:
  using Packing::Packing;

  std::string_view name() const override { return "Unpack"; }
  Arity arity() const override { return {2}; }
  bool shape_needs_data(std::size_t input) const override { return input == 1; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    expect_type(inputs[1], Types::Index, "count");
    return DataType::UInt8;
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    expect_scalar(inputs[1], "count");
    const Dim count = listed_shape(*inputs[1], "count").value_or(unknown_dims(1)).front();
    Dims& shape = outputs[0].shape.emplace(inputs[0]->dims());
    Dim& size = shape[resolve_axis(axis, shape.size())];
    size = words(count, inputs[0]->type);
    expect_shape(inputs[0], shape, "input");
    size = count;
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const override {
    const Lanes lanes(inputs[0].shape(), resolve_axis(axis, inputs[0].shape().size()));
    const int64_t bits = word_bits(inputs[0].type());
    std::vector<int64_t> packed(lanes.length);
    std::vector<int64_t> codes(scalar<int64_t>(inputs[1]));
    lanes.for_each(std::ssize(codes), [&](int64_t start, int64_t result_start) {
      load<int64_t>(inputs[0], packed, start, lanes.inner);
      for (int64_t i = 0, bit = 0, number = 0; i < std::ssize(codes); ++i, number /= radix) {
        for (int64_t k = 0; k < width && i % group == 0; ++k, ++bit)
          number |= ((packed[bit / bits] >> (bit % bits)) & 1) << k;
        if (number >= limit) invalid("expected groups below {}, got {}", limit, number);
        codes[i] = number % radix;
      }
      store<int64_t>(codes, outputs[0], result_start, lanes.inner);
    });
  }
};

}  // namespace

OpPtr make_bit_cast(const Attributes& attributes) {
  return std::make_shared<BitCast>(to_data_type(attributes.require<int64_t>("to")));
}

OpPtr make_pack(const Attributes& attributes) { return std::make_shared<Pack>(attributes); }

OpPtr make_unpack(const Attributes& attributes) { return std::make_shared<Unpack>(attributes); }

}  // namespace ferrule::ops
