#include "ops/products/matmul.h"

#include "base/row_walk.h"
#include "ops/loops.h"
#include "ops/rules.h"

namespace ferrule::ops {
namespace {

/// The axes ahead of the matrix or the vector.
template <class T>
std::vector<T> batch_of(const std::vector<T>& shape) {
  return {shape.begin(), shape.end() - std::min<std::ptrdiff_t>(std::ssize(shape), 2)};
}

Dims product_shape(const Dims& a, const Dims& b) {
  if (a.empty() || b.empty() || differs(a.back(), b[b.size() > 1 ? b.size() - 2 : 0])) {
    invalid("the shapes {} and {} cannot be multiplied", to_string(a), to_string(b));
  }
  Dims shape = broadcast(batch_of(a), batch_of(b));
  if (a.size() > 1) shape.push_back(a[a.size() - 2]);
  if (b.size() > 1) shape.push_back(b.back());
  return shape;
}

/// The product, which has this shape and is not empty, in the wide type `T`.
template <class T>
Tensor product_of(const Tensor& a, const Tensor& b, const Shape& shape) {
  Tensor result(data_type_of<T>(), shape);
  const int64_t depth = a.shape().back();
  if (depth == 0) return result;
  const int64_t rows = a.shape().size() > 1 ? a.shape()[a.shape().size() - 2] : 1;
  const int64_t columns = b.shape().size() > 1 ? b.shape().back() : 1;
  const Strided a_batch = Strided::dense(batch_of(a.shape()));
  const Strided b_batch = Strided::dense(batch_of(b.shape()));
  const Shape batch(shape.begin(),
                    shape.begin() + std::max(std::ssize(a_batch.shape), std::ssize(b_batch.shape)));
  const RowWalk walk({Strided::dense(batch), a_batch.broadcast(batch), b_batch.broadcast(batch)});

  const std::vector<T> left = widen<T>(a);
  const std::vector<T> right = widen<T>(b);
  T* sums = result.data<T>().data();
  walk.for_each([&](RowWalk::Offsets offsets) {
    for (int64_t matrix = 0; matrix < walk.length(); ++matrix) {
      const T* factors = &left[(offsets[1] + (matrix * walk.step(1))) * rows * depth];
      for (int64_t i = 0; i < rows; ++i, sums += columns) {
        const T* terms = &right[(offsets[2] + (matrix * walk.step(2))) * depth * columns];
        for (int64_t k = 0; k < depth; ++k, terms += columns) {
          const T factor = *factors++;
          for (int64_t j = 0; j < columns; ++j) sums[j] = add(sums[j], multiply(factor, terms[j]));
        }
      }
    }
  });
  return result;
}

/// Products and sums that wrap around have the same bits whether signed or not.
Tensor wide_product(const Tensor& a, const Tensor& b, const Shape& shape) {
  return is_float(a.type()) ? product_of<double>(a, b, shape) : product_of<int64_t>(a, b, shape);
}

template <class T>
std::vector<T> swap_last_two(std::vector<T> axes, bool swap) {
  if (swap && axes.size() > 1) std::swap(axes[axes.size() - 2], axes.back());
  return axes;
}

Tensor transposed(const Tensor& x, bool swap) {
  return arrange(
      x, Strided::dense(x.shape()).permuted(swap_last_two(row_major(x.shape().size()), swap)));
}

/// (a, b, a_zero_point?, b_zero_point?). A zero point is for all of its matrix, or for each row of
/// a or column of b.
class MatMulInteger final : public Op {
 public:
  std::string_view name() const override { return "MatMulInteger"; }
  Arity arity() const override { return {2, 4}; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    common_type(std::array{inputs[0], inputs[2]}, Types::Integer);
    common_type(std::array{inputs[1], inputs[3]}, Types::Integer);
    return DataType::Int32;
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    const Dims& a = inputs[0]->dims();
    outputs[0].shape = product_shape(a, inputs[1]->dims());
    const bool per_row = inputs[2] != nullptr && inputs[2]->rank() == 1 && a.size() > 1;
    expect_broadcasts_to(inputs[2], swap_last_two(a, per_row), "a_zero_point");
    expect_broadcasts_to(inputs[3], inputs[1]->dims(), "b_zero_point");
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const override {
    const Tensor& zero = inputs[2];
    const bool per_row = zero.shape().size() == 1 && inputs[0].shape().size() > 1;
    const Tensor a = centered(inputs[0], per_row ? zero.reshaped({std::ssize(zero), 1}) : zero);
    convert(wide_product(a, centered(inputs[1], inputs[3]), outputs[0].shape()), outputs[0]);
  }

 private:
  static Tensor centered(const Tensor& x, const Tensor& zero_point) {
    if (!zero_point) return x;
    Tensor result = Tensor::uninitialized(DataType::Int32, x.shape());
    zip<int64_t>(x, zero_point, result,
                 [](int64_t value, int64_t zero) { return add(value, negate(zero)); });
    return result;
  }
};

}  // namespace

DataType MatMul::output_type(InputTypes inputs, std::size_t /*index*/) const {
  return common_type(inputs, Types::Number);
}

void MatMul::infer(InputFacts inputs, OutputFacts outputs) const {
  outputs[0].shape = product_shape(inputs[0]->dims(), inputs[1]->dims());
}

void MatMul::compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const {
  convert(wide_product(inputs[0], inputs[1], outputs[0].shape()), outputs[0]);
}

DataType Gemm::output_type(InputTypes inputs, std::size_t /*index*/) const {
  return common_type(inputs, Types::Number);
}

void Gemm::infer(InputFacts inputs, OutputFacts outputs) const {
  expect_rank(inputs[1], 2, "B");
  outputs[0].shape = product_shape(swap_last_two(inputs[0]->dims(), transpose_a),
                                   swap_last_two(inputs[1]->dims(), transpose_b));
  expect_broadcasts_to(inputs[2], outputs[0].dims(), "C");
}

void Gemm::compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const {
  Tensor& y = outputs[0];
  const Tensor product = wide_product(transposed(inputs[0], transpose_a),
                                      transposed(inputs[1], transpose_b), y.shape());
  const Tensor c = inputs[2] && beta != 0 ? inputs[2] : Tensor(y.type(), {});
  if (!is_float(y.type()) && alpha == 1 && (beta == 1 || beta == 0)) {
    zip<int64_t>(product, c, y, add<int64_t>);
  } else {
    zip<double>(product, c, y, [&](double p, double q) { return (alpha * p) + (beta * q); });
  }
}

OpPtr make_gemm(const Attributes& attributes) {
  return std::make_shared<Gemm>(attributes.get("alpha", 1.0F), attributes.get("beta", 1.0F),
                                flag(attributes, "transA"), flag(attributes, "transB"));
}

OpPtr make_mat_mul_integer(const Attributes& /*attributes*/) {
  return std::make_shared<MatMulInteger>();
}

}  // namespace ferrule::ops
