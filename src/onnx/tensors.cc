#include "onnx/tensors.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "base/arithmetic.h"
#include "base/errors.h"
#include "base/memory.h"
#include "base/shape.h"
#include "base/spans.h"
#include "onnx/foreign_files.h"
#include "ops/elements.h"
#include "ops/rules.h"
#include "ops/small_types.h"

namespace ferrule::onnx {
namespace {

/// The fields of a TensorProto that list elements.
enum ListField : std::uint8_t {
  kFloats = 4,
  kInt32s = 5,
  kStrings = 6,
  kInt64s = 7,
  kDoubles = 10,
  kUInt64s
};

ListField list_field(DataType type) {
  if (type == DataType::Float32 || type == DataType::Complex64) return kFloats;
  if (type == DataType::Float64 || type == DataType::Complex128) return kDoubles;
  if (type == DataType::Int64) return kInt64s;
  return type == DataType::UInt32 || type == DataType::UInt64 ? kUInt64s : kInt32s;
}

/// In a model, elements of fewer than 8 bits follow each other without gaps, the lowest bit first.
std::uint64_t byte_count(const TensorProto& proto) {
  return ceil_divide(checked_multiply(element_count(proto.shape), ops::element_bits(proto.type)),
                     8);
}

/// Gives each of the packed elements at the start of the tensor its own byte, the last one first.
void spread_out(Tensor& tensor) {
  const std::size_t bits = ops::element_bits(tensor.type());
  if (bits >= 8) return;
  const std::span<std::byte> bytes = tensor.bytes();
  const auto mask = static_cast<std::byte>((1 << bits) - 1);
  for (std::size_t i = bytes.size(); i-- > 0;) {
    const std::size_t shift = i * bits % 8;
    std::byte element = bytes[i * bits / 8] >> shift;
    if (shift + bits > 8) element |= bytes[(i * bits / 8) + 1] << (8 - shift);
    bytes[i] = element & mask;
  }
}

void expect_elements(const TensorProto& proto, std::size_t count) {
  if (std::cmp_equal(count, element_count(proto.shape))) return;
  invalid("{} {} has {} elements, and the model gives {}", type_name(proto.type),
          to_string(proto.shape), element_count(proto.shape), count);
}

void expect_bytes(const TensorProto& proto, std::uint64_t bytes) {
  if (bytes == byte_count(proto)) return;
  invalid("{} {} takes {} bytes, and the model gives {}", type_name(proto.type),
          to_string(proto.shape), byte_count(proto), bytes);
}

/// It shares the bytes, unless its elements are kept another way than they are stored.
Tensor from_stored(const TensorProto& proto, const Blob& stored) {
  expect_bytes(proto, stored.size);
  if (proto.type != DataType::Bool && ops::element_bits(proto.type) >= 8) {
    return Tensor::view(proto.type, proto.shape, stored.data.get(), stored.data);
  }
  Tensor tensor = returnable_tensor(proto.type, proto.shape);
  copy_range(stored.bytes(), tensor.bytes().begin());
  spread_out(tensor);
  return tensor;
}

std::optional<std::uint64_t> external_number(const TensorProto& proto, const std::string& key) {
  const auto found = proto.external_data.find(key);
  if (found == proto.external_data.end()) return std::nullopt;
  const std::string& text = found->second;
  int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size() || number < 0) {
    invalid("the {} of its external data is \"{}\", expected a count of bytes", key, text);
  }
  return number;
}

/// By the rules of Windows and of POSIX alike, so that a model is refused everywhere or nowhere.
bool leaves_folder(std::string location) {
  std::ranges::replace(location, '\\', '/');
  const bool has_drive = location.size() > 1 && location[1] == ':';
  return has_drive || location.starts_with('/') ||
         format("/{}/", location).find("/../") != std::string::npos;
}

std::filesystem::path external_location(const TensorProto& proto) {
  const auto found = proto.external_data.find("location");
  if (found == proto.external_data.end() || found->second.empty()) {
    invalid("its external data has no location");
  }
  const std::string& location = found->second;
  if (location.find('\0') != std::string::npos) invalid("its external data's name holds a NUL");
  if (leaves_folder(location)) {
    invalid("external data must lie inside the data folder, and \"{}\" is absolute or has \"..\"",
            location);
  }
  try {
    return std::u8string(location.begin(), location.end());
  } catch (const std::system_error&) {  // Windows's names are not bytes.
    invalid("the location of external data is not UTF-8");
  }
}

}  // namespace

