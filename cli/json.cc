#include "json.h"

#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "text.h"

namespace ferrule::cli {
namespace {

using Json = nlohmann::ordered_json;

/// A model's text and a file's name need not be UTF-8.
std::string dump(const Json& json, int indent = 2) {
  return printable_json(json.dump(indent, ' ', false, Json::error_handler_t::replace));
}

template <class Range, class Convert>
Json array_of(const Range& range, const Convert& convert) {
  Json array = Json::array();
  for (const auto& each : range) array.push_back(convert(each));
  return array;
}

Json axis_json(const Dimension& axis) {
  if (axis.size) return *axis.size;
  return axis.name.empty() ? Json() : Json(axis.name);
}

Json tensor_json(const TensorInfo& tensor) {
  return {{"name", tensor.name},
          {"type", describe(tensor.type)},
          {"shape", tensor.shape ? array_of(*tensor.shape, axis_json) : Json()}};
}

/// As COCO has it: the lengths of the runs that are not covered and covered, in turns, down the
/// columns of the picture.
Json mask_json(const Mask& mask, int width, int height) {
  std::vector<std::int64_t> counts;
  std::int64_t start = 0;
  const auto mark = [&](std::int64_t place, bool is_covered) {
    if (is_covered == (counts.size() % 2 != 0)) return;
    counts.push_back(place - std::exchange(start, place));
  };
  for (int x = 0; x < mask.width; ++x) {
    const std::int64_t top = std::int64_t{mask.left + x} * height + mask.top;
    for (int y = 0; y < mask.height; ++y) {
      mark(top + y, mask.pixels[static_cast<std::size_t>(y) * mask.width + x] != 0);
    }
    if (mask.height != height || x + 1 == mask.width) mark(top + mask.height, false);
  }
  const std::int64_t area = std::int64_t{width} * height;
  if (start != area) counts.push_back(area - start);
  return {{"size", {height, width}}, {"counts", counts}};
}

Json detection_json(const Detection& detection, int width, int height) {
  const auto [left, top, right, bottom] = detection.box;
  Json json = {{"name", detection.name},
               {"class", detection.label},
               {"score", detection.score},
               {"box", {left, top, right, bottom}}};
  for (const auto [x, y, score] : detection.keypoints) json["keypoints"].push_back({x, y, score});
  if (detection.mask) json["mask"] = mask_json(*detection.mask, width, height);
  if (const auto& box = detection.rotated_box) {
    json["rotated_box"] = {box->x, box->y, box->width, box->height, box->angle};
    for (const auto [x, y] : box->corners()) json["corners"].push_back({x, y});
  }
  return json;
}

/// Adds the fields that pictures and frames share, and makes the line.
std::string line_with(Json json, const std::string& saved_as, int width, int height,
                      const std::vector<Detection>& detections) {
  json["saved_as"] = saved_as.empty() ? Json() : Json(saved_as);
  json["width"] = width;
  json["height"] = height;
  json["detections"] = array_of(
      detections, [&](const Detection& each) { return detection_json(each, width, height); });
  return dump(json, -1);
}

Json feed_json(const Feeds::value_type& feed) {
  const auto& [name, tensor] = feed;
  return {{"name", name}, {"type", describe(tensor.type())}, {"shape", tensor.shape()}};
}

Json step_json(const Cost& step) {
  return {{"node", step.node}, {"kernel", step.kernel}, {"shapes", step.shapes},
          {"ms", step.ms},     {"flop", step.flop},     {"gflops", step.gflops()}};
}

Json kernel_json(const Cost& total) {
  return {{"kernel", total.kernel},
          {"steps", total.steps},
          {"ms", total.ms},
          {"flop", total.flop},
          {"gflops", total.gflops()}};
}

Json placement_json(const StepPlacement& step) {
  return {{"node", step.node},
          {"op", step.op},
          {"kernel", step.kernel},
          {"device", step.device},
          {"bytes", step.bytes}};
}

Json device_json(const DeviceStatus& device) {
  return {{"name", device.name}, {"description", device.description}, {"problem", device.problem}};
}

}  // namespace

void print_json(const std::vector<DeviceStatus>& devices, const std::string& best) {
  print_lines(dump({{"devices", array_of(devices, device_json)}, {"auto", best}}));
}

void print_json(const ModelInfo& info, const std::optional<std::vector<StepPlacement>>& steps) {
  Json json = {{"inputs", array_of(info.inputs, tensor_json)},
               {"outputs", array_of(info.outputs, tensor_json)},
               {"metadata", info.metadata},
               {"producer_name", info.producer_name},
               {"producer_version", info.producer_version},
               {"domain", info.domain},
               {"description", info.description},
               {"graph_name", info.graph_name},
               {"graph_description", info.graph_description},
               {"model_version", info.model_version},
               {"ir_version", info.ir_version},
               {"opsets", info.opsets},
               {"operators", info.operators}};
  if (steps) json["steps"] = array_of(*steps, placement_json);
  print_lines(dump(json));
}

std::string json_line(const PictureResult& result) {
  if (!result.error.empty())
    return dump({{"picture", result.picture}, {"error", result.error}}, -1);
  return line_with({{"picture", result.picture}}, result.saved_as, result.width, result.height,
                   result.detections);
}

std::string json_line(const VideoResult& video, const Frame& frame) {
  return line_with({{"video", video.video},
                    {"frame", frame.number},
                    {"time", std::round(frame.time * 1e6) / 1e6},
                    {"dropped", video.dropped}},
                   video.saved_as, frame.picture.width(), frame.picture.height(), frame.detections);
}

std::string json_line(const VideoResult& video) {
  return dump({{"video", video.video}, {"error", video.error}}, -1);
}

void print_json(const std::vector<std::string>& lines) {
  print_lines("[");
  for (const std::string& line : lines) print_lines(&line == &lines.back() ? line : line + ',');
  print_lines("]");
}

void print_json(const Benchmark& benchmark) {
  const auto& [min, p50, p90, p99, max, mean] = benchmark.latency;
  Json json = {
      {"model", benchmark.model},
      {"device", benchmark.device},
      {"inputs", array_of(benchmark.inputs, feed_json)},
      {"threads", benchmark.threads},
      {"callers", benchmark.callers},
      {"load_ms", benchmark.load_ms},
      {"first_run_ms", benchmark.first_run_ms},
      {"runs", benchmark.runs},
      {"runs_per_second", benchmark.runs_per_second},
      {"latency_ms",
       {{"min", min}, {"p50", p50}, {"p90", p90}, {"p99", p99}, {"max", max}, {"mean", mean}}}};
  if (const auto& profile = benchmark.profile) {
    json["profile"] = {{"runs", profile->runs},
                       {"steps", array_of(profile->steps, step_json)},
                       {"kernels", array_of(profile->kernels, kernel_json)}};
  }
  print_lines(dump(json));
}

}  // namespace ferrule::cli
