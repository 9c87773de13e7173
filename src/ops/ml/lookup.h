#pragma once

#include <initializer_list>
#include <string_view>
#include <utility>
#include <vector>

#include "base/shape.h"
#include "ops/attributes.h"

namespace ferrule::ops {

/// The first of these attributes that is there and not empty, as a tensor of rank 1. No tensor if
/// there is none.
Tensor find_list(const Attributes& attributes, std::initializer_list<std::string_view> names);

/// The same, but it throws if there is none.
Tensor require_list(const Attributes& attributes, std::initializer_list<std::string_view> names);

/// Finds strings or numbers in a list of keys. All NaNs are one key, and so are both zeros. Of
/// keys that are equal, the last counts.
class Lookup {
 public:
  explicit Lookup(Tensor keys);

  DataType type() const { return keys_.type(); }
  int64_t size() const { return std::ssize(keys_); }

  /// Throws unless `type` and that of the keys are both strings or both numbers.
  void expect_comparable(DataType type) const;

  /// The position of each element among the keys, or `size()` if it is none of them. A float is
  /// truncated if the keys are integers.
  std::vector<int64_t> find(const Tensor& x) const;

 private:
  using Key = std::pair<int64_t, std::string_view>;
  struct Entry {
    Key key;
    int64_t position;
  };

  std::vector<Key> keys_of(const Tensor& x) const;

  Tensor keys_;
  std::vector<Entry> sorted_;
};

}  // namespace ferrule::ops
