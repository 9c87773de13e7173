#include "ops/selection/masks.h"

#include <bit>
#include <cstring>
#include <numeric>

#include "ops/complex_numbers.h"
#include "ops/loops.h"
#include "ops/movement/copies.h"
#include "ops/rules.h"
#include "ops/selection/slicing.h"

namespace ferrule::ops {
namespace {

/// A bit for each element of a tensor, set where it is not zero. It is cheap enough to make twice:
/// for the shape rule, and for the kernel.
class NonZeros {
 public:
  explicit NonZeros(const Tensor& tensor) : words_(ceil_divide(std::ssize(tensor), kWordBits)) {
    const DataType type = tensor.type();
    const bool is_usual = is_float(type) || is_integer(type) || type == DataType::Bool;
    const Tensor x = is_usual ? tensor : as_bools(tensor);
    const int sign_bits = is_float(type) ? 1 : 0;
    switch (element_size(x.type())) {
      case 1:
        mark<std::uint8_t>(x, UINT8_MAX);
        break;
      case 2:
        mark<std::uint16_t>(x, UINT16_MAX >> sign_bits);
        break;
      case 4:
        mark<std::uint32_t>(x, UINT32_MAX >> sign_bits);
        break;
      default:
        mark<std::uint64_t>(x, UINT64_MAX >> sign_bits);
    }
  }

  int64_t count() const {
    int64_t count = 0;
    for (const std::uint64_t word : words_) count += std::popcount(word);
    return count;
  }

  /// Writes where they lie.
  void list(int64_t* offsets) const {
    int64_t start = 0;
    for (std::uint64_t word : words_) {
      for (; word != 0; word &= word - 1) *offsets++ = start + std::countr_zero(word);
      start += kWordBits;
    }
  }

 private:
  static constexpr int64_t kWordBits = 64;

  static Tensor as_bools(const Tensor& x) {
    Tensor mask = Tensor::uninitialized(DataType::Bool, x.shape());
    const std::span<bool> flags = mask.data<bool>();
    if (x.type() == DataType::String) {
      std::ranges::transform(x.data<std::string_view>(), flags.begin(),
                             [](std::string_view string) { return !string.empty(); });
    } else if (is_complex(x.type())) {
      const std::vector<double> parts = widen<double>(complex_parts(x));
      for (std::size_t i = 0; i < flags.size(); ++i) {
        flags[i] = parts[2 * i] != 0 || parts[(2 * i) + 1] != 0;
      }
    } else {
      convert(x, mask);
    }
    return mask;
  }

  template <class Bits>
  void mark(const Tensor& x, Bits significant) {
    const std::byte* from = x.bytes().data();
    int64_t left = std::ssize(x);
    std::array<std::byte, kWordBits * sizeof(Bits)> last{};
    for (std::uint64_t& word : words_) {
      if (left < kWordBits) {
        std::memcpy(last.data(), from, left * sizeof(Bits));
        from = last.data();
      }
      std::array<std::uint8_t, kWordBits> flags;
      for (std::size_t i = 0; i < flags.size(); ++i) {
        Bits bits;
        std::memcpy(&bits, from + (i * sizeof(Bits)), sizeof(Bits));
        flags[i] = (bits & significant) != 0;
      }
      // The product gathers the lowest bits of eight bytes in its highest byte.
      static_assert(std::endian::native == std::endian::little);
      std::uint64_t gathered = 0;
      for (const std::uint64_t eight : std::bit_cast<std::array<std::uint64_t, 8>>(flags)) {
        gathered = (gathered >> 8) | ((eight * 0x0102'0408'1020'4080) & 0xFF00'0000'0000'0000);
      }
      word = gathered;
      from += last.size();
      left -= kWordBits;
    }
  }

  std::vector<std::uint64_t> words_;
};

/// (x, condition). The condition may be shorter or longer than the axis.
class Compress final : public Op {
 public:
  explicit Compress(const Attributes& attributes) : slicing_(attributes) {}

