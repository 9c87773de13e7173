// Reads FlatBuffers. Every access is checked, and a bad one throws InvalidArgument.
#pragma once

#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>
#include <vector>

namespace ferrule::onnx {

class FlatTable;

/// It does not own the bytes. For one thread.
class FlatBuffer {
 public:
  explicit FlatBuffer(std::string_view bytes);

  FlatTable root();

 private:
  friend class FlatTable;

  std::string_view read(uint64_t position, uint64_t size);

  template <class T>
  T number_at(uint64_t position) {
    T number;
    std::memcpy(&number, read(position, sizeof number).data(), sizeof number);
    return number;
  }

  /// Where the offset at `position` leads.
  uint64_t follow(uint64_t position) { return position + number_at<uint32_t>(position); }

  /// The bytes of the string or vector that starts at `position`.
  std::string_view array_at(uint64_t position, size_t element_size) {
    return read(position + 4, uint64_t{number_at<uint32_t>(position)} * element_size);
  }

  std::string_view bytes_;

  /// How many more bytes may be read. Offsets may share their targets, and so describe a tree that
  /// is far larger than the file.
  uint64_t allowance_;
};

/// Fields are known by their numbers in the schema. One that is left out reads as empty.
class FlatTable {
 public:
  template <class T>
  T number(int field, T otherwise = 0) const {
    const uint64_t position = find(field);
    return position != 0 ? buffer_->number_at<T>(position) : otherwise;
  }

  /// A string, or the bytes of a vector of numbers.
  std::string_view bytes(int field, size_t element_size = 1) const;

  template <class T>
  std::vector<T> numbers(int field) const {
    const std::string_view raw = bytes(field, sizeof(T));
    std::vector<T> numbers(raw.size() / sizeof(T));
    if (!raw.empty()) std::memcpy(numbers.data(), raw.data(), raw.size());
    return numbers;
  }

  std::vector<std::string_view> texts(int field) const;
  std::optional<FlatTable> table(int field) const;
  std::vector<FlatTable> tables(int field) const;

 private:
  friend class FlatBuffer;
  FlatTable(FlatBuffer* buffer, uint64_t position) : buffer_(buffer), position_(position) {}

  /// 0 if it is left out.
  uint64_t find(int field) const;

  /// Where the offsets in a vector lead.
  std::vector<uint64_t> targets(int field) const;

  FlatBuffer* buffer_;
  uint64_t position_;
};

}  // namespace ferrule::onnx
