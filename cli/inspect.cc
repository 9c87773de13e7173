#include <algorithm>
#include <map>

#include "commands.h"
#include "ferrule/ferrule.h"
#include "json.h"
#include "precisions.h"
#include "text.h"

namespace ferrule::cli {
namespace {

void print_section(std::string_view title, Table rows, std::string_view alignment) {
  if (rows.empty()) return;
  print();
  print(title);
  for (auto& row : rows) row[0].insert(0, "  ");
  print_table(rows, alignment);
}

Table tensor_rows(const std::vector<TensorInfo>& tensors) {
  Table rows;
  for (const TensorInfo& tensor : tensors) rows.push_back({tensor.name, describe(tensor)});
  return rows;
}

std::string describe_plan(const PlanInfo& plan) {
  std::string precision;
  for (const auto& [name, each] : kPrecisions) {
    if (each == plan.precision && each != Precision::Float32) {
      precision = formatted(", --precision {}", name);
    }
  }
  return formatted("by ferrule {} for {}{}{}{}", plan.release, plan.target, precision,
                   plan.optimize ? "" : ", --no-optimize", plan.winograd ? "" : ", --no-winograd");
}

void print_info(const ModelInfo& info, const std::optional<PlanInfo>& plan,
                const std::vector<CustomOperator>& custom) {
  std::string opsets;
  for (const auto& [domain, number] : info.opsets) {
    opsets += formatted(", {} {}", domain.empty() ? "opset" : domain, number);
  }
  Table about = {{"Graph", info.graph_name},
                 {"Producer", formatted("{} {}", info.producer_name, info.producer_version)},
                 {"Format", formatted("IR {}{}", info.ir_version, opsets)}};
  if (!info.description.empty()) about.push_back({"Description", info.description});
  if (plan) about.push_back({"Plan", describe_plan(*plan)});
  print_table(about, "<<");
  print_section("Inputs", tensor_rows(info.inputs), "<<");
  print_section("Weights that may be fed", tensor_rows(info.overridable_initializers), "<<");
  print_section("Outputs", tensor_rows(info.outputs), "<<");

  Table metadata;
  for (const auto& [key, value] : info.metadata) metadata.push_back({key, value});
  print_section("Metadata", metadata, "<<");

  const std::vector<std::string> supported = supported_operators();
  Table operators;
  for (const auto& [name, count] : info.operators) {
    const bool known = std::ranges::find(supported, name) != supported.end();
    const bool given = std::ranges::find(custom, name, &CustomOperator::type) != custom.end();
    const char* otherwise = known ? "" : "not built in";
    operators.push_back({name, formatted("{}", count), given ? "custom" : otherwise});
  }
  print_section("Operators", operators, "<><");
}

void print_steps(const std::vector<StepPlacement>& steps) {
  Table rows;
  std::map<std::string, int> totals;
  for (const auto& [node, op, kernel, device, bytes] : steps) {
    rows.push_back({node, op, kernel, device, bytes > 0 ? formatted("{} bytes", bytes) : ""});
    ++totals[kernel == "shape" ? "only when shapes change" : "on " + device];
  }
  print_section("Steps", rows, "<<<<>");
  rows.clear();
  for (const auto& [place, count] : totals) rows.push_back({formatted("{}", count), place});
  print_section("Steps in all", rows, "><");
}

}  // namespace

int execute(const InspectArguments& arguments) {
  const ModelArguments& model = arguments.model;
  const ModelInfo info = ModelInfo::read(model.path);
  std::optional<std::vector<StepPlacement>> steps;
  if (!model.device.empty()) steps = load(model).placements();
  if (arguments.json) {
    print_json(info, steps);
  } else {
    print_info(info, PlanInfo::read(model.path), model.options.operators);
    if (steps) print_steps(*steps);
  }
  return 0;
}

}  // namespace ferrule::cli
