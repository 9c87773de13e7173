#include "ferrule/tensor.h"

#include <utility>

#include "base/errors.h"
#include "base/memory.h"
#include "base/shape.h"
#include "base/spans.h"

namespace ferrule {
namespace {

std::size_t alignment(DataType type) {
  const bool is_pair =
      type == DataType::String || type == DataType::Complex64 || type == DataType::Complex128;
  return element_size(type) / (is_pair ? 2 : 1);
}

void expect_item(DataType type, const Tensor& item) {
  if (item.type() != type)
    invalid("expected an item of {}, got {}", describe(type), describe(item));
}

/// Refuses what no container may hold, and an optional, which none but the outermost may be.
void expect_item_type(DataType type) {
  const DataType innermost{type_bits::of(type) & type_bits::kElement};
  if (is_optional(type) || type_bits::of(type) < 0 || element_size(innermost) == 0) {
    invalid("a container cannot hold {}", describe(type));
  }
}

}  // namespace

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
  if (type == DataType::String) std::ranges::fill(tensor.bytes(), std::byte{0});
  return tensor;
}

Tensor Tensor::view(DataType type, Shape shape, const void* data,
                    const std::shared_ptr<const void>& owner) {
  Tensor tensor(type, std::move(shape), std::shared_ptr<void>(owner, const_cast<void*>(data)));
  if (tensor.size_ == 0) return uninitialized(type, tensor.shape_);
  if (data == nullptr) invalid("a view of {} has no data", describe(tensor));
  if (reinterpret_cast<std::uintptr_t>(data) % alignment(type) != 0) {
    invalid("a view of {} is not aligned to {} bytes", describe(tensor), alignment(type));
  }
  return tensor;
}

Tensor Tensor::container(DataType type, std::vector<Tensor> items) {
  Tensor tensor;
  tensor.shape_ = {std::ssize(items)};
  tensor.size_ = items.size();
  tensor.data_ = std::make_shared<std::vector<Tensor>>(std::move(items));
  tensor.type_ = type;
  return tensor;
}

Tensor Tensor::sequence(DataType item_type, std::vector<Tensor> items) {
  expect_item_type(item_type);
  if (is_sequence(item_type)) invalid("a sequence cannot hold {}", describe(item_type));
  for (const Tensor& item : items) expect_item(item_type, item);
  return container(sequence_of(item_type), std::move(items));
}

Tensor Tensor::map(Tensor keys, Tensor values) {
  if (is_container(keys.type_) || is_container(values.type_) || keys.shape_.size() != 1 ||
      keys.shape_ != values.shape_) {
    invalid("a map needs a list of keys and as many values, not {} and {}", describe(keys),
            describe(values));
  }
  const DataType type = map_of(keys.type_, values.type_);
  return container(type, {std::move(keys), std::move(values)});
}

Tensor Tensor::optional(DataType item_type, Tensor item) {
  expect_item_type(item_type);
  if (!item) return container(optional_of(item_type), {});
  expect_item(item_type, item);
  return container(optional_of(item_type), {std::move(item)});
}

std::span<const Tensor> Tensor::items() const {
  if (!is_container(type_)) invalid("expected a container, got {}", describe(*this));
  return *static_cast<const std::vector<Tensor>*>(data_.get());
}

Tensor Tensor::reshaped(Shape shape) const {
  Tensor tensor(type_, std::move(shape), data_);
  tensor.expect_size(size_);
  return tensor;
}

Tensor Tensor::clone() const {
  if (!*this) return {};
  if (type_ == DataType::String) return clone_strings();
  if (is_container(type_)) {
    std::vector<Tensor> copies;
    copies.reserve(size_);
    for (const Tensor& item : items()) copies.push_back(item.clone());
    return container(type_, std::move(copies));
  }
  Tensor copy = uninitialized(type_, shape_);
  copy_range(bytes(), copy.bytes().begin());
  return copy;
}

// One block holds the views, and then the text.
Tensor Tensor::clone_strings() const {
  const std::span<const std::string_view> strings = data<std::string_view>();
  int64_t total = std::ssize(bytes());
  for (const std::string_view string : strings) total = checked_add(total, std::ssize(string));
  Tensor copy(type_, shape_, allocate(total));
  auto* views = static_cast<std::string_view*>(copy.data_.get());
  char* text = reinterpret_cast<char*>(views + size_);
  for (const std::string_view string : strings) {
    std::construct_at(views++, text, string.size());
    text = copy_range(string, text);
  }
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
