#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <numeric>
#include <span>
#include <utility>

namespace ferrule::ops {

/// A stable sort by `key_of(item)`, an unsigned integer, in linear time and without allocating.
/// `spare` has room for as many items.
template <class Item, class KeyOf>
void radix_sort(std::span<Item> items, Item* spare, const KeyOf& key_of) {
  constexpr std::size_t kFewItems = 32;
  if (items.size() <= kFewItems) {
    for (std::size_t i = 1; i < items.size(); ++i) {
      for (std::size_t j = i; j > 0 && key_of(items[j]) < key_of(items[j - 1]); --j) {
        std::swap(items[j], items[j - 1]);
      }
    }
    return;
  }
  const auto first = key_of(items[0]);
  decltype(key_of(items[0])) varying = 0;
  for (const Item& item : items) varying |= key_of(item) ^ first;
  std::span<Item> sorted = items;
  for (int shift = 0; varying != 0; shift += 8, varying >>= 8) {
    if ((varying & 0xFF) == 0) continue;
    const auto digit = [&](const Item& item) { return (key_of(item) >> shift) & 0xFF; };
    std::array<std::size_t, 256> places{};
    for (const Item& item : sorted) ++places[digit(item)];
    std::exclusive_scan(places.begin(), places.end(), places.begin(), std::size_t{0});
    for (const Item& item : sorted) spare[places[digit(item)]++] = item;
    sorted = {std::exchange(spare, sorted.data()), items.size()};
  }
  if (sorted.data() != items.data()) std::copy(sorted.begin(), sorted.end(), items.begin());
}

}  // namespace ferrule::ops
