// How a call fails.
#pragma once

#include <algorithm>
#include <concepts>
#include <initializer_list>
#include <span>
#include <stdexcept>
#include <string>
#include <utility>

#include "ferrule/error.h"
#include "ort/calls.h"

namespace ferrule::ort {

/// An error that only this interface has a code for.
struct Failure : std::runtime_error {
  Failure(StatusCode code, const std::string& message) : std::runtime_error(message), code(code) {}
  StatusCode code;
};

/// Joins the parts of the message. Never null: without memory, it is a constant that says so.
OrtStatus* make_status(StatusCode code, std::initializer_list<Text> message) noexcept;

/// For the exception that is being handled, which `call` threw.
OrtStatus* status_of_exception(Text call) noexcept;

/// For a status that a client's function returned. Frees it.
void throw_if_failed(OrtStatus* status);

/// Joins words and integers.
template <class... Parts>
std::string joined(const Parts&... parts) {
  std::string text;
  const auto append = [&]<class Part>(const Part& part) {
    if constexpr (std::integral<Part>) {
      text += std::to_string(part);
    } else {
      text += part;
    }
  };
  (append(parts), ...);
  return text;
}

template <class... Parts>
[[noreturn]] void invalid(const Parts&... parts) {
  throw Error(ErrorCode::InvalidArgument, joined(parts...));
}

template <class... Parts>
[[noreturn]] void unsupported(const Parts&... parts) {
  throw Error(ErrorCode::Unsupported, joined(parts...));
}

/// An array that a client passed. It may be null only if it is empty.
template <class T>
std::span<T> array_of(Text what, T* first, size_t count) {
  if (first == nullptr && count != 0) invalid("expected ", count, " ", what, ", got null");
  return {first, count};
}

/// For an index that a client passed.
template <class Items>
auto& item_at(Items& items, size_t index) {
  if (index >= items.size()) invalid("expected an index below ", items.size(), ", got ", index);
  return items[index];
}

/// `size` comes as the room in `out`, and leaves as the room that is needed. `out` may be null.
template <class T>
void copy_out(std::span<const T> values, T* out, size_t& size) {
  const size_t room = std::exchange(size, values.size());
  if (out == nullptr) return;
  const Text unit = sizeof(T) == 1 ? " bytes" : " elements";
  if (room < size) invalid("expected room for ", size, unit, ", got ", room);
  std::ranges::copy(values, out);
}

inline void copy_out(const std::string& text, char* out, size_t& size) {
  copy_out(std::span(text.c_str(), text.size() + 1), out, size);
}

/// An array of pointers, none of which may be null.
template <class T>
std::span<T> pointers_to(Text what, T* first, size_t count) {
  const std::span<T> pointers = array_of(what, first, count);
  for (size_t i = 0; i < count; ++i) {
    if (pointers[i] == nullptr) invalid("number ", i, " of the ", what, " is null");
  }
  return pointers;
}

}  // namespace ferrule::ort
