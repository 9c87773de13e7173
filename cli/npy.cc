#include "npy.h"

#include <utf8.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstring>
#include <fstream>
#include <iterator>

#include "text.h"

namespace ferrule::cli {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x93NUMPY";

constexpr std::array kTypes = {
    DataType::Bool,   DataType::Float16, DataType::Float32,   DataType::Float64,   DataType::Int8,
    DataType::Int16,  DataType::Int32,   DataType::Int64,     DataType::UInt8,     DataType::UInt16,
    DataType::UInt32, DataType::UInt64,  DataType::Complex64, DataType::Complex128};

/// Such as "f4": the name's first letter and the size.
std::string type_code(DataType type) {
  return formatted("{}{}", type_name(type)[0], element_size(type));
}

std::string_view characters(const Tensor& tensor) {
  return {reinterpret_cast<const char*>(tensor.bytes().data()), tensor.bytes().size()};
}

struct Header {
  DataType type = DataType::Undefined;
  std::size_t width = 0;  ///< The bytes of an element.
  std::size_t word = 0;   ///< Those of each number or character in it.
  bool big_endian = false;
  bool column_major = false;
  Shape shape;
};

/// The Python dict that is the header, from the value of `key` on. Other writers than NumPy space
/// and quote it in their own ways.
std::string_view value_of(std::string_view header, std::string_view key) {
  std::size_t at =
      std::min(header.find(formatted("'{}'", key)), header.find(formatted("\"{}\"", key)));
  if (at != std::string_view::npos) at = header.find_first_not_of(": \t", at + key.size() + 2);
  if (at == std::string_view::npos) fail("its header has no '{}'", key);
  return header.substr(at);
}

/// What the quotes or the round brackets of that value hold.
std::string_view field(std::string_view header, std::string_view key) {
  const std::string_view value = value_of(header, key);
  if (value.starts_with('[')) fail("expected numbers, bools or strings, got records or a list");
  const std::size_t last = value.find(value[0] == '(' ? ')' : value[0], 1);
  if (value.find_first_of("('\"") != 0 || last == std::string_view::npos) {
    fail("its header has no valid '{}'", key);
  }
  return value.substr(1, last - 1);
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

/// From a code such as "f4", or "S5" and "U5" for strings of five bytes or characters.
void parse_type(std::string_view code, Header& header) {
  for (const DataType type : kTypes) {
    if (code != type_code(type)) continue;
    header.type = type;
    header.width = element_size(type);
    header.word = header.width / (code.starts_with('c') ? 2 : 1);
  }
  if (!code.starts_with('S') && !code.starts_with('U')) return;
  std::uint32_t length = 0;
  const auto [end, error] = std::from_chars(code.data() + 1, code.data() + code.size(), length);
  if (error != std::errc() || end != code.data() + code.size() || length == 0) return;
  header.type = DataType::String;
  header.word = code.starts_with('U') ? 4 : 1;
  header.width = header.word * length;
}

Header parse_header(std::string_view text) {
  Header header;
  const std::string_view code = field(text, "descr");
  if (code.find_first_of("<>|=") == 0) parse_type(code.substr(1), header);
  if (header.type == DataType::Undefined)
    fail("expected numbers, bools or strings, got type '{}'", code);
  header.big_endian = code.starts_with('>');
  const std::string_view order = value_of(text, "fortran_order");
  header.column_major = order.starts_with("True");
  if (!header.column_major && !order.starts_with("False")) {
    fail("its header has no valid 'fortran_order'");
  }
  header.shape = parse_shape(field(text, "shape"));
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

std::string to_utf8(std::string_view utf32) {
  std::string text;
  for (; !utf32.empty(); utf32.remove_prefix(4)) {
    std::uint32_t code = 0;
    std::memcpy(&code, utf32.data(), 4);
    if (code > 0x10FFFF) fail("its text has the code {}, which is no character", code);
    utf8::unchecked::append(code, std::back_inserter(text));
  }
  return text;
}

/// Each string is padded with zeros to the header's width.
Tensor unpadded_strings(const Header& header, std::string_view data) {
  std::vector<std::string> strings;
  for (; !data.empty(); data.remove_prefix(header.width)) {
    const std::string_view padded = data.substr(0, header.width);
    std::string& text =
        strings.emplace_back(header.word == 4 ? to_utf8(padded) : std::string(padded));
    text.resize(text.find_last_not_of('\0') + 1);
  }
  return Tensor::from(header.shape, strings);
}

Tensor read_array(const std::filesystem::path& path) {
  std::error_code error;
  const std::uintmax_t file_size = std::filesystem::file_size(path, error);
  if (error) fail("{}", error.message());
  std::ifstream file(path, std::ios::binary);
  if (!file) fail("cannot be read");
  const Header header = read_header(file);

  // In floating point, which cannot overflow, and before any memory is taken.
  auto needed = static_cast<double>(header.width);
  for (const std::int64_t size : header.shape) needed *= static_cast<double>(size);
  const std::uintmax_t held = file_size - file.tellg();
  // More would be a second array, or line ends that a transfer as text has put among the numbers.
  if (needed != static_cast<double>(held)) fail("expected {} bytes of data, got {}", needed, held);

  const bool is_text = header.type == DataType::String;
  Tensor tensor = is_text ? Tensor(DataType::UInt8, {static_cast<std::int64_t>(needed)})
                          : Tensor::uninitialized(header.type, header.shape);
  const std::span<std::byte> bytes = tensor.bytes();
  if (!file.read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes))) fail("cannot be read");
  if (header.big_endian) {
    for (std::size_t i = 0; i < bytes.size(); i += header.word)
      std::ranges::reverse(bytes.subspan(i, header.word));
  }
  if (header.type == DataType::Bool) {
    for (std::byte& value : bytes) value = static_cast<std::byte>(value != std::byte{0});
  }
  if (is_text) tensor = unpadded_strings(header, characters(tensor));
  if (!header.column_major) return tensor;
  return is_text ? row_major(tensor).clone() : row_major(tensor);
}

Tensor widened(const Tensor& halves) {
  Tensor floats = Tensor::uninitialized(DataType::Float32, halves.shape());
  std::ranges::transform(halves.data<BFloat16>(), floats.data<float>().begin(), [](BFloat16 half) {
    return std::bit_cast<float>(std::uint32_t{half.bits} << 16);
  });
  return floats;
}

void write_array(OutputFile& file, std::string_view code, const Shape& shape,
                 std::string_view data) {
  std::string sizes;
  for (const std::int64_t size : shape) sizes += formatted("{}, ", size);
  std::string header =
      formatted("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}), }}", code, sizes);

  // The header ends with a newline, after spaces that start the data at a multiple of 64 bytes.
  constexpr std::size_t kBeforeHeader = kMagic.size() + 4;
  header.append(63 - (kBeforeHeader + header.size()) % 64, ' ') += '\n';
  const std::string version_and_length = {1, 0, static_cast<char>(header.size() % 256),
                                          static_cast<char>(header.size() / 256)};
  file.write(std::string(kMagic) + version_and_length + header);
  file.write(data);
}

void write_strings(OutputFile& file, const Tensor& tensor) {
  std::size_t width = 1;
  for (const std::string_view text : tensor.data<std::string_view>())
    width = std::max(width, text.size());
  std::string data;
  for (const std::string_view text : tensor.data<std::string_view>())
    data.append(text).append(width - text.size(), '\0');
  write_array(file, formatted("S{}", width), tensor.shape(), data);
}

}  // namespace

Tensor read_npy(const std::filesystem::path& path) {
  try {
    return read_array(path);
  } catch (const Error& error) {
    fail("{}: {}", path.string(), error.what());
  }
}

void write_npy(OutputFile& file, const Tensor& tensor) {
  if (tensor.type() == DataType::String) return write_strings(file, tensor);
  const Tensor array = tensor.type() == DataType::BFloat16 ? widened(tensor) : tensor;
  const bool is_numpys = std::ranges::find(kTypes, array.type()) != kTypes.end();
  write_array(file, type_code(is_numpys ? array.type() : DataType::UInt8), array.shape(),
              characters(array));
}

}  // namespace ferrule::cli
