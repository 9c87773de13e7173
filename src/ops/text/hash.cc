#include "ops/text/hash.h"

#include <bit>
#include <cstring>

#include "ops/rules.h"

namespace ferrule::ops {
namespace {

std::uint32_t murmur_hash(std::span<const std::byte> key, std::uint32_t seed) {
  static_assert(std::endian::native == std::endian::little);
  const auto scrambled = [](std::span<const std::byte> bytes) {
    std::uint32_t word = 0;
    std::memcpy(&word, bytes.data(), bytes.size());
    return std::rotl(word * 0xCC9E2D51U, 15) * 0x1B873593U;
  };
  std::uint32_t hash = seed;
  const auto length = static_cast<std::uint32_t>(key.size());
  for (; key.size() >= 4; key = key.subspan(4))
    hash = (std::rotl(hash ^ scrambled(key.first(4)), 13) * 5) + 0xE6546B64U;
  if (!key.empty()) hash ^= scrambled(key);
  hash ^= length;
  hash = (hash ^ (hash >> 16)) * 0x85EBCA6BU;
  hash = (hash ^ (hash >> 13)) * 0xC2B2AE35U;
  return hash ^ (hash >> 16);
}

class MurmurHash final : public Op {
 public:
  explicit MurmurHash(const Attributes& attributes)
      : seed_(static_cast<std::uint32_t>(attributes.get<int64_t>("seed", 0))),
        is_unsigned_(flag(attributes, "positive", true)) {}

  std::string_view name() const override { return "com.microsoft.MurmurHash3"; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    if (inputs[0] != DataType::String &&
        element_size(expect_type(inputs[0], Types::Number, "input")) < 4)
      invalid("expected strings, or numbers of 32 or 64 bits, got {}", describe(inputs[0]));
    return is_unsigned_ ? DataType::UInt32 : DataType::Int32;
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    outputs[0].shape = inputs[0]->dims();
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override {
    const Tensor& x = inputs[0];
    const bool is_text = x.type() == DataType::String;
    const auto texts = is_text ? x.data<std::string_view>() : std::span<const std::string_view>();
    const std::span<const std::byte> numbers = x.bytes();
    const std::size_t size = element_size(x.type());
    std::byte* const y = outputs[0].bytes().data();
    workers.share(std::ssize(x), 8, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const std::uint32_t hash = murmur_hash(
            is_text ? std::as_bytes(std::span(texts[i])) : numbers.subspan(i * size, size), seed_);
        std::memcpy(y + (i * sizeof(hash)), &hash, sizeof(hash));
      }
    });
  }

 private:
  std::uint32_t seed_;
  bool is_unsigned_;
};

}  // namespace

OpPtr make_murmur_hash(const Attributes& attributes) {
  return std::make_shared<MurmurHash>(attributes);
}

}  // namespace ferrule::ops
