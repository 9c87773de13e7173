#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ferrule/tensor.h"

namespace ferrule::ops {

/// Makes a tensor of strings in one buffer, a string at a time.
class TextBuilder {
 public:
  /// Where to append the characters of the next string.
  std::string& text() { return store_->text; }
  void end_string() { ends_.push_back(store_->text.size()); }
  std::int64_t count() const { return std::ssize(ends_); }

  /// `shape` holds `count()` elements.
  Tensor finish(Shape shape) && {
    store_->views.reserve(ends_.size());
    std::size_t start = 0;
    for (const std::size_t end : ends_) {
      store_->views.emplace_back(store_->text.data() + start, end - start);
      start = end;
    }
    return Tensor::view(DataType::String, std::move(shape), store_->views.data(), store_);
  }

 private:
  struct Store {
    std::string text;
    std::vector<std::string_view> views;
  };

  std::shared_ptr<Store> store_ = std::make_shared<Store>();
  std::vector<std::size_t> ends_;
};

}  // namespace ferrule::ops
