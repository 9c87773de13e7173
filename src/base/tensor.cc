#include "ferrule/tensor.h"

#include <utility>

#include "base/errors.h"
#include "base/memory.h"
#include "base/shape.h"

namespace ferrule {

Tensor::Tensor(DataType type, Shape shape, std::shared_ptr<void> data)
    : type_(type), shape_(std::move(shape)), size_(element_count(shape_)), data_(std::move(data)) {
  if (element_size(type) == 0) unsupported("tensors of {} are not supported", type_name(type));
}

Tensor::Tensor(DataType type, Shape shape) : Tensor(uninitialized(type, std::move(shape))) {
  std::ranges::fill(bytes(), std::byte{0});
}

Tensor::Tensor(Tensor&& other) noexcept { *this = std::move(other); }

Tensor& Tensor::operator=(Tensor&& other) noexcept {
  type_ = std::exchange(other.type_, DataType::Undefined);
  shape_ = std::exchange(other.shape_, {});
  size_ = std::exchange(other.size_, 0);
  data_ = std::exchange(other.data_, {});
  return *this;
}

Tensor Tensor::uninitialized(DataType type, Shape shape) {
  Tensor tensor(type, std::move(shape), nullptr);
  tensor.data_ = allocate(tensor.size_ * element_size(type));
  return tensor;
}

Tensor Tensor::view(DataType type, Shape shape, const void* data,
                    const std::shared_ptr<const void>& owner) {
  Tensor tensor(type, std::move(shape), std::shared_ptr<void>(owner, const_cast<void*>(data)));
  if (tensor.size_ == 0) return uninitialized(type, tensor.shape_);
  if (data == nullptr) invalid("a view of {} has no data", describe(tensor));
  if (reinterpret_cast<std::uintptr_t>(data) % element_size(type) != 0) {
    invalid("a view of {} is not aligned to {} bytes", describe(tensor), element_size(type));
  }
  return tensor;
}

Tensor Tensor::reshaped(Shape shape) const {
  Tensor tensor(type_, std::move(shape), data_);
  tensor.expect_size(size_);
  return tensor;
}

Tensor Tensor::clone() const {
  if (!*this) return {};
  Tensor copy = uninitialized(type_, shape_);
  std::ranges::copy(bytes(), copy.bytes().begin());
  return copy;
}

void Tensor::expect_type(DataType type) const {
  if (type != type_) invalid("expected {}, got {}", type_name(type), describe(*this));
}

void Tensor::expect_size(std::size_t size) const {
  if (size != size_)
    invalid("the shape {} holds {} elements, not {}", to_string(shape_), size_, size);
}

}  // namespace ferrule
