#include "ops/quantized/unpacking.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "ops/elements.h"
#include "ops/rules.h"

namespace ferrule::ops {
namespace {

/// One block of a GGUF tensor. Its fields are little-endian, and are named by their offset.
struct GgufBlock {
  float signed_byte(int at) const { return static_cast<std::int8_t>(bytes[at]); }
  unsigned word(int at) const { return bytes[at] | (unsigned{bytes[at + 1]} << 8); }
  float single(int at) const { return std::bit_cast<float>(word(at) | (word(at + 2) << 16)); }

  float half(int at) const {
    const unsigned size = word(at) & 0x7FFF;
    const unsigned rebias = size >= 0x7C00 ? 224 : 112;
    const float value = size < 0x400 ? static_cast<float>(size) * 0x1p-24F
                                     : std::bit_cast<float>((size << 13) + (rebias << 23));
    return word(at) == size ? value : -value;
  }

  /// Number `index` of those of `width` bits. They fill the lowest bits of `run` bytes, then the
  /// next bits of the same bytes, and so on, before they go on to the next run.
  int bits(int at, int width, int run, int index) const {
    const int layers = 8 / width;
    const int byte = bytes[at + (index / (run * layers) * run) + (index % run)];
    return (byte >> (index / run % layers * width)) & ((1 << width) - 1);
  }

