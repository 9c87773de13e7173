#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <memory>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

#include "ferrule/data_type.h"
#include "ferrule/export.h"

namespace ferrule {

using Shape = std::vector<std::int64_t>;

/// A dense, row-major array in host memory, or a container of such: a sequence, a map or an
/// optional. The elements of a tensor of strings are `std::string_view`s of text that it owns.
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
    constexpr bool is_text = std::is_convertible_v<T, std::string_view>;
    using Element = std::conditional_t<is_text, std::string_view, T>;
    Tensor tensor = uninitialized(data_type_of<Element>(), std::move(shape));
    tensor.expect_size(std::size(values));
    std::copy(std::begin(values), std::end(values), tensor.data<Element>().begin());
    if constexpr (is_text) tensor = tensor.clone();
    return tensor;
  }
  template <class T>
  static Tensor from(Shape shape, const std::vector<T>& values) {
    return from_range(std::move(shape), values);
  }

  /// A tensor over the caller's memory, which must be aligned for its type. The tensor keeps
  /// `owner` alive; without one, the memory must outlive the tensor. A run writes only to
  /// the outputs that it is given, so memory that is only an input may be read-only.
  static Tensor view(DataType type, Shape shape, const void* data,
                     const std::shared_ptr<const void>& owner = {});

  /// Containers share the tensors that they are given. Their shape is the number of their items.
  static Tensor sequence(DataType item_type, std::vector<Tensor> items);

  /// From two tensors of rank 1 and one size. They are its two items.
  static Tensor map(Tensor keys, Tensor values);

  /// It has one item, or none if `item` is no tensor.
  static Tensor optional(DataType item_type, Tensor item);

  /// What a container holds, for as long as a copy of it lives. Throws for any other tensor.
  std::span<const Tensor> items() const;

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

  /// A tensor with its own copy of the elements, the text or the items.
  Tensor clone() const;

 private:
  Tensor(DataType type, Shape shape, std::shared_ptr<void> data);
  static Tensor container(DataType type, std::vector<Tensor> items);
  Tensor clone_strings() const;
  void expect_type(DataType type) const;
  void expect_size(std::size_t size) const;

  DataType type_ = DataType::Undefined;
  Shape shape_;
  std::size_t size_ = 0;
  std::shared_ptr<void> data_;
};

}  // namespace ferrule
