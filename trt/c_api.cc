// The boundary: the functions of ferrule_trt.h. No exception passes them.
#include <algorithm>
#include <utility>

#include "ferrule/ferrule.h"
#include "trt/context.h"
#include "trt/include/ferrule_trt.h"
#include "trt/narrow_path.h"

struct FerruleTrtContext : ferrule::trt::Context {
  explicit FerruleTrtContext(const std::shared_ptr<const ferrule::trt::Engine>& engine)
      : Context(engine), ports(engine->ports().size()) {}

  const std::size_t ports;
};

namespace ferrule::trt {
namespace {

constexpr std::int32_t kErrorSeverity = 1;
constexpr std::int32_t kWarningSeverity = 2;

/// Any more would be a count that was never set.
constexpr std::int32_t kMostProfiles = 1 << 16;

void tell(const FerruleTrtLog* log, std::int32_t severity, const char* text,
          const BuildProblem& problem = {}) {
  const FerruleTrtMessage message{severity,
                                  text,
                                  problem.code == ErrorCode::Unsupported,
                                  problem.node_index ? static_cast<int>(*problem.node_index) : -1,
                                  problem.node.c_str(),
                                  problem.op.c_str()};
  if (log != nullptr) log->write(log->user, &message);
}

/// What `action` returns, or else zero.
template <class Action>
auto guarded(const FerruleTrtLog* log, const Action& action) noexcept -> decltype(action()) {
  try {
    return action();
  } catch (const BuildError& error) {
    for (const BuildProblem& each : error.problems()) {
      tell(log, kErrorSeverity, each.reason.c_str(), each);
    }
  } catch (const Error& error) {
    tell(log, kErrorSeverity, error.what(), {.code = error.code()});
  } catch (const std::exception& error) {
    tell(log, kErrorSeverity, error.what());
  }
  return {};
}

/// Whether `action` succeeds.
template <class Action>
std::int32_t attempt(const FerruleTrtLog* log, const Action& action) noexcept {
  return guarded(log, [&] {
    action();
    return 1;
  });
}

template <class T>
T* required(T* pointer, const char* what) {
  if (pointer == nullptr) invalid("expected ", what, ", got null");
  return pointer;
}

std::span<const std::byte> bytes_at(const void* data, std::size_t size, const char* what) {
  return {static_cast<const std::byte*>(required(data, what)), size};
}

/// An unknown rank is one open size, so that no program takes it for a scalar.
FerruleTrtShape to_c(const std::optional<Shape>& shape) {
  if (!shape || shape->size() > kMaxDims) return {1, {kOpen}};
  FerruleTrtShape plain{.rank = static_cast<std::int32_t>(shape->size())};
  std::ranges::copy(*shape, plain.sizes);
  return plain;
}

Shape from_c(const FerruleTrtShape& shape) {
  if (shape.rank < 0 || std::cmp_greater(shape.rank, kMaxDims)) {
    invalid("expected 0 to ", kMaxDims, " axes, got ", shape.rank);
  }
  return {shape.sizes, shape.sizes + shape.rank};
}

struct HeldEngine : FerruleTrtEngine {
  explicit HeldEngine(std::shared_ptr<const Engine> made) : engine(std::move(made)) {
    for (const Port& port : engine->ports()) {
      ports.push_back({port.name.c_str(), port.type, port.is_input, to_c(port.shape)});
    }
    name = engine->info().graph_name.c_str();
    tensors = ports.data();
    tensor_count = static_cast<std::int32_t>(ports.size());
    input_count = static_cast<std::int32_t>(engine->input_count());
    profile_count = static_cast<std::int32_t>(engine->profiles().size());
    node_count = static_cast<std::int32_t>(engine->node_count());
    plan = {engine->plan().data(), engine->plan().size()};
  }

  const std::shared_ptr<const Engine> engine;
  std::vector<FerruleTrtTensor> ports;
};

struct HeldPlan : FerruleTrtPlan {
  explicit HeldPlan(const Plan& built)
      : FerruleTrtPlan{built.bytes().data(), built.bytes().size()}, plan(built) {}