void expect_supported(DataType type) {
  if (element_size(type) != 0) return;
  if (type == DataType::Undefined) unsupported("it has no element type, or is not a tensor");
  unsupported("its element type is {} (number {} in ONNX), which is not supported", type_name(type),
              static_cast<int>(type));
}

std::string storage_key(const TensorProto& proto) {
  if (!proto.is_external) return format("{}", proto.extent.offset);
  std::string key = format("{} {}", static_cast<int>(proto.type), to_string(proto.shape));
  for (const auto& [name, value] : proto.external_data) {
    key += format(" {}:{}={}:{}", name.size(), name, value.size(), value);
  }
  return key;
}

Blob to_stored(const Tensor& tensor) {
  const std::size_t bits = ops::element_bits(tensor.type());
  const std::size_t size = byte_count({.type = tensor.type(), .shape = tensor.shape()});
  const std::shared_ptr<std::byte> memory = allocate_returnable(size);
  const std::span<std::byte> stored(memory.get(), size);
  if (bits >= 8) {
    copy_range(tensor.bytes(), stored.begin());
    return {memory, size};
  }
  std::ranges::fill(stored, std::byte{});
  for (std::size_t i = 0; i < tensor.size(); ++i) {
    const std::byte element = tensor.bytes()[i] & static_cast<std::byte>((1 << bits) - 1);
    const std::size_t shift = i * bits % 8;
    stored[i * bits / 8] |= element << shift;
    if (shift + bits > 8) stored[(i * bits / 8) + 1] |= element >> (8 - shift);
  }
  return {memory, size};
}

TensorReader::TensorReader(Source& source, std::filesystem::path data_folder, const Files& files,
                           Cancellation cancelled)
    : source_(source), cancelled_(std::move(cancelled)), data_folder_(std::move(data_folder)) {
  for (const auto& [name, bytes] : files) {
    const std::filesystem::path path = std::u8string(name.begin(), name.end());
    files_.try_emplace(path.lexically_normal(), bytes);
  }
}

Tensor TensorReader::read(const TensorProto& proto) {
  expect_supported(proto.type);
  Tensor& tensor = tensors_[storage_key(proto)];
  if (tensor) return tensor;
  if (!proto.sparse_parts.empty()) return tensor = read_sparse(proto);
  if (proto.type == DataType::String) return tensor = read_strings(proto);
  tensor = proto.is_external || proto.raw_data ? from_stored(proto, read_as_stored(proto))
                                               : read_list(proto);
  if (tensor.type() == DataType::Bool) {
    // To read any other byte as a bool is undefined.
    for (std::byte& byte : tensor.bytes()) byte = std::min(byte, std::byte{1});
  }
  return tensor;
}

Blob TensorReader::read_as_stored(const TensorProto& proto) {
  stop_if(cancelled_);
  if (proto.is_external) return weights_ != nullptr ? find_weight(proto) : read_external(proto);
  if (proto.raw_data) return read_raw(*proto.raw_data);
  const auto listed = std::make_shared<const Tensor>(read_list(proto));
  return {{listed, listed->bytes().data()}, listed->bytes().size()};
}

Blob TensorReader::read_raw(Extent raw) {
  const std::shared_ptr<std::byte> memory = allocate_returnable(raw.size);
  source_.copy(raw.offset, {memory.get(), raw.size});
  return {memory, raw.size};
}

Blob TensorReader::find_weight(const TensorProto& proto) const {
  const std::uint64_t number = external_number(proto, "location").value_or(UINT64_MAX);
  if (number >= weights_->size()) invalid("it is none of the plan's {} weights", weights_->size());
  return (*weights_)[number];
}

