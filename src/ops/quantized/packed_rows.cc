#include "ops/quantized/packed_rows.h"

#include <algorithm>
#include <array>

#include "ops/elements.h"
#include "ops/quantized/unpacking.h"
#include "ops/rules.h"

namespace ferrule::ops {
namespace {

struct RowFormat {
  int64_t number;  ///< In GGUF.
  int64_t block;
  int64_t block_bytes;
  std::string_view name;                 ///< For DequantizePacked.
  DataType plain = DataType::Undefined;  ///< For rows that are ordinary floats.
};

constexpr auto kRowFormats = std::to_array<RowFormat>({
    {0, 1, 4, "", DataType::Float32},
    {1, 1, 2, "", DataType::Float16},
    {2, 32, 18, "gguf:q4_0"},
    {6, 32, 22, "gguf:q5_0"},
    {8, 32, 34, "gguf:q8_0"},
    {13, 256, 176, "gguf:q5_k"},
    {14, 256, 210, "gguf:q6_k"},
    {20, 32, 18, "gguf:iq4_nl"},
    {23, 256, 136, "gguf:iq4_xs"},
    {30, 1, 2, "", DataType::BFloat16},
    {42, 64, 18, "gguf:q2_0"},
});

const RowFormat& find_row_format(int64_t number) {
  std::string known;
  for (const RowFormat& each : kRowFormats) {
    if (each.number == number) return each;
    known.append(known.empty() ? "" : ", ").append(std::to_string(each.number));
  }
  unsupported("attribute \"packed_type\": expected one of {}, got {}", known, number);
}

class UnpackRows final : public Op {
 public:
  explicit UnpackRows(const Attributes& attributes)
      : format_(find_row_format(attributes.require<int64_t>("packed_type"))),
        length_(bounded(attributes, "K", 1)) {
    if (length_ % format_.block != 0)
      invalid("attribute \"K\": expected a multiple of {}, got {}", format_.block, length_);
  }

  std::string_view name() const override { return "UnpackRows"; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    if (inputs[0] != DataType::UInt8) invalid("data: expected uint8, got {}", type_name(inputs[0]));
    return DataType::Float32;
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    expect_min_rank(inputs[0], 1, "data");
    Dims shape = inputs[0]->dims();
    const int64_t bytes = length_ / format_.block * format_.block_bytes;
    if (differs(shape.back(), bytes))
      invalid("data: expected rows of {} bytes, got {}", bytes, to_string(shape.back()));
    shape.back() = length_;
    outputs[0].shape = shape;
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override {
    if (format_.plain != DataType::Undefined) {
      Tensor floats = Tensor::uninitialized(format_.plain, outputs[0].shape());
      std::ranges::copy(inputs[0].bytes(), floats.bytes().begin());
      return convert(floats, outputs[0]);
    }
    const Tensor bytes = inputs[0].reshaped({std::ssize(inputs[0])});
    make_dequantize_packed({{{"format", std::string(format_.name)}, {"shape", outputs[0].shape()}}})
        ->compute({&bytes, 1}, outputs, workers);
  }

 private:
  const RowFormat& format_;
  int64_t length_;
};

}  // namespace

OpPtr make_unpack_rows(const Attributes& attributes) {
  return std::make_shared<UnpackRows>(attributes);
}

}  // namespace ferrule::ops
