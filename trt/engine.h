#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ferrule/plan.h"
#include "ferrule/session.h"
#include "trt/ports.h"

namespace ferrule::trt {

/// Numbered as `nvinfer1::OptProfileSelector`.
enum class Bound : std::int32_t { Min, Opt, Max };

/// The shapes of one bound of a profile. Throws for a number that is no Bound.
InputShapes ShapeProfile::* shapes_at(Bound bound);

/// A plan, and a session on it. It serves as TensorRT's engine, and as its parsed network too.
/// Immutable, so any number of threads may use it.
class Engine {
 public:
  /// A network. Neither loads a driver, and afterwards neither needs the model. A model's problems
  /// come as a BuildError. External weights lie beside `path`, which for bytes may be empty.
  static std::shared_ptr<const Engine> parse(const std::filesystem::path& path);
  static std::shared_ptr<const Engine> parse(std::span<const std::byte> model,
                                             const std::filesystem::path& path);

  /// An engine on the calling thread's card. Without a card it can do all but run.
  static std::shared_ptr<const Engine> load(std::span<const std::byte> plan);

  /// `no_card` says why the device is not a card, if it is not.
  Engine(std::span<const std::byte> plan, const Device& device, std::string no_card);

  /// `edited` are the ports as the program has left them. It may only have changed inputs' shapes.
  Plan build(const std::vector<Port>& edited, std::vector<ShapeProfile> profiles, bool allows_fp16,
             bool allows_tf32) const;

  /// The inputs, and then the outputs. A size is fixed if all the profiles agree on it.
  const std::vector<Port>& ports() const { return ports_; }
  const Port& port(std::size_t index) const;
  std::size_t input_count() const { return session_.info().inputs.size(); }

  /// The same for inputs of these shapes.
  std::vector<Port> ports_for(const InputShapes& shapes) const;

  /// At least one. An input that a profile does not name may have any shape.
  const std::vector<ShapeProfile>& profiles() const { return profiles_; }
  const ShapeProfile& profile(std::size_t index) const;
  Shape profile_shape(std::size_t profile, std::size_t port, Bound bound) const;

  /// Throws DeviceUnavailable, with the cause, if there is no card.
  const Session& session_on_card() const;

  const ModelInfo& info() const { return session_.info(); }
  std::int64_t node_count() const;
  std::span<const std::byte> plan() const { return plan_; }
  std::vector<std::string> warnings() const;

 private:
  const std::vector<std::byte> plan_;
  const Session session_;
  const std::string no_card_;
  std::vector<ShapeProfile> profiles_;
  std::vector<Port> ports_;
};

/// Throws unless the profile allows the input this shape.
void expect_within(const ShapeProfile& profile, const Port& input, const Shape& shape);

}  // namespace ferrule::trt
