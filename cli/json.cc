#include "json.h"

#include <nlohmann/json.hpp>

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

Json detection_json(const Detection& detection) {
  const auto [left, top, right, bottom] = detection.box;
  return {{"name", detection.name},
          {"class", detection.label},
          {"score", detection.score},
          {"box", {left, top, right, bottom}}};
}

Json picture_json(const PictureResult& result) {
  if (!result.error.empty()) return {{"picture", result.picture}, {"error", result.error}};
  return {{"picture", result.picture},
          {"saved_as", result.saved_as.empty() ? Json() : Json(result.saved_as)},
          {"width", result.width},
          {"height", result.height},
          {"detections", array_of(result.detections, detection_json)}};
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

void print_json(const std::vector<PictureResult>& results) {
  print_lines(dump(array_of(results, picture_json)));
}

std::string json_line(const PictureResult& result) { return dump(picture_json(result), -1); }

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
