#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <memory>
#include <span>
#include <vector>

#include "ferrule/data_type.h"
#include "ferrule/export.h"

namespace ferrule {

using Shape = std::vector<std::int64_t>;

/// A dense, row-major array in host memory.
///
/// Copies share the elements, which live until the last copy goes, on whichever thread. Any number
/// of threads may read a tensor; nobody may write to one while a run reads it.
class FERRULE_API Tensor {
 public:
  /// No tensor: it converts to false.
  Tensor() = default;

  Tensor(const Tensor&) = default;
  Tensor& operator=(const Tensor&) = default;

  /// Moving leaves no tensor behind.
  Tensor(Tensor&& other) noexcept;
  Tensor& operator=(Tensor&& other) noexcept;

  /// A tensor of zeros.
  Tensor(DataType type, Shape shape);

  /// A tensor whose elements the caller must fill.
  static Tensor uninitialized(DataType type, Shape shape);

  /// A copy of `values`, which must number as many as `shape` holds.
  template <class Values>
  static Tensor from_range(Shape shape, const Values& values) {
    using T = std::iter_value_t<decltype(std::begin(values))>;
    Tensor tensor = uninitialized(data_type_of<T>(), std::move(shape));
    tensor.expect_size(std::size(values));
    std::copy(std::begin(values), std::end(values), tensor.data<T>().begin());
    return tensor;
  }
  template <class T>
  static Tensor from(Shape shape, const std::vector<T>& values) {
    return from_range(std::move(shape), values);
  }

  /// A tensor over the caller's memory, which must be aligned for its type. The tensor keeps
  /// `owner` alive; without one, the memory must outlive the tensor. A run never writes to an
  /// input, so the memory may be read-only, as long as you do not write through `data` either.
  static Tensor view(DataType type, Shape shape, const void* data,
                     const std::shared_ptr<const void>& owner = {});

  explicit operator bool() const noexcept { return type_ != DataType::Undefined; }
  DataType type() const noexcept { return type_; }
  const Shape& shape() const noexcept { return shape_; }

  /// The number of elements.
  std::size_t size() const noexcept { return size_; }

  /// The elements, for as long as a copy of the tensor lives. Throws unless they are of type `T`.
  template <class T>
  std::span<T> data() {
    expect_type(data_type_of<T>());
    return {static_cast<T*>(data_.get()), size_};
  }
  template <class T>
  std::span<const T> data() const {
    expect_type(data_type_of<T>());
    return {static_cast<const T*>(data_.get()), size_};
  }

  std::span<std::byte> bytes() noexcept {
    return {static_cast<std::byte*>(data_.get()), size_ * element_size(type_)};
  }
  std::span<const std::byte> bytes() const noexcept {
    return {static_cast<const std::byte*>(data_.get()), size_ * element_size(type_)};
  }

  /// The same elements, shared, under another shape of the same size.
  Tensor reshaped(Shape shape) const;

  /// A tensor with its own copy of the elements.
  Tensor clone() const;

 private:
  Tensor(DataType type, Shape shape, std::shared_ptr<void> data);
  void expect_type(DataType type) const;
  void expect_size(std::size_t size) const;

  DataType type_ = DataType::Undefined;
  Shape shape_;
  std::size_t size_ = 0;
  std::shared_ptr<void> data_;
};

}  // namespace ferrule
