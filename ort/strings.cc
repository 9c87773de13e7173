// Tensors of strings.
#include <algorithm>

#include "ort/status.h"
#include "ort/value.h"

namespace ferrule::ort {
namespace {

std::vector<std::string>& strings_of(const OrtValue& value) {
  if (!expect_tensor(value).strings) invalid("expected strings, got ", type_name(value.type));
  return *value.strings;
}

std::string& string_at(const OrtValue& value, size_t index) {
  return item_at(strings_of(value), index);
}

char* room_for(size_t needed, void* buffer, size_t size) {
  if (size < needed) invalid("expected room for ", needed, " bytes, got ", size);
  return array_of("bytes", static_cast<char*>(buffer), needed).data();
}

}  // namespace

void FillStringTensor(OrtValue& value, Names texts, size_t count) {
  std::vector<std::string>& strings = strings_of(value);
  if (count != strings.size()) invalid("expected ", strings.size(), " strings, got ", count);
  std::ranges::copy(pointers_to("strings", texts, count), strings.begin());
}

void FillStringTensorElement(OrtValue& value, Text text, size_t index) {
  string_at(value, index) = text;
}

void GetResizedStringTensorElementBuffer(OrtValue& value, size_t index, size_t size, char*& out) {
  std::string& text = string_at(value, index);
  text.resize(size);
  out = text.data();
}

void GetStringTensorDataLength(const OrtValue& value, size_t& out) {
  out = 0;
  for (const std::string& text : strings_of(value)) out += text.size();
}

void GetStringTensorContent(const OrtValue& value, void* buffer, size_t size, size_t* offsets,
                            size_t count) {
  const std::vector<std::string>& strings = strings_of(value);
  if (count != strings.size()) invalid("expected ", strings.size(), " offsets, got ", count);
  size_t needed = 0;
  GetStringTensorDataLength(value, needed);
  char* const first = room_for(needed, buffer, size);
  char* next = first;
  auto text = strings.begin();
  for (size_t& offset : array_of("offsets", offsets, count)) {
    offset = static_cast<size_t>(next - first);
    next += text->copy(next, text->size());
    ++text;
  }
}

void GetStringTensorElementLength(const OrtValue& value, size_t index, size_t& out) {
  out = string_at(value, index).size();
}

void GetStringTensorElement(const OrtValue& value, size_t size, size_t index, void* buffer) {
  const std::string& text = string_at(value, index);
  text.copy(room_for(text.size(), buffer, size), text.size());
}

}  // namespace ferrule::ort