/// The indices are a list of offsets, or a matrix with a row of coordinates for each element.
Tensor TensorReader::read_sparse(const TensorProto& proto) {
  const Tensor values = read(proto.sparse_parts[0]);
  Tensor dense(proto.type, proto.shape);
  if (values.size() == 0) return dense;
  const Tensor indices = read(proto.sparse_parts[1]);
  ops::expect_type(indices.type(), ops::Types::Integer, "its indices");
  const Shape bounds = indices.shape().size() == 2 ? proto.shape : Shape{std::ssize(dense)};
  if (indices.size() != values.size() * bounds.size()) {
    invalid("expected indices for {} values in {}, got {}", values.size(), to_string(proto.shape),
            describe(indices));
  }
  const std::vector<int64_t> coordinates = ops::widen<int64_t>(indices);
  const std::size_t size = element_size(proto.type);
  auto next = coordinates.begin();
  for (std::size_t i = 0; i < values.size(); ++i) {
    int64_t offset = 0;
    for (const int64_t bound : bounds) {
      const int64_t index = *next++;
      if (index < 0 || index >= bound)
        invalid("the index {} lies outside {}", index, to_string(bounds));
      offset = (offset * bound) + index;
    }
    std::memcpy(&dense.bytes()[offset * size], &values.bytes()[i * size], size);
  }
  return proto.type == DataType::String ? dense.clone() : dense;
}

Tensor TensorReader::read_strings(const TensorProto& proto) {
  if (proto.is_external || (proto.raw_data && proto.raw_data->size > 0)) {
    invalid("strings must be listed in string_data, and these are raw or external data");
  }
  std::vector<std::string> strings;
  for (Message m(source_, proto.extent); m.next();) {
    if (m.field() == kStrings) strings.push_back(m.text());
  }
  expect_elements(proto, strings.size());
  return Tensor::from(proto.shape, strings);
}

Tensor TensorReader::read_list(const TensorProto& proto) {
  const ListField field = list_field(proto.type);
  const bool is_real = field == kFloats || field == kDoubles;
  const std::size_t size = element_size(proto.type);
  std::vector<Extent> reals;
  std::vector<int64_t> integers;
  std::uint64_t real_bytes = 0;
  for (Message m(source_, proto.extent); m.next();) {
    if (m.field() != field) continue;
    if (is_real) {
      real_bytes += reals.emplace_back(m.payload()).size;
    } else {
      m.append_to(integers);
    }
  }
  // A list has one entry for each element of 6 bits, and one for each packed byte of fewer.
  const bool is_six_bits = ops::element_bits(proto.type) == 6;
  if (is_six_bits) {
    expect_elements(proto, integers.size());
    for (int64_t& integer : integers) integer &= 0x3F;
  } else {
    expect_bytes(proto, real_bytes + (integers.size() * size));
  }

  Tensor tensor = returnable_tensor(proto.type, proto.shape);
  std::byte* next = tensor.bytes().data();
  for (const Extent& extent : reals) {
    source_.copy(extent.offset, {next, extent.size});
    next += extent.size;
  }
  for (const int64_t& integer : integers) {
    std::memcpy(next, &integer, size);  // The low bytes come first.
    next += size;
  }
  if (!is_six_bits) spread_out(tensor);
  return tensor;
}

Blob TensorReader::read_external(const TensorProto& proto) {
  expect_supported(proto.type);
  const std::filesystem::path location = external_location(proto);
  const auto in_memory = files_.find(location.lexically_normal());
  const bool is_in_memory = in_memory != files_.end();
  if (!is_in_memory && data_folder_.empty()) {
    fail(ErrorCode::NotFound,
         "it is in the external file \"{}\"; load the model by its path, or set data_folder",
         display(location));
  }
  if (const auto length = external_number(proto, "length")) expect_bytes(proto, *length);
  const std::uint64_t offset = external_number(proto, "offset").value_or(0);
  const std::uint64_t needed = offset + byte_count(proto);
  const std::filesystem::path path = is_in_memory ? location : join(data_folder_, location);
  const auto where = [&] {
    return format("external data \"{}\", which needs at least {} bytes", display(path), needed);
  };
  return in_context(where, [&] {
    Source data = is_in_memory ? Source(in_memory->second) : Source(open(path));
    if (data.size() < needed) invalid("it has {}; download or copy it again", data.size());
    const std::shared_ptr<std::byte> memory = allocate_returnable(byte_count(proto));
    data.copy(offset, {memory.get(), byte_count(proto)});
    return Blob{memory, byte_count(proto)};
  });
}

File& TensorReader::open(const std::filesystem::path& path) {
  if (open_file_ && path == open_path_) return *open_file_;
  File file(path);
  Source head(file);
  refuse_placeholder(head);
  open_path_ = path;
  return open_file_.emplace(std::move(file));
}

}  // namespace ferrule::onnx
