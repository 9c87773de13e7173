#pragma once

#include <cstddef>
#include <cstdint>
#include <protozero/types.hpp>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"

namespace ferrule::onnx {

/// A run of bytes in a Source.
struct Extent {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
};

/// A model's bytes, in memory or in a file, which must outlive it. A file is seen through a small
/// window, so its weights go from the system straight to their tensors.
class Source {
 public:
  explicit Source(std::span<const std::byte> bytes);
  explicit Source(File& file) : file_(&file), size_(file.size()) {}

  std::uint64_t size() const { return size_; }

  /// Up to `count` bytes from `offset`, valid until the next call. For a few kilobytes at most.
  std::string_view peek(std::uint64_t offset, std::size_t count);

  /// Fills `destination` with the bytes from `offset` on, which must be there.
  void copy(std::uint64_t offset, std::span<std::byte> destination);

  void append(Extent extent, std::string& destination);

 private:
  bool in_window(std::uint64_t offset, std::size_t count) const;

  File* file_ = nullptr;
  std::uint64_t size_;
  std::string buffer_;
  std::string_view window_;
  std::uint64_t window_offset_ = 0;
};

/// Goes through the fields of one protobuf message, and reads only those that are asked for.
/// Damage throws InvalidArgument.
class Message {
 public:
  Message(Source& source, Extent extent)
      : source_(&source), next_(extent.offset), end_(extent.offset + extent.size) {}

  /// Moves to the next field, if there is one.
  bool next();
  std::uint32_t field() const { return field_; }

  std::int64_t integer() const;
  float real() const;
  std::string text() const;
  Message message() const { return {*source_, bytes()}; }

  /// Where a string, bytes or a message lies.
  Extent bytes() const;

  /// Appends the field as it lies, with its key.
  void append_field(std::string& copy) const { source_->append({start_, next_ - start_}, copy); }

  /// Where the values of a repeated number lie, packed or not.
  Extent payload() const { return payload_; }

  /// Appends the values of a repeated field, packed or not.
  void append_to(std::vector<std::int64_t>& values) const;
  void append_to(std::vector<float>& values) const;

 private:
  std::uint64_t read_varint(std::uint64_t& offset, std::uint64_t end) const;
  void expect(protozero::pbf_wire_type type) const;

  Source* source_;
  std::uint64_t start_ = 0;
  std::uint64_t next_;
  std::uint64_t end_;
  std::uint32_t field_ = 0;
  protozero::pbf_wire_type type_ = protozero::pbf_wire_type::unknown;
  Extent payload_;
};

/// These write one field of a message.
void append_number(std::string& message, std::uint32_t field, std::uint64_t number);
void append_bytes(std::string& message, std::uint32_t field, std::string_view bytes);

}  // namespace ferrule::onnx