  const std::uint8_t* bytes;
};

constexpr float times(float scale, int number) { return scale * static_cast<float>(number); }

/// The levels of IQ4_NL and IQ4_XS.
constexpr std::array kUnevenLevels{-127, -104, -83, -65, -49, -35, -22, -10,
                                   1,    13,   25,  38,  53,  69,  89,  113};

int twice_float4(int code) {
  const int size = code % 8 < 4 ? code % 8 : (2 + (code % 2)) << ((code % 8 / 2) - 1);
  return code < 8 ? size : -size;
}

/// Of Q5_0 and Q5_1, whose fifth bits come first.
int five_bits(GgufBlock b, int at, int i) {
  return b.bits(at + 4, 4, 16, i) | (b.bits(at, 1, 1, i) << 4);
}

/// Q4_K and Q5_K have a scale and a minimum of 6 bits for each 32 elements.
float with_six_bit_scales(GgufBlock b, int i, int number) {
  const int part = i / 32;
  const auto six_bits = [&](int at, int shift) {
    if (part < 4) return b.bytes[at + part] & 63;
    return ((b.bytes[8 + part] >> shift) & 15) | (b.bytes[at + part - 4] >> 6 << 4);
  };
  return times(times(b.half(0), six_bits(4, 0)), number) - times(b.half(2), six_bits(8, 4));
}

/// A byte is a fraction whose digits in base three are the elements.
float decode_ternary(GgufBlock b, int i) {
  const auto [at, run, index] = i < 160   ? std::array{0, 32, i}
                                : i < 240 ? std::array{32, 16, i - 160}
                                          : std::array{48, 4, i - 240};
  constexpr std::array kPowers{1, 3, 9, 27, 81};
  return times(b.half(52),
               (b.bytes[at + (index % run)] * kPowers[index / run] % 256 * 3 / 256) - 1);
}

/// Each 16 elements have a scale that is a float8 without a sign, whose NaN counts as zero.
float decode_nvfp4(GgufBlock b, int i) {
  const int code = b.bytes[i / 16];
  const int exponent = code / 8 % 16;
  const int digits = code == 127 ? 0 : (code % 8) + (exponent > 0 ? 8 : 0);
  return times(std::ldexp(static_cast<float>(digits), std::max(exponent, 1) - 11),
               twice_float4(b.bits(4, 4, 8, i)));
}

struct GgufFormat {
  std::string_view name;
  int elements;
  int bytes;
  float (*decode)(GgufBlock block, int index);
};

constexpr auto kGgufFormats = std::to_array<GgufFormat>({
    {"gguf:q1_0", 128, 18,
     [](GgufBlock b, int i) { return b.bits(2, 1, 1, i) != 0 ? b.half(0) : -b.half(0); }},
    {"gguf:q2_0", 64, 18,
     [](GgufBlock b, int i) { return times(b.half(0), b.bits(2, 2, 1, i) - 1); }},
    {"gguf:q4_0", 32, 18,
     [](GgufBlock b, int i) { return times(b.half(0), b.bits(2, 4, 16, i) - 8); }},
    {"gguf:q4_1", 32, 20,
     [](GgufBlock b, int i) { return times(b.half(0), b.bits(4, 4, 16, i)) + b.half(2); }},
    {"gguf:q5_0", 32, 22,
     [](GgufBlock b, int i) { return times(b.half(0), five_bits(b, 2, i) - 16); }},
    {"gguf:q5_1", 32, 24,
     [](GgufBlock b, int i) { return times(b.half(0), five_bits(b, 4, i)) + b.half(2); }},
    {"gguf:q8_0", 32, 34, [](GgufBlock b, int i) { return b.half(0) * b.signed_byte(2 + i); }},
    {"gguf:q8_1", 32, 36, [](GgufBlock b, int i) { return b.half(0) * b.signed_byte(4 + i); }},
    {"gguf:q2_k", 256, 84,
     [](GgufBlock b, int i) {
       return times(times(b.half(80), b.bytes[i / 16] & 15), b.bits(16, 2, 32, i)) -
              times(b.half(82), b.bytes[i / 16] >> 4);
     }},
    {"gguf:q3_k", 256, 110,
     [](GgufBlock b, int i) {
       const int scale = b.bits(96, 4, 8, i / 16) + (16 * b.bits(104, 2, 4, i / 16)) - 32;
       return times(times(b.half(108), scale),
                    b.bits(32, 2, 32, i) + (4 * b.bits(0, 1, 32, i)) - 4);
     }},
    {"gguf:q4_k", 256, 144,
     [](GgufBlock b, int i) { return with_six_bit_scales(b, i, b.bits(16, 4, 32, i)); }},
    {"gguf:q5_k", 256, 176,
     [](GgufBlock b, int i) {
       return with_six_bit_scales(b, i, b.bits(48, 4, 32, i) + (16 * b.bits(16, 1, 32, i)));
     }},
    {"gguf:q6_k", 256, 210,
     [](GgufBlock b, int i) {
       return times(b.half(208) * b.signed_byte(192 + (i / 16)),
                    b.bits(0, 4, 64, i) + (16 * b.bits(128, 2, 32, i)) - 32);
     }},
    {"gguf:q8_k", 256, 292, [](GgufBlock b, int i) { return b.single(0) * b.signed_byte(4 + i); }},
    {"gguf:iq4_nl", 32, 18,
     [](GgufBlock b, int i) { return times(b.half(0), kUnevenLevels[b.bits(2, 4, 16, i)]); }},
    {"gguf:iq4_xs", 256, 136,
     [](GgufBlock b, int i) {
       const int scale = b.bits(4, 4, 1, i / 32) + (16 * b.bits(2, 2, 1, i / 32)) - 32;
       return times(times(b.half(0), scale), kUnevenLevels[b.bits(8, 4, 16, i)]);
     }},
    {"gguf:tq1_0", 256, 54, decode_ternary},
    {"gguf:tq2_0", 256, 66,
     [](GgufBlock b, int i) { return times(b.half(64), b.bits(0, 2, 32, i) - 1); }},
    {"gguf:mxfp4", 32, 17,
     [](GgufBlock b, int i) {
       return std::ldexp(times(1, twice_float4(b.bits(1, 4, 16, i))), b.bytes[0] - 128);
     }},
    {"gguf:nvfp4", 64, 36, decode_nvfp4},
});

const GgufFormat& find_gguf_format(std::string_view name) {
  std::string known;
  for (const GgufFormat& format : kGgufFormats) {
    if (format.name == name) return format;
    known.append(known.empty() ? "" : ", ").append(format.name);
  }
  unsupported("attribute \"format\": expected one of {}, got \"{}\"", known, name);
}

class DequantizePacked final : public Unpacking {
 public:
  explicit DequantizePacked(const Attributes& attributes)
      : format_(find_gguf_format(attributes.require<std::string>("format"))),
        shape_(attributes.require<Shape>("shape")),
        blocks_(element_count(shape_) / format_.elements),
        type_(expect_type(to_data_type(attributes.get<int64_t>("output_dtype", 1)), Types::Float,
                          "output_dtype")) {
    if (shape_.empty() || shape_.back() % format_.elements != 0) {
      invalid("attribute \"shape\": expected a last size that is a multiple of {}, got {}",
              format_.elements, to_string(shape_));
    }
  }

  std::string_view name() const override { return "DequantizePacked"; }
  std::string encoding() const override { return std::string(format_.name); }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    if (inputs[0] != DataType::UInt8)
      invalid("input: expected uint8, got {}", type_name(inputs[0]));
    return type_;
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    expect_shape(inputs[0], {blocks_ * format_.bytes}, "input");
    outputs[0].shape = Dims(shape_.begin(), shape_.end());
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override {
    workers.share(blocks_, int64_t{16} * format_.elements, [&](int64_t begin, int64_t end) {
      std::vector<double> values(format_.elements);
      for (int64_t index = begin; index < end; ++index) {
        const GgufBlock block{&inputs[0].data<std::uint8_t>()[index * format_.bytes]};
        for (int i = 0; i < format_.elements; ++i) values[i] = format_.decode(block, i);
        store<double>(values, outputs[0], index * format_.elements);
      }
    });
  }

 private:
  const GgufFormat& format_;
  Shape shape_;
  int64_t blocks_;
  DataType type_;
};

}  // namespace

OpPtr make_dequantize_packed(const Attributes& attributes) {
  return std::make_shared<DequantizePacked>(attributes);
}

}  // namespace ferrule::ops
