#include "npy.h"

#include <array>
#include <bit>
#include <charconv>
#include <cstring>
#include <fstream>

#include "files.h"
#include "text.h"

namespace ferrule::cli {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x93NUMPY";

constexpr std::array kTypes = {DataType::Bool,    DataType::Float16, DataType::Float32,
                               DataType::Float64, DataType::Int8,    DataType::Int16,
                               DataType::Int32,   DataType::Int64,   DataType::UInt8,
                               DataType::UInt16,  DataType::UInt32,  DataType::UInt64};

/// Such as "f4": the name's first letter and the size.
std::string type_code(DataType type) {
  return formatted("{}{}", type_name(type)[0], element_size(type));
}

struct Header {
  DataType type = DataType::Undefined;
  bool big_endian = false;
  bool column_major = false;
  Shape shape;
};

/// What stands between `open` and `close` after `key`, in the Python dict that is the header.
std::string_view field(std::string_view header, std::string_view key, char open, char close) {
  const std::size_t start = header.find(formatted("'{}':", key));
  if (start != std::string_view::npos) {
    header.remove_prefix(start + key.size() + 3);
    const std::size_t first = header.find(open);
    const std::size_t last = header.find(close, first + 1);
    if (first != std::string_view::npos && last != std::string_view::npos) {
      return header.substr(first + 1, last - first - 1);
    }
  }
  fail("its header has no valid '{}'", key);
}

Shape parse_shape(std::string_view sizes) {
  Shape shape;
  for (std::size_t at = 0; (at = sizes.find_first_not_of(", ", at)) != std::string_view::npos;) {
    std::int64_t& size = shape.emplace_back();
    const auto [end, error] = std::from_chars(&sizes[at], sizes.data() + sizes.size(), size);
    if (error != std::errc() || size < 0) fail("its shape ({}) is not valid", sizes);
    at = end - sizes.data();
  }
  return shape;
}

Header parse_header(std::string_view text) {
  Header header;
  const std::string_view code = field(text, "descr", '\'', '\'');
  for (const DataType type : kTypes) {
    if (!code.empty() && code.substr(1) == type_code(type)) header.type = type;
  }
  if (header.type == DataType::Undefined) fail("expected numbers or bools, got type '{}'", code);
  header.big_endian = code.starts_with('>');
  header.column_major = text.find("'fortran_order': True") != std::string_view::npos;
  header.shape = parse_shape(field(text, "shape", '(', ')'));
  return header;
}

Header read_header(std::istream& file) {
  std::array<char, kMagic.size() + 2> start{};
  file.read(start.data(), start.size());
  if (!std::string_view(start.data(), start.size()).starts_with(kMagic)) {
    fail("expected a .npy file, as numpy.save writes");
  }
  const bool is_version_1 = start[kMagic.size()] == 1;
  std::uint32_t length = 0;
  file.read(reinterpret_cast<char*>(&length), is_version_1 ? 2 : 4);
  if (length > UINT16_MAX) fail("its header claims {} bytes", length);
  std::string text(length, ' ');
  if (!file.read(text.data(), length)) fail("it ends within its header");
  return parse_header(text);
}

Tensor row_major(const Tensor& columns) {
  const Shape& shape = columns.shape();
  const std::size_t width = element_size(columns.type());
  Tensor rows = Tensor::uninitialized(columns.type(), shape);
  for (std::size_t from = 0; from < columns.size(); ++from) {
    std::size_t to = 0;
    std::size_t rest = from;
    for (const std::int64_t size : shape) {
      to = to * size + rest % size;
      rest /= size;
    }
    std::memcpy(&rows.bytes()[to * width], &columns.bytes()[from * width], width);
  }
  return rows;
}

Tensor read_array(const std::filesystem::path& path) {
  std::error_code error;
  const std::uintmax_t file_size = std::filesystem::file_size(path, error);
  if (error) fail("{}", error.message());
  std::ifstream file(path, std::ios::binary);
  if (!file) fail("cannot be read");
  const Header header = read_header(file);

  // In floating point, which cannot overflow, and before any memory is taken.
  const std::size_t width = element_size(header.type);
  auto needed = static_cast<double>(width);
  for (const std::int64_t size : header.shape) needed *= static_cast<double>(size);
  const std::uintmax_t held = file_size - file.tellg();
  if (needed > static_cast<double>(held)) fail("expected {} bytes of data, got {}", needed, held);

  Tensor tensor = Tensor::uninitialized(header.type, header.shape);
  const std::span<std::byte> bytes = tensor.bytes();
  if (!file.read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes))) fail("cannot be read");
  if (header.big_endian) {
    for (std::size_t i = 0; i < bytes.size(); i += width)
      std::ranges::reverse(bytes.subspan(i, width));
  }
  if (header.type == DataType::Bool) {
    for (std::byte& value : bytes) value = static_cast<std::byte>(value != std::byte{0});
  }
  return header.column_major ? row_major(tensor) : tensor;
}

Tensor widened(const Tensor& halves) {
  Tensor floats = Tensor::uninitialized(DataType::Float32, halves.shape());
  std::ranges::transform(halves.data<BFloat16>(), floats.data<float>().begin(), [](BFloat16 half) {
    return std::bit_cast<float>(std::uint32_t{half.bits} << 16);
  });
  return floats;
}

}  // namespace

Tensor read_npy(const std::filesystem::path& path) {
  try {
    return read_array(path);
  } catch (const Error& error) {
    fail("{}: {}", path.string(), error.what());
  }
}

void write_npy(const std::filesystem::path& path, const Tensor& tensor) {
  const Tensor array = tensor.type() == DataType::BFloat16 ? widened(tensor) : tensor;
  std::string sizes;
  for (const std::int64_t size : array.shape()) sizes += formatted("{}, ", size);
  std::string header = formatted("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}), }}",
                                 type_code(array.type()), sizes);

  // The header ends with a newline, after spaces that start the data at a multiple of 64 bytes.
  constexpr std::size_t kBeforeHeader = kMagic.size() + 4;
  header.append(63 - (kBeforeHeader + header.size()) % 64, ' ') += '\n';
  const std::string version_and_length = {1, 0, static_cast<char>(header.size() % 256),
                                          static_cast<char>(header.size() / 256)};
  const std::string_view data(reinterpret_cast<const char*>(array.bytes().data()),
                              array.bytes().size());
  write_file(path, {kMagic, version_and_length, header, data});
}

}  // namespace ferrule::cli
