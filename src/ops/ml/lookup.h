#pragma once

#include <cstdint>
#include <initializer_list>
#include <span>
#include <string_view>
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
///
/// It is a hash table whose buckets are sorted, so that keys that collide cost only a bisection.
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

  /// The same for as many elements as there are `positions`, from `start` on.
  void find(const Tensor& x, int64_t start, std::span<int64_t> positions) const;

  /// The same for one key, of the kind that the keys are.
  int64_t find(std::string_view text) const;
  int64_t find(int64_t number) const {
    const std::uint64_t hash = hash_of(number);
    const Entry& first = entries_[starts_[hash >> shift_]];
    if (first.hash == hash) return first.position;
    return first.hash > hash ? size() : bisect(hash, {});
  }

 private:
  struct Entry {
    std::uint64_t hash;
    int64_t position;
  };

  /// No two numbers share one.
  static std::uint64_t hash_of(int64_t number) {
    return static_cast<std::uint64_t>(number) * 0x9E3779B97F4A7C15;
  }

  /// Numbers as integers that are equal where they count as equal.
  void load_numbers(const Tensor& x, int64_t start, std::span<int64_t> numbers) const;

  std::string_view text_of(const Entry& entry) const;
  int64_t bisect(std::uint64_t hash, std::string_view text) const;

  Tensor keys_;
  std::vector<Entry> entries_;       // By hash and text, and then one that stands for no key.
  std::vector<std::size_t> starts_;  // Of each bucket among the entries, and then their end.
  int shift_;                        // What it leaves of a hash is the bucket.
};

}  // namespace ferrule::ops
