#include "ops/quantized/bnb4.h"

#include <algorithm>
#include <array>

#include "ops/elements.h"
#include "ops/quantized/unpacking.h"
#include "ops/rules.h"

namespace ferrule::ops {
namespace {

/// What each code stands for, as a share of its block's largest magnitude: in FP4, and in NF4.
constexpr std::array<std::array<float, 16>, 2> kBnb4Levels{{
    {0.0F, 1.0F / 192, 2.0F / 3, 1.0F, 1.0F / 3, 0.5F, 1.0F / 6, 0.25F, -0.0F, -1.0F / 192,
     -2.0F / 3, -1.0F, -1.0F / 3, -0.5F, -1.0F / 6, -0.25F},
    {-1.0F, -0.6961928F, -0.52507305F, -0.3949175F, -0.28444138F, -0.18477343F, -0.091050036F, 0.0F,
     0.0795803F, 0.1609302F, 0.2461123F, 0.33791524F, 0.44070983F, 0.562617F, 0.72295684F, 1.0F},
}};

class UnpackBnb4 final : public Unpacking {
 public:
  explicit UnpackBnb4(const Attributes& attributes)
      : columns_(bounded(attributes, "N", 0)),
        depth_(bounded(attributes, "K", 0)),
        block_(bounded(attributes, "block_size", 1)),
        kind_(bounded(attributes, "quant_type", 0)) {
    if (kind_ > 1)
      invalid("attribute \"quant_type\": expected 0 for FP4 or 1 for NF4, got {}", kind_);
  }

  std::string_view name() const override { return "UnpackBnb4"; }
  std::string encoding() const override { return format("{} by {}", kind_, block_); }
  Arity arity() const override { return {2}; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    if (inputs[0] != DataType::UInt8) invalid("B: expected uint8, got {}", type_name(inputs[0]));
    expect_type(inputs[1], Types::Float, "absmax");
    return DataType::Float32;
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    const auto expect_one_for_each = [&](const Fact* fact, int64_t weights, std::string_view what) {
      const int64_t count = ceil_divide(columns_ * depth_, weights);
      if (differs(product(fact->dims()), count))
        invalid("{}: expected {} elements, got {}", what, count, to_string(fact->dims()));
    };
    expect_one_for_each(inputs[0], 2, "B");
    expect_one_for_each(inputs[1], block_, "absmax");
    outputs[0].shape = Dims{columns_, depth_};
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override {
    const std::span codes = inputs[0].data<std::uint8_t>();
    const std::span out = outputs[0].data<float>();
    const std::vector<double> scales = widen<double>(inputs[1]);
    workers.share(std::ssize(scales), 4 * block_, [&](int64_t begin, int64_t end) {
      for (int64_t block = begin; block < end; ++block) {
        const auto scale = static_cast<float>(scales[block]);
        const int64_t last = std::min((block + 1) * block_, std::ssize(out));
        // The first code of a byte is in its high bits.
        for (int64_t i = block * block_; i < last; ++i)
          out[i] = scale * kBnb4Levels[kind_][(codes[i / 2] >> (i % 2 == 0 ? 4 : 0)) & 15];
      }
    });
  }

 private:
  int64_t columns_;
  int64_t depth_;
  int64_t block_;
  int64_t kind_;
};

}  // namespace

OpPtr make_unpack_bnb4(const Attributes& attributes) {
  return std::make_shared<UnpackBnb4>(attributes);
}

}  // namespace ferrule::ops
