#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ferrule/device.h"
#include "ferrule/model_info.h"
#include "ferrule/placement.h"
#include "results.h"

/// All the JSON that the program writes. Scripts read it, so fields are added and never changed.
namespace ferrule::cli {

void print_json(const ModelInfo& info, const std::optional<std::vector<StepPlacement>>& steps);
void print_json(const std::vector<DeviceStatus>& devices, const std::string& best);
void print_json(const Benchmark& benchmark);

/// Without a line's end. A video alone has a line only for its error.
std::string json_line(const PictureResult& result);
std::string json_line(const VideoResult& video, const Frame& frame);
std::string json_line(const VideoResult& video);

/// As one array.
void print_json(const std::vector<std::string>& lines);

}  // namespace ferrule::cli
