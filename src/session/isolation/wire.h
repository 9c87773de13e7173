#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <vector>

#include "ferrule/tensor.h"
#include "runtime/device.h"
#include "runtime/recycler.h"
#include "session/isolation/channel.h"
#include "session/isolation/messages.h"

// Values as a channel's bytes. Both sides are one release on one machine, so numbers cross as they
// lie in memory.
namespace ferrule::isolation {

/// Copies a large tensor on up to `threads` of a device's, where 0 is no limit.
struct Copier {
  const runtime::Device* device = nullptr;
  int threads = 1;

  bool shares_out(std::size_t bytes) const;
  void copy(std::span<const std::byte> from, std::byte* to) const;
};

class Writer {
 public:
  explicit Writer(Channel& channel) : channel_(channel) {}

  template <class... Values>
  void operator()(const Values&... values) {
    (put(values), ...);
  }

  void copy_with(const Copier& copier) { copier_ = copier; }

  /// Writes a `Reply::Room`, and gives its memory. A tensor in it then crosses with no copy. Null,
  /// with nothing written, if it does not fit or is too small to pay.
  std::byte* room(std::size_t bytes);

 private:
  template <class T>
  void put(const T& value) {
    if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
      channel_.write(std::as_bytes(std::span(&value, 1)));
    } else {
      std::apply(*this, fields(const_cast<T&>(value)));
    }
  }
  template <class T>
  void put(const std::optional<T>& value) {
    put(value.has_value());
    if (value) put(*value);
  }
  template <class T>
  void put(const std::vector<T>& values) {
    put(values.size());
    for (const T& value : values) put(value);
  }
  template <class T>
  void put(const std::map<std::string, T>& values) {
    put(values.size());
    for (const auto& [key, value] : values) (*this)(key, value);
  }
  void put(std::chrono::nanoseconds time) { put(time.count()); }
  void put(const std::string& text) { put(std::string_view(text)); }
  void put(std::string_view text);
  void put(const Tensor& tensor);
  void put_elements(std::span<const std::byte> bytes);

  Channel& channel_;
  Copier copier_;
};

/// Throws Damaged for what no Writer writes. A list or a text grows only as its contents arrive, so
/// a false length costs nothing.
class Reader {
 public:
  /// Tensors lie in the channel where they can, and last until its next exchange.
  explicit Reader(Channel& channel) : channel_(channel) {}

  /// Tensors own their memory, which comes from `recycler`.
  Reader(Channel& channel, runtime::Recycler& recycler) : channel_(channel), recycler_(&recycler) {}

  template <class T>
  T next() {
    T value{};
    get(value);
    return value;
  }

  void copy_with(const Copier& copier) { copier_ = copier; }

  /// After a `Reply::Room`.
  void pass_room();

  /// A tensor that must be of this type.
  Tensor tensor(DataType type);

 private:
  template <class T>
  void get(T& value) {
    if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
      channel_.read(std::as_writable_bytes(std::span(&value, 1)));
    } else {
      std::apply([&](auto&... each) { (get(each), ...); }, fields(value));
    }
  }
  template <class T>
  void get(std::optional<T>& value) {
    if (next<bool>()) value = next<T>();
  }
  template <class T>
  void get(std::vector<T>& values) {
    for (auto count = next<std::size_t>(); count > 0; --count) values.push_back(next<T>());
  }
  template <class T>
  void get(std::map<std::string, T>& values) {
    for (auto count = next<std::size_t>(); count > 0; --count) get(values[next<std::string>()]);
  }
  void get(bool& value);
  void get(DataType& type);
  void get(ErrorCode& code);
  void get(std::chrono::nanoseconds& time);
  void get(std::string& text);

  Tensor container(DataType type);
  Tensor strings(Shape shape, std::size_t count);
  Tensor numbers(DataType type, Shape shape, std::size_t count);

  Channel& channel_;
  runtime::Recycler* recycler_ = nullptr;
  Copier copier_;
};

}  // namespace ferrule::isolation
