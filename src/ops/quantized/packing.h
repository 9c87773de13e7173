#pragma once

#include <span>
#include <string>

#include "graph/graph.h"
#include "ops/quantized/unpacking.h"

// Weights of a few bits each, in blocks that share a scale and a zero point.
namespace ferrule::ops {

/// The `accuracy_level` that allows int8.
inline constexpr int64_t kInt8Accuracy = 4;

/// The bits of a code, which this attribute gives: 2, 4 or 8.
int64_t code_bits(const Attributes& attributes, std::string_view name, int64_t fallback = 4);

/// How a matrix [columns, depth] lies in three tensors, as MatMulNBits has them:
/// - codes: uint8, a row of whole blocks for each column, with the first in a byte's lowest bits;
/// - scales: floats, one for each block;
/// - zero points: floats like the scales, or packed like the codes. The default is mid-range.
struct Packing {
  /// From the attributes of a MatMulNBits.
  static Packing of(const Attributes& attributes);

  int64_t blocks() const { return ceil_divide(depth, block); }
  int64_t bytes_for(int64_t codes) const { return ceil_divide(codes * bits, 8); }
  int64_t column_bytes() const { return bytes_for(blocks() * block); }

  /// Whether the CPU multiplies by such weights as they are.
  bool is_regular() const { return bits >= 4 && block % 16 == 0 && columns > 0 && depth > 0; }

  /// Fills `out` with the zero points of one column's blocks. `zeros` may be omitted.
  void load_zeros(const Tensor& zeros, int64_t column, std::span<double> out) const;

  /// What the three tensors stand for. Throws if they do not fit.
  Fact unpacked(const Fact* codes, const Fact* scales, const Fact* zeros) const;

  /// The floats themselves, from the inputs of a product.
  Tensor unpacked(Inputs inputs, const Workers& workers) const;

  int64_t columns;
  int64_t depth;
  int64_t bits;
  int64_t block;
  bool allows_bytes = false;  ///< Whether the model lets the other factor be rounded to int8.
};

/// The inputs that a product with packed weights has beside the codes, which are its input 1.
inline constexpr std::size_t kScalesInput = 4;
inline constexpr std::size_t kZerosInput = 5;

/// Whether all three are constants.
bool has_constant_packing(const Node& product);

/// Code `index` of those that share bytes.
inline int code_at(const std::uint8_t* codes, int64_t index, int64_t bits) {
  const auto bit = static_cast<std::uint64_t>(index * bits);
  return (codes[bit / 8] >> (bit % 8)) & ((1 << bits) - 1);
}

/// Integers of 4 or 8 bits as codes, with their last axis padded to a multiple of `block` and of a
/// byte. Signed ones get half their range added.
Tensor as_codes(const Tensor& integers, int64_t block = 1);

/// (codes, scales, zero_points?, block_of_step?) to float32 [columns, depth].
class UnpackNBits final : public Unpacking {
 public:
  explicit UnpackNBits(Packing packing) : packing_(packing) {}

  std::string_view name() const override { return "UnpackNBits"; }
  std::string encoding() const override;
  Arity arity() const override { return {2, 4}; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;

 private:
  Packing packing_;
};

}  // namespace ferrule::ops
