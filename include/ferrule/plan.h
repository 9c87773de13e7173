#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "ferrule/device.h"
#include "ferrule/error.h"
#include "ferrule/export.h"
#include "ferrule/model_info.h"
#include "ferrule/options.h"

namespace ferrule {

/// The least, the usual and the greatest shapes that a program will feed, as in TensorRT.
struct ShapeProfile {
  InputShapes min, opt, max;

  bool operator==(const ShapeProfile&) const = default;
};

/// How to build a plan. The fields that SessionOptions has too mean the same here.
struct BuildOptions {
  std::optional<Device> device = {};
  int threads = 0;  ///< For the build alone. The plan's bytes do not depend on it.
  std::filesystem::path data_folder = {};

  /// The plan keeps these three, and they hold in every session that leaves them at the default.
  bool optimize = true;
  bool winograd = true;
  Precision precision = Precision::Float32;

  /// The build fails if the model cannot take one of these. The plan serves every shape regardless.
  std::vector<InputShapes> shapes = {};

  std::function<bool()> cancelled = {};

  /// Checked as `shapes` are, and kept for `PlanInfo`. They do not limit a session.
  std::vector<ShapeProfile> profiles = {};

  /// Shapes for inputs and outputs, in place of those that the model declares. -1 is an open size.
  InputShapes declared_shapes = {};

  /// A plan holds no code, so every session of it needs these again.
  std::vector<CustomOperator> operators = {};
};

/// One reason why a model cannot be built.
struct BuildProblem {
  /// The node's place in the model's main graph, from 0, or that of the node whose function or
  /// body holds it. None for a problem that is no node's.
  std::optional<std::size_t> node_index;
  std::string node;
  std::string op;
  std::string reason;
  ErrorCode code = ErrorCode::InvalidModel;
};

/// All that is wrong with a model's graph. Its code is that of the first problem.
class FERRULE_API BuildError : public Error {
 public:
  /// `problems` must not be empty.
  BuildError(const std::string& message, std::vector<BuildProblem> problems)
      : Error(problems.front().code, message),
        problems_(std::make_shared<const std::vector<BuildProblem>>(std::move(problems))) {}

  const std::vector<BuildProblem>& problems() const noexcept { return *problems_; }

 private:
  std::shared_ptr<const std::vector<BuildProblem>> problems_;
};

/// A model and its compiled form, as the bytes of one file. Whatever takes a model takes these.
///
/// Immutable, and a handle: copies share the bytes. Any number of threads may build at once.
class FERRULE_API Plan {
 public:
  /// From a model, or from a plan, whose kept options then hold as they would in a session. The
  /// same model, options and ferrule give the same bytes on the same kind of device.
  static Plan build(const std::filesystem::path& path, const BuildOptions& options = {});
  static Plan build(std::span<const std::byte> bytes, const BuildOptions& options = {});

  /// Moving copies, so that no handle is ever empty.
  Plan(const Plan&) = default;
  Plan& operator=(const Plan&) = default;

  /// Valid as long as a copy of the plan lives.
  std::span<const std::byte> bytes() const;

  /// The files that it was built from, as absolute paths: the model, and its external data.
  const std::vector<std::filesystem::path>& sources() const;

  /// Writes the file whole or not at all: on an error, what was at `path` is still there. It is no
  /// more readable than its sources, and never replaces one of them that is not a plan.
  void save(const std::filesystem::path& path) const { save(bytes(), path, sources()); }

  /// The same for a plan's bytes that were kept elsewhere.
  static void save(std::span<const std::byte> bytes, const std::filesystem::path& path,
                   std::vector<std::filesystem::path> sources = {});

  /// What the build noticed and went on without.
  const std::vector<std::string>& warnings() const;

 private:
  struct State;
  explicit Plan(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

/// How a plan was built.
struct FERRULE_API PlanInfo {
  /// None if it is not a plan. Nothing is compiled and no weight is read.
  static std::optional<PlanInfo> read(const std::filesystem::path& path);
  static std::optional<PlanInfo> read(std::span<const std::byte> bytes);

  std::string release;  ///< Such as "0.2.0".
  std::string target;   ///< Such as "cpu (avx2)".
  bool optimize = true;
  bool winograd = true;
  Precision precision = Precision::Float32;
  std::vector<ShapeProfile> profiles = {};
};

}  // namespace ferrule
