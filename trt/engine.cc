#include "trt/engine.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <utility>

#include "ferrule/ferrule.h"

namespace ferrule::trt {
namespace {

constexpr auto kBounds =
    std::to_array({&ShapeProfile::min, &ShapeProfile::opt, &ShapeProfile::max});

/// A card gains nothing from packed weights, and this device packs none.
BuildOptions for_any_card() { return {.device = Device::reference()}; }

std::shared_ptr<const Engine> network_of(const Plan& plan) {
  return std::make_shared<Engine>(plan.bytes(), Device::reference(), "a network is not built yet");
}

/// Opens the sizes of `shape` that differ in `other`.
void keep_common(std::optional<Shape>& shape, const std::optional<Shape>& other) {
  if (!other || (shape && shape->size() != other->size())) shape.reset();
  for (std::size_t axis = 0; shape && axis < shape->size(); ++axis) {
    if ((*shape)[axis] != (*other)[axis]) (*shape)[axis] = kOpen;
  }
}

bool is_at_most(const Shape& low, const Shape& high) {
  return std::ranges::equal(low, high, std::less_equal());
}

/// Throws unless the profile has all three bounds of the input, in order, or has none.
void check_bounds(const ShapeProfile& profile, const Port& input) {
  const auto given = std::ranges::count_if(
      kBounds, [&](auto bound) { return (profile.*bound).contains(input.name); });
  if (given == 0) return;
  if (given != std::ssize(kBounds)) {
    invalid(input.describe(), ": a profile must give it kMIN, kOPT and kMAX");
  }
  expect_within(profile, input, profile.opt.at(input.name));
  for (const auto bound : kBounds) {
    const Shape& shape = (profile.*bound).at(input.name);
    if (matches(shape, input.shape)) continue;
    invalid(input.describe(), " is ", to_string(input.shape), ", and a profile has ",
            to_string(shape));
  }
}

}  // namespace

InputShapes ShapeProfile::* shapes_at(Bound bound) {
  const auto number = static_cast<std::size_t>(bound);
  if (number >= kBounds.size())
    invalid("expected kMIN, kOPT or kMAX, got ", static_cast<int>(bound));
  return kBounds[number];
}

void expect_within(const ShapeProfile& profile, const Port& input, const Shape& shape) {
  const auto low = profile.min.find(input.name);
  const auto high = profile.max.find(input.name);
  if (low == profile.min.end() || high == profile.max.end()) return;
  if (is_at_most(low->second, shape) && is_at_most(shape, high->second)) return;
  invalid(input.describe(), ": the profile takes ", to_string(low->second), " to ",
          to_string(high->second), ", got ", to_string(shape));
}

std::shared_ptr<const Engine> Engine::parse(const std::filesystem::path& path) {
  return network_of(Plan::build(path, for_any_card()));
}

std::shared_ptr<const Engine> Engine::parse(std::span<const std::byte> model,
                                            const std::filesystem::path& path) {
  BuildOptions options = for_any_card();
  if (!path.empty()) options.data_folder = path.has_parent_path() ? path.parent_path() : ".";
  return network_of(Plan::build(model, options));
}

std::shared_ptr<const Engine> Engine::load(std::span<const std::byte> plan) {
  Device device = Device::reference();
  std::string no_card;
  try {
    device = Device::current_cuda();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::DeviceUnavailable) throw;
    no_card = error.what();
  }
  auto engine = std::make_shared<Engine>(plan, device, no_card);
  if (const char* log = std::getenv("FERRULE_LOG");
      log != nullptr && std::string_view(log) == "1") {
    std::fprintf(stderr, "[ferrule info] loaded an engine on %s\n", device.description().c_str());
  }
  return engine;
}