  std::string_view name() const override { return "Compress"; }
  Arity arity() const override { return {2}; }
  bool shape_needs_data(std::size_t input) const override { return input == 1; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    expect_type(inputs[1], Types::Bool, "condition");
    return inputs[0];
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    expect_rank(inputs[1], 1, "condition");
    Dims& shape = outputs[0].shape.emplace(slicing_.source(*inputs[0]));
    Dim& size = shape[slicing_.axis(shape.size())];
    const Tensor& condition = inputs[1]->data;
    size =
        condition && size.is_constant() ? chosen(condition, size.value()).count() : Dim::unknown();
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override {
    const Tensor x = slicing_.source(inputs[0]);
    const std::size_t axis = slicing_.axis(x.shape().size());
    std::vector<int64_t> indices(outputs[0].shape()[axis]);
    chosen(inputs[1], x.shape()[axis]).list(indices.data());
    take(x, axis, indices, outputs[0], workers);
  }

 private:
  static NonZeros chosen(const Tensor& condition, int64_t size) {
    return NonZeros(Tensor::view(DataType::Bool, {std::min<int64_t>(std::ssize(condition), size)},
                                 condition.bytes().data()));
  }

  Slicing slicing_;
};

}  // namespace

void NonZero::infer(InputFacts inputs, OutputFacts outputs) const {
  const Tensor& data = inputs[0]->data;
  outputs[0].shape = {std::max<int64_t>(std::ssize(inputs[0]->dims()), 1),
                      data ? Dim(NonZeros(data).count()) : Dim::unknown()};
}

void NonZero::compute(Inputs inputs, Outputs outputs, const Workers& workers) const {
  const Strided layout = Strided::dense(inputs[0].shape());
  const int64_t last_axis = outputs[0].shape()[0] - 1;
  const int64_t count = outputs[0].shape()[1];
  int64_t* const y = outputs[0].data<int64_t>().data();
  int64_t* const offsets = y + (last_axis * count);
  NonZeros(inputs[0]).list(offsets);
  if (last_axis == 0) return;
  // The offsets become columns. Those in one row share their other coordinates.
  workers.share(count, 2 * (last_axis + 1), [&](int64_t begin, int64_t end) {
    const int64_t width = layout.shape.back();
    for (int64_t next = begin; next < end;) {
      const int64_t first = next;
      const int64_t row_start = offsets[first] / width * width;
      for (; next < end && offsets[next] < row_start + width; ++next) offsets[next] -= row_start;
      for (int64_t axis = 0; axis < last_axis; ++axis) {
        std::fill_n(y + (axis * count) + first, next - first,
                    row_start / layout.strides[axis] % layout.shape[axis]);
      }
    }
  });
}

void RunningCount::infer(InputFacts inputs, OutputFacts outputs) const {
  outputs[0].shape = inputs[0]->shape;
  outputs[1].shape = Dims{1};
}

void RunningCount::compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const {
  int64_t total = 0;
  auto count = outputs[0].data<int64_t>().begin();
  for (const bool flag : inputs[0].data<bool>()) *count++ = total += flag ? 1 : 0;
  outputs[1].data<int64_t>()[0] = total;
}

void CountedNonZero::infer(InputFacts inputs, OutputFacts outputs) const {
  const Tensor& total = inputs[1]->data;
  outputs[0].shape = {std::max<int64_t>(std::ssize(inputs[0]->dims()), 1),
                      total ? Dim(total.data<int64_t>()[0]) : Dim::unknown()};
}

void CountedNonZero::compute(Inputs inputs, Outputs outputs, const Workers& workers) const {
  Tensor steps = Tensor::uninitialized(DataType::Int64, inputs[0].shape());
  const auto counts = inputs[0].data<int64_t>();
  std::adjacent_difference(counts.begin(), counts.end(), steps.data<int64_t>().begin());
  NonZero().compute({&steps, 1}, outputs, workers);
}

OpPtr make_compress(const Attributes& attributes) { return std::make_shared<Compress>(attributes); }

OpPtr make_non_zero(const Attributes& /*attributes*/) { return std::make_shared<NonZero>(); }

}  // namespace ferrule::ops
