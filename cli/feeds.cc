#include "feeds.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <random>

#include "commands.h"
#include "npy.h"
#include "text.h"

namespace ferrule::cli {
namespace {

bool has_input(const ModelInfo& info, std::string_view name) {
  return std::ranges::find(info.inputs, name, &TensorInfo::name) != info.inputs.end();
}

std::string input_names(const ModelInfo& info) {
  std::string names;
  for (const TensorInfo& input : info.inputs) {
    names += formatted("{}\"{}\"", names.empty() ? "" : ", ", input.name);
  }
  return names.empty() ? "none" : names;
}

/// The sizes in "1x3x640x640"; none in "".
std::optional<Shape> parse_sizes(std::string_view text) {
  Shape shape;
  const char* const end = text.data() + text.size();
  for (const char* at = text.data(); at != end;) {
    if (!shape.empty() && *at++ != 'x') return std::nullopt;
    const auto [next, error] = std::from_chars(at, end, shape.emplace_back());
    if (error != std::errc() || shape.back() < 0) return std::nullopt;
    at = next;
  }
  return shape;
}

/// The sizes that `shapes` gives to the model's named axes.
std::map<std::string, std::int64_t> named_sizes(const ModelInfo& info,
                                                const std::map<std::string, Shape>& shapes) {
  std::map<std::string, std::int64_t> sizes;
  for (const auto& [name, type, axes] : info.inputs) {
    const auto given = shapes.find(name);
    if (given == shapes.end() || !axes || axes->size() != given->second.size()) continue;
    for (std::size_t i = 0; i < axes->size(); ++i) {
      if (!(*axes)[i].name.empty()) sizes.emplace((*axes)[i].name, given->second[i]);
    }
  }
  return sizes;
}

Shape default_shape(const TensorInfo& input, const std::map<std::string, std::int64_t>& named) {
  if (holds_maps(input.type)) return {};
  if (!input.shape) fail("input \"{}\" has no declared shape: give it with --shapes", input.name);
  Shape shape;
  bool guessed = false;
  for (const auto& [size, name] : *input.shape) {
    const bool known = named.contains(name);
    guessed |= !size && !known;
    shape.push_back(size.value_or(known ? named.at(name) : 1));
  }
  if (guessed) {
    report("warning", formatted("input \"{}\" is {}; a dynamic axis is 1 unless --shapes sets it",
                                input.name, describe(input)));
  }
  return shape;
}

}  // namespace

std::vector<InputFile> parse_input_files(const ModelInfo& info,
                                         const std::vector<std::string>& words) {
  std::vector<InputFile> files;
  const auto is_given = [&](const std::string& name) {
    return std::ranges::find(files, name, &InputFile::name) != files.end();
  };
  std::vector<std::string> unnamed;
  for (const std::string& word : words) {
    const std::size_t equals = word.find('=');
    const std::string name = word.substr(0, equals);
    if (equals == std::string::npos || std::filesystem::exists(word)) {
      unnamed.push_back(word);
    } else if (is_given(name)) {
      fail("input \"{}\" is given twice", name);
    } else {
      files.push_back({name, word.substr(equals + 1)});
    }
  }
  for (const std::string& path : unnamed) {
    const auto next = std::ranges::find_if_not(info.inputs, is_given, &TensorInfo::name);
    if (next == info.inputs.end()) {
      fail("no input is left for {}: the model's are {}", path, input_names(info));
    }
    files.push_back({next->name, path});
  }
  return files;
}

Feeds read_feeds(const std::vector<InputFile>& files) {
  Feeds feeds;
  for (const auto& [name, path] : files) feeds[name] = read_npy(path);
  return feeds;
}

std::map<std::string, Shape> parse_shapes(const ModelInfo& info,
                                          const std::vector<std::string>& words) {
  std::map<std::string, Shape> shapes;
  for (const std::string& word : words) {
    const std::size_t colon = word.rfind(':');  // The name may have colons too.
    const bool named = colon != std::string::npos;
    const std::optional<Shape> shape = parse_sizes(named ? word.substr(colon + 1) : word);
    if (!shape || (!named && info.inputs.size() != 1)) {
      throw UsageError(formatted("--shapes: expected NAME:1x3x640x640, got \"{}\"", word));
    }
    const std::string name = named ? word.substr(0, colon) : info.inputs[0].name;
    if (!has_input(info, name)) {
      fail("--shapes: there is no input \"{}\": the model's are {}", name, input_names(info));
    }
    shapes[name] = *shape;
  }
  return shapes;
}

Tensor made_up_tensor(DataType type, const Shape& shape, std::uint32_t seed) {
  const DataType item = item_type(type);
  if (is_optional(type)) return Tensor::optional(item, made_up_tensor(item, shape, seed));
  if (is_sequence(type)) {
    return Tensor::sequence(
        item, {made_up_tensor(item, shape, seed), made_up_tensor(item, shape, seed + 1)});
  }
  if (is_map(type)) {
    return Tensor::map(made_up_tensor(key_type(type), {1}, seed), made_up_tensor(item, {1}, seed));
  }
  Tensor tensor(type, shape);
  std::minstd_rand random(seed + 1);
  const auto fraction = [&] { return static_cast<float>(random() % 65536) / 65536; };
  // For the 16-bit types, any bits below those of 1 are a number from 0 to 1.
  const auto bits_below = [&](unsigned one) { return static_cast<std::uint16_t>(random() % one); };
  switch (type) {
    case DataType::Float32:
      std::ranges::generate(tensor.data<float>(), fraction);
      break;
    case DataType::Float64:
      std::ranges::generate(tensor.data<double>(), fraction);
      break;
    case DataType::Float16:
      for (Float16& value : tensor.data<Float16>()) value.bits = bits_below(0x3C00);
      break;
    case DataType::BFloat16:
      for (BFloat16& value : tensor.data<BFloat16>()) value.bits = bits_below(0x3F80);
      break;
    case DataType::String:
      std::ranges::fill(tensor.data<std::string_view>(), "1");
      break;
    default:
      static_assert(std::endian::native == std::endian::little);
      for (std::size_t i = 0; i < tensor.size(); ++i) {
        tensor.bytes()[i * element_size(type)] = std::byte{1};
      }
  }
  return tensor;
}

void complete_feeds(const ModelInfo& info, std::map<std::string, Shape> shapes, Feeds& feeds) {
  for (const auto& [name, tensor] : feeds) {
    if (shapes.emplace(name, tensor.shape()).first->second != tensor.shape()) {
      fail("--shapes disagrees with the file for \"{}\", which is {}", name,
           type_and_shape(tensor));
    }
  }
  const std::map<std::string, std::int64_t> named = named_sizes(info, shapes);
  std::uint32_t seed = 0;
  for (const TensorInfo& input : info.inputs) {
    if (feeds.contains(input.name)) continue;
    const Shape shape =
        shapes.contains(input.name) ? shapes[input.name] : default_shape(input, named);
    feeds[input.name] = made_up_tensor(input.type, shape, seed++);
  }
}

}  // namespace ferrule::cli
