// Lists of keys and values. Their calls have no status, so they do nothing with a null argument.
#include <new>

#include "ort/options.h"

namespace ferrule::ort {

struct OrtKeyValuePairs {
  /// Allocates nothing if the lists have room.
  void list() {
    keys.clear();
    values.clear();
    for (const auto& [key, value] : entries) {
      keys.push_back(key.c_str());
      values.push_back(value.c_str());
    }
  }

  Entries entries;
  std::vector<const char*> keys;
  std::vector<const char*> values;
};

OrtKeyValuePairs* make_pairs(const Entries& entries) {
  auto pairs = std::make_unique<OrtKeyValuePairs>();
  pairs->entries = entries;
  pairs->list();
  return pairs.release();
}

void CreateKeyValuePairs(OrtKeyValuePairs** out) noexcept {
  if (out != nullptr) *out = new (std::nothrow) OrtKeyValuePairs;
}

void AddKeyValuePair(OrtKeyValuePairs* pairs, const char* key, const char* value) noexcept {
  if (pairs == nullptr || key == nullptr || value == nullptr) return;
  try {
    pairs->keys.reserve(pairs->entries.size() + 1);
    pairs->values.reserve(pairs->entries.size() + 1);
    pairs->entries.insert_or_assign(key, value);
    pairs->list();
  } catch (const std::bad_alloc&) {  // The pairs stay as they were.
  }
}

void RemoveKeyValuePair(OrtKeyValuePairs* pairs, const char* key) noexcept {
  if (pairs == nullptr || key == nullptr) return;
  const auto found = pairs->entries.find(Text(key));
  if (found != pairs->entries.end()) pairs->entries.erase(found);
  pairs->list();
}

const char* GetKeyValue(const OrtKeyValuePairs* pairs, const char* key) noexcept {
  if (pairs == nullptr || key == nullptr) return nullptr;
  const std::string* const value = find_entry(pairs->entries, key);
  return value != nullptr ? value->c_str() : nullptr;
}

void GetKeyValuePairs(const OrtKeyValuePairs* pairs, Names* keys, Names* values,
                      size_t* count) noexcept {
  if (keys != nullptr) *keys = pairs != nullptr ? pairs->keys.data() : nullptr;
  if (values != nullptr) *values = pairs != nullptr ? pairs->values.data() : nullptr;
  if (count != nullptr) *count = pairs != nullptr ? pairs->keys.size() : 0;
}

void ReleaseKeyValuePairs(OrtKeyValuePairs* pairs) noexcept { delete pairs; }

}  // namespace ferrule::ort
