#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace ferrule {

/// Read-only bytes that live as long as a copy of this does.
struct Blob {
  static Blob of(std::string text) {
    const auto owner = std::make_shared<const std::string>(std::move(text));
    return {{owner, reinterpret_cast<const std::byte*>(owner->data())}, owner->size()};
  }

  std::span<const std::byte> bytes() const { return {data.get(), size}; }
  std::string_view text() const { return {reinterpret_cast<const char*>(data.get()), size}; }

  std::shared_ptr<const std::byte> data;
  std::size_t size = 0;
};

}  // namespace ferrule