Engine::Engine(std::span<const std::byte> plan, const Device& device, std::string no_card)
    : plan_(plan.begin(), plan.end()),
      session_(plan_, {.device = device, .optimize = no_card.empty()}),
      no_card_(std::move(no_card)),
      profiles_(PlanInfo::read(plan_).value_or(PlanInfo()).profiles) {
  if (profiles_.empty()) profiles_.emplace_back();
  ports_ = ports_for(profiles_[0].opt);
  for (const ShapeProfile& profile : profiles_) {
    for (const auto bound : kBounds) {
      const std::vector<Port> there = ports_for(profile.*bound);
      for (std::size_t i = 0; i < ports_.size(); ++i) keep_common(ports_[i].shape, there[i].shape);
    }
  }
}

Plan Engine::build(const std::vector<Port>& edited, std::vector<ShapeProfile> profiles,
                   bool allows_fp16, bool allows_tf32) const {
  if (edited.size() != ports_.size()) {
    invalid("expected ", ports_.size(), " inputs and outputs, got ", edited.size());
  }
  BuildOptions options = for_any_card();
  bool outputs_are_stale = false;
  for (std::size_t i = 0; i < ports_.size(); ++i) {
    const Port& was = ports_[i];
    const Port& is = edited[i];
    if (is.name != was.name || is.type != was.type || (!was.is_input && is.shape != was.shape)) {
      fail(ErrorCode::Unsupported, was.describe(), ": ferrule cannot change a tensor's name or ",
           "type, or an output's shape: change it in the ONNX model");
    }
    if (was.is_input) {
      for (const ShapeProfile& profile : profiles) check_bounds(profile, is);
    }
    if (is.shape && is.shape != was.shape) {
      options.declared_shapes[is.name] = *is.shape;
      outputs_are_stale |= !matches(*is.shape, was.shape);
    } else if (!was.is_input && was.shape && outputs_are_stale) {
      options.declared_shapes.emplace(was.name, Shape(was.shape->size(), kOpen));
    }
  }
  options.profiles = std::move(profiles);
  options.precision = allows_fp16   ? Precision::Float16
                      : allows_tf32 ? Precision::Tf32
                                    : Precision::Float32;
  return Plan::build(plan_, options);
}

const Port& Engine::port(std::size_t index) const {
  if (index >= ports_.size()) {
    invalid("expected one of ", ports_.size(), " inputs and outputs, got number ",
            static_cast<std::ptrdiff_t>(index));
  }
  return ports_[index];
}

std::vector<Port> Engine::ports_for(const InputShapes& shapes) const {
  std::vector<Port> ports;
  for (const TensorInfo& input : info().inputs) {
    ports.push_back(Port::of(input, true));
    if (shapes.contains(input.name)) ports.back().shape = shapes.at(input.name);
  }
  for (const TensorInfo& output : session_.infer_outputs(shapes)) {
    ports.push_back(Port::of(output, false));
  }
  return ports;
}

const ShapeProfile& Engine::profile(std::size_t index) const {
  if (index >= profiles_.size()) {
    invalid("expected one of ", profiles_.size(), " profiles, got number ",
            static_cast<std::ptrdiff_t>(index));
  }
  return profiles_[index];
}

Shape Engine::profile_shape(std::size_t profile_index, std::size_t port_index, Bound bound) const {
  const Port& input = port(port_index);
  const InputShapes& shapes = profile(profile_index).*shapes_at(bound);
  if (!input.is_input) invalid(input.describe(), " is in no profile, since it is no input");
  if (shapes.contains(input.name)) return shapes.at(input.name);
  if (is_fixed(input.shape)) return *input.shape;
  invalid(input.describe(), " has no bounds: build the plan with a profile for it");
}

const Session& Engine::session_on_card() const {
  if (!no_card_.empty()) throw Error(ErrorCode::DeviceUnavailable, no_card_);
  return session_;
}

std::int64_t Engine::node_count() const {
  std::int64_t nodes = 0;
  for (const auto& [type, count] : info().operators) nodes += count;
  return nodes;
}

std::vector<std::string> Engine::warnings() const {
  return no_card_.empty() ? session_.warnings() : std::vector<std::string>();
}

}  // namespace ferrule::trt
