#include "ops/complex_numbers.h"

#include "ops/elements.h"

namespace ferrule::ops {

Tensor complex_parts(const Tensor& tensor) {
  Shape shape = tensor.shape();
  shape.push_back(2);
  return Tensor::view(tensor.type() == DataType::Complex64 ? DataType::Float32 : DataType::Float64,
                      std::move(shape), tensor.bytes().data(), std::make_shared<Tensor>(tensor));
}

void for_each_part(const Tensor& x, Tensor& y,
                   const std::function<void(const Tensor&, Tensor&)>& kernel) {
  const Tensor x_parts = complex_parts(x);
  Tensor y_parts = complex_parts(y);
  Tensor source = Tensor::uninitialized(DataType::Float64, x.shape());
  Tensor result = Tensor::uninitialized(DataType::Float64, y.shape());
  for (const int64_t part : {0, 1}) {
    load<double>(x_parts, source.data<double>(), part, 2);
    kernel(source, result);
    store<double>(result.data<double>(), y_parts, part, 2);
  }
}

}  // namespace ferrule::ops