  const Plan plan;
};

const std::shared_ptr<const Engine>& engine_in(const FerruleTrtEngine* engine) {
  return static_cast<const HeldEngine*>(required(engine, "an engine"))->engine;
}

std::vector<Port> edited_ports(const Engine& network, const FerruleTrtSettings& settings) {
  std::vector<Port> ports;
  for (const FerruleTrtTensor& tensor : std::span(settings.tensors, network.ports().size())) {
    const std::optional<Shape>& was = network.port(ports.size()).shape;
    const Shape shape = from_c(tensor.shape);
    ports.push_back({required(tensor.name, "a name"), tensor.type, tensor.is_input != 0,
                     shape == from_c(to_c(was)) ? was : shape});
  }
  return ports;
}

std::vector<ShapeProfile> profiles_in(const FerruleTrtSettings& settings) {
  if (settings.profile_count < 0 || settings.profile_count > kMostProfiles) {
    invalid("expected 0 to ", kMostProfiles, " profiles, got ", settings.profile_count);
  }
  std::vector<ShapeProfile> profiles(settings.profile_count);
  for (std::int32_t i = 0; i < settings.bound_count; ++i) {
    const FerruleTrtBound& bound = settings.bounds[i];
    InputShapes& shapes = profiles.at(bound.profile).*shapes_at(Bound{bound.selector});
    shapes[required(bound.input, "a name")] = from_c(bound.shape);
  }
  return profiles;
}

}  // namespace
}  // namespace ferrule::trt

using namespace ferrule::trt;

const FerruleTrtEngine* ferrule_trt_parse(const void* model, size_t size, const char* path,
                                          const FerruleTrtLog* log) {
  return guarded(log, [&] {
    if (model == nullptr)
      return new HeldEngine(Engine::parse(narrow_path(required(path, "a model"))));
    return new HeldEngine(
        Engine::parse(bytes_at(model, size, "a model"), narrow_path(path != nullptr ? path : "")));
  });
}

int32_t ferrule_trt_supports_operator(const char* name) {
  return guarded(nullptr, [&] {
    return std::ranges::count(ferrule::supported_operators(), required(name, "a name")) != 0;
  });
}

const FerruleTrtPlan* ferrule_trt_build(const FerruleTrtEngine* network,
                                        const FerruleTrtSettings* settings,
                                        const FerruleTrtLog* log) {
  return guarded(log, [&] {
    const Engine& parsed = *engine_in(network);
    required(settings, "settings");
    return new HeldPlan(parsed.build(edited_ports(parsed, *settings), profiles_in(*settings),
                                     settings->allows_fp16 != 0, settings->allows_tf32 != 0));
  });
}

void ferrule_trt_release_plan(const FerruleTrtPlan* plan) {
  delete static_cast<const HeldPlan*>(plan);
}

const FerruleTrtEngine* ferrule_trt_load(const void* plan, size_t size, const FerruleTrtLog* log) {
  return guarded(log, [&] {
    std::shared_ptr<const Engine> engine = Engine::load(bytes_at(plan, size, "a plan"));
    for (const std::string& each : engine->warnings()) tell(log, kWarningSeverity, each.c_str());
    return new HeldEngine(std::move(engine));
  });
}

void ferrule_trt_release_engine(const FerruleTrtEngine* engine) {
  delete static_cast<const HeldEngine*>(engine);
}

int32_t ferrule_trt_profile_shape(const FerruleTrtEngine* engine, int32_t profile, int32_t tensor,
                                  int32_t selector, FerruleTrtShape* shape,
                                  const FerruleTrtLog* log) {
  return attempt(log, [&] {
    *shape = to_c(engine_in(engine)->profile_shape(profile, tensor, Bound{selector}));
  });
}

FerruleTrtContext* ferrule_trt_create_context(const FerruleTrtEngine* engine,
                                              const FerruleTrtLog* log) {
  return guarded(log, [&] { return new FerruleTrtContext(engine_in(engine)); });
}

void ferrule_trt_release_context(FerruleTrtContext* context) { delete context; }

int32_t ferrule_trt_set_profile(FerruleTrtContext* context, int32_t profile,
                                const FerruleTrtLog* log) {
  return attempt(log, [&] { context->set_profile(profile); });
}

int32_t ferrule_trt_set_shape(FerruleTrtContext* context, int32_t tensor,
                              const FerruleTrtShape* shape, const FerruleTrtLog* log) {
  return attempt(log, [&] { context->set_shape(tensor, from_c(*shape)); });
}

int32_t ferrule_trt_get_shape(FerruleTrtContext* context, int32_t tensor, int32_t after_run,
                              FerruleTrtShape* shape, const FerruleTrtLog* log) {
  return attempt(log, [&] {
    *shape = to_c(after_run != 0 ? context->shape(tensor) : context->planned_shape(tensor));
  });
}

int32_t ferrule_trt_run(FerruleTrtContext* context, void* const* buffers, void* stream,
                        int32_t has_int64, const FerruleTrtLog* log) {
  return attempt(log, [&] {
    context->run({required(buffers, "buffers"), context->ports}, {stream}, has_int64 != 0);
  });
}

int32_t ferrule_trt_store(FerruleTrtContext* context, int32_t tensor, void* buffer, void* stream,
                          const FerruleTrtLog* log) {
  return attempt(log, [&] { context->store(tensor, buffer, {stream}); });
}
