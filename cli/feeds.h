#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "ferrule/session.h"

namespace ferrule::cli {

struct InputFile {
  std::string name;
  std::string path;
};

/// Each word is "NAME=FILE", or a file alone for the first input that no other word is for.
std::vector<InputFile> parse_input_files(const ModelInfo& info,
                                         const std::vector<std::string>& words);

Feeds read_feeds(const std::vector<InputFile>& files);

/// Each word is "NAME:1x3x640x640". The name may be left out if the model has one input.
std::map<std::string, Shape> parse_shapes(const ModelInfo& info,
                                          const std::vector<std::string>& words);

/// Floats from 0 to 1, and otherwise ones, which are valid as indices and masks alike. A sequence
/// gets two items of that shape, and a map one entry.
Tensor made_up_tensor(DataType type, const Shape& shape, std::uint32_t seed);

/// Such an input needs no shape.
constexpr bool holds_maps(DataType type) { return key_type(type) != DataType::Undefined; }

/// Makes up every input that `feeds` lacks. A dynamic axis is as `shapes` says, else as the axis of
/// the same name in another input, else 1, with a warning.
void complete_feeds(const ModelInfo& info, std::map<std::string, Shape> shapes, Feeds& feeds);

}  // namespace ferrule::cli
