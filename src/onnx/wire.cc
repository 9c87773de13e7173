#include "onnx/wire.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <iterator>
#include <protozero/pbf_writer.hpp>
#include <protozero/varint.hpp>

#include "base/errors.h"

namespace ferrule::onnx {
namespace {

using WireType = protozero::pbf_wire_type;

static_assert(std::endian::native == std::endian::little, "numbers are copied as ONNX stores them");

/// Large enough for a hundred nodes, and small enough to waste little on the header of a weight.
constexpr std::uint64_t kWindowSize = 16 << 10;

[[noreturn]] void damaged(std::uint64_t offset) {
  invalid("it is not an ONNX model, or it is damaged at byte {}", offset);
}

[[noreturn]] void truncated(std::uint64_t size, std::uint64_t needed) {
  invalid("it is truncated: it has {} bytes and needs at least {}; download or copy it again", size,
          needed);
}

}  // namespace

Source::Source(std::span<const std::byte> bytes)
    : size_(bytes.size()), window_(reinterpret_cast<const char*>(bytes.data()), bytes.size()) {}

bool Source::in_window(std::uint64_t offset, std::size_t count) const {
  return offset >= window_offset_ && offset + count <= window_offset_ + window_.size();
}

std::string_view Source::peek(std::uint64_t offset, std::size_t count) {
  count = std::min<std::uint64_t>(count, size_ - offset);
  if (!in_window(offset, count)) {
    window_ = {};
    buffer_.resize(std::min(kWindowSize, size_ - offset));
    file_->read(offset, std::as_writable_bytes(std::span(buffer_)));
    window_ = buffer_;
    window_offset_ = offset;
  }
  return window_.substr(offset - window_offset_, count);
}

void Source::copy(std::uint64_t offset, std::span<std::byte> destination) {
  if (destination.empty()) return;
  if (destination.size() > kWindowSize && file_ != nullptr) return file_->read(offset, destination);
  std::memcpy(destination.data(), peek(offset, destination.size()).data(), destination.size());
}

std::uint64_t Message::read_varint(std::uint64_t& offset, std::uint64_t end) const {
  const std::string_view bytes =
      source_->peek(offset, std::min<std::uint64_t>(protozero::max_varint_length, end - offset));
  const char* cursor = bytes.data();
  try {
    const std::uint64_t value = protozero::decode_varint(&cursor, cursor + bytes.size());
    offset += cursor - bytes.data();
    return value;
  } catch (const protozero::end_of_buffer_exception&) {
    if (end == source_->size()) truncated(end, end + 1);
  } catch (const protozero::varint_too_long_exception&) {  // NOLINT(bugprone-empty-catch)
  }
  damaged(offset);
}

bool Message::next() {
  if (next_ == end_) return false;
  start_ = next_;
  const std::uint64_t key = read_varint(next_, end_);
  if (key > UINT32_MAX || key >> 3 == 0) damaged(start_);
  field_ = key >> 3;
  type_ = static_cast<WireType>(key & 7);

  std::uint64_t size = 0;
  if (type_ == WireType::varint) {
    std::uint64_t after = next_;
    read_varint(after, end_);
    size = after - next_;
  } else if (type_ == WireType::length_delimited) {
    size = read_varint(next_, end_);
  } else if (type_ == WireType::fixed32 || type_ == WireType::fixed64) {
    size = type_ == WireType::fixed32 ? 4 : 8;
  } else {
    damaged(start_);
  }
  if (size > end_ - next_) {
    if (end_ == source_->size() && size <= UINT32_MAX) truncated(end_, next_ + size);
    damaged(start_);
  }
  payload_ = {next_, size};
  next_ += size;
  return true;
}

void Message::expect(WireType type) const {
  if (type_ != type) damaged(payload_.offset);
}

std::int64_t Message::integer() const {
  expect(WireType::varint);
  std::uint64_t offset = payload_.offset;
  return static_cast<std::int64_t>(read_varint(offset, next_));
}

float Message::real() const {
  expect(WireType::fixed32);
  float value = 0;
  source_->copy(payload_.offset, std::as_writable_bytes(std::span(&value, 1)));
  return value;
}

Extent Message::bytes() const {
  expect(WireType::length_delimited);
  return payload_;
}

std::string Message::text() const {
  std::string text(bytes().size, '\0');
  source_->copy(payload_.offset, std::as_writable_bytes(std::span(text)));
  return text;
}

void Message::append_to(std::vector<std::int64_t>& values) const {
  if (type_ != WireType::varint) expect(WireType::length_delimited);
  for (std::uint64_t offset = payload_.offset; offset < next_;) {
    values.push_back(static_cast<std::int64_t>(read_varint(offset, next_)));
  }
}

void Message::append_to(std::vector<float>& values) const {
  if (type_ != WireType::fixed32) expect(WireType::length_delimited);
  if (payload_.size % sizeof(float) != 0) damaged(payload_.offset);
  const std::size_t before = values.size();
  values.resize(before + (payload_.size / sizeof(float)));
  source_->copy(payload_.offset, std::as_writable_bytes(std::span(values).subspan(before)));
}

void Source::append(Extent extent, std::string& destination) {
  destination.resize(destination.size() + extent.size);
  copy(extent.offset, std::as_writable_bytes(std::span(destination)).last(extent.size));
}

void append_number(std::string& message, std::uint32_t field, std::uint64_t number) {
  protozero::pbf_writer(message).add_uint64(field, number);
}

void append_bytes(std::string& message, std::uint32_t field, std::string_view bytes) {
  constexpr auto kType = static_cast<unsigned>(protozero::pbf_wire_type::length_delimited);
  protozero::write_varint(std::back_inserter(message), (field << 3) | kType);
  protozero::write_varint(std::back_inserter(message), bytes.size());
  message += bytes;
}

}  // namespace ferrule::onnx
