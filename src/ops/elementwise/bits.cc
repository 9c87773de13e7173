#include "ops/elementwise/bits.h"

#include <bit>

#include "base/spans.h"
#include "ops/rules.h"
#include "ops/shared_loops.h"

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
class BitPacking : public Op {
 public:
  explicit BitPacking(const Attributes& attributes) : axis(attributes.get<int64_t>("axis", -1)) {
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

  /// Calls `visit(word, shift, done, mask)` for each word that has some of the `width` bits of a
  /// number from `bit` on: those of `mask << done` in the number are `mask << shift` in the word.
  template <class Visit>
  void for_each_part(int64_t bit, int64_t word_size, const Visit& visit) const {
    const int log = std::countr_zero(static_cast<std::uint64_t>(word_size));
    for (int64_t done = 0; done < width;) {
      const int64_t shift = (bit + done) & (word_size - 1);
      const int64_t count = std::min(width - done, word_size - shift);
      visit((bit + done) >> log, shift, done, (int64_t{1} << count) - 1);
      done += count;
    }
  }

  int64_t axis;
  int64_t radix = 0;
  int64_t group = 1;
  int64_t limit = 1;  ///< Every number is below it.
  int64_t width = 0;  ///< The bits of a number.
};

class Pack final : public BitPacking {
 public:
  explicit Pack(const Attributes& attributes)
      : BitPacking(attributes),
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

  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override {
    const std::size_t index = resolve_axis(axis, inputs[0].shape().size());
    const Lanes lanes(inputs[0].shape(), index);
    const int64_t bits = word_bits(type_);
    map_lanes<int64_t>(
        workers, lanes, inputs[0], outputs[0].shape()[index], outputs[0], 16,
        [&](std::span<const int64_t> codes, std::span<int64_t> packed) {
          std::ranges::fill(packed, 0);
          for (int64_t first = 0, bit = 0; first < lanes.length; first += group, bit += width) {
            int64_t number = 0;
            for (int64_t i = std::min(first + group, lanes.length); i-- > first;) {
              if (codes[i] >= radix) invalid("expected codes below {}, got {}", radix, codes[i]);
              number = (number * radix) + codes[i];
            }
            for_each_part(bit, bits, [&](int64_t word, int64_t shift, int64_t done, int64_t mask) {
              packed[word] |= ((number >> done) & mask) << shift;
            });
          }
        });
  }

 private:
  DataType type_;
};

/// (words, count).
class Unpack final : public BitPacking {
 public:
  using BitPacking::BitPacking;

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

  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override {
    const Lanes lanes(inputs[0].shape(), resolve_axis(axis, inputs[0].shape().size()));
    const int64_t bits = word_bits(inputs[0].type());
    const auto count = scalar<int64_t>(inputs[1]);
    map_lanes<int64_t>(
        workers, lanes, inputs[0], count, outputs[0], 32,
        [&](std::span<const int64_t> packed, std::span<int64_t> codes) {
          for (int64_t first = 0, bit = 0; first < count; first += group, bit += width) {
            int64_t number = 0;
            for_each_part(bit, bits, [&](int64_t word, int64_t shift, int64_t done, int64_t mask) {
              number |= ((packed[word] >> shift) & mask) << done;
            });
            if (number >= limit) invalid("expected groups below {}, got {}", limit, number);
            for (int64_t i = first; i < std::min(first + group, count); ++i) {
              codes[i] = group == 1 ? number : number % radix;
              number = group == 1 ? 0 : number / radix;
            }
          }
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
