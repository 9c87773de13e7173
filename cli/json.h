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
void print_json(const std::vector<PictureResult>& results);
void print_json(const Benchmark& benchmark);

/// Without a line's end.
std::string json_line(const PictureResult& result);

}  // namespace ferrule::cli
