#include "onnx/flatbuffer.h"

#include <bit>

#include "base/errors.h"

namespace ferrule::onnx {

static_assert(std::endian::native == std::endian::little);

FlatBuffer::FlatBuffer(std::string_view bytes)
    : bytes_(bytes), allowance_(uint64_t{16} * bytes.size()) {}

FlatTable FlatBuffer::root() { return {this, follow(0)}; }

std::string_view FlatBuffer::read(uint64_t position, uint64_t size) {
  if (position > bytes_.size() || size > bytes_.size() - position) {
    invalid("the .ort model is cut short or damaged: it has {} bytes, and refers to {} at {}",
            bytes_.size(), size, position);
  }
  if (size > allowance_) invalid("the .ort model is damaged: its parts repeat without end");
  allowance_ -= size;
  return bytes_.substr(position, size);
}

uint64_t FlatTable::find(int field) const {
  // A table starts with the distance back to its layout: two sizes, then an offset for each field.
  const uint64_t layout = position_ - static_cast<uint64_t>(buffer_->number_at<int32_t>(position_));
  const uint64_t entry = 4 + 2 * static_cast<uint64_t>(field);
  if (entry + 2 > buffer_->number_at<uint16_t>(layout)) return 0;
  const uint16_t offset = buffer_->number_at<uint16_t>(layout + entry);
  return offset != 0 ? position_ + offset : 0;
}

std::string_view FlatTable::bytes(int field, size_t element_size) const {
  const uint64_t position = find(field);
  return position != 0 ? buffer_->array_at(buffer_->follow(position), element_size) : "";
}

std::vector<uint64_t> FlatTable::targets(int field) const {
  const uint64_t position = find(field);
  if (position == 0) return {};
  const uint64_t vector = buffer_->follow(position);
  std::vector<uint64_t> found(buffer_->array_at(vector, 4).size() / 4);
  for (size_t i = 0; i < found.size(); ++i) found[i] = buffer_->follow(vector + 4 + 4 * i);
  return found;
}

std::vector<std::string_view> FlatTable::texts(int field) const {
  std::vector<std::string_view> found;
  for (const uint64_t position : targets(field)) found.push_back(buffer_->array_at(position, 1));
  return found;
}

std::optional<FlatTable> FlatTable::table(int field) const {
  const uint64_t position = find(field);
  if (position == 0) return std::nullopt;
  return FlatTable(buffer_, buffer_->follow(position));
}

std::vector<FlatTable> FlatTable::tables(int field) const {
  std::vector<FlatTable> found;
  for (const uint64_t position : targets(field)) found.push_back({buffer_, position});
  return found;
}

}  // namespace ferrule::onnx
