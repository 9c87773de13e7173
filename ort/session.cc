// Loading a session, and what it says about its inputs and outputs.
#include "ort/session.h"

#include <algorithm>
#include <utility>

#include "ort/memory.h"
#include "ort/status.h"
#include "ort/type_info.h"

namespace ferrule::ort {
namespace {

/// `source` is a path or bytes, here and below.
template <class Source>
policy::Loaded load_source(const OrtEnv& env, const Source& source,
                           const OrtSessionOptions& options) {
  SessionOptions engine = options.engine;
  engine.operators = operators_in(options.domains);
  if (options.uses_env_threads) engine.threads = env.threads;
  engine.cancelled = [&options] { return options.cancelled.load(); };
  policy::Choice choice = options.providers;
  choice.select(static_cast<int>(options.selection));
  try {
    return policy::load(source, engine, choice, options.settings);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::Cancelled) throw;
    throw Failure(StatusCode::LoadCancelled, error.what());
  }
}

template <class Source>
OrtSession* new_session(const OrtEnv& env, const Source& source, const OrtSessionOptions* given) {
  const OrtSessionOptions defaults;
  const OrtSessionOptions& options = given != nullptr ? *given : defaults;
  const bool owns_log = options.log_function != nullptr;
  std::shared_ptr<Log> log =
      owns_log ? std::make_shared<Log>(options.log_function, options.log_user, env.log->level())
               : env.log;
  std::string log_id = options.log_id.empty() ? env.log_id : options.log_id;
  std::unique_ptr<policy::Profile> profile;
  if (options.profile_prefix) profile = std::make_unique<policy::Profile>(*options.profile_prefix);

  const policy::Loaded loaded = load_source(env, source, options);

  if (profile) profile->add_load();
  for (const auto& [is_warning, message] : loaded.log) {
    log->write(is_warning ? Severity::Warning : Severity::Info, options.log_level, log_id, message);
  }
  auto model = std::make_shared<Model>(Model{loaded.session, loaded.provider, std::move(log),
                                             std::move(log_id), options.log_level,
                                             std::move(profile), std::make_shared<Backlog>()});
  return new OrtSession{std::move(model), owns_log};
}

const std::vector<TensorInfo>& inputs_of(const OrtSession& session) {
  return session.model->session.info().inputs;
}

const std::vector<TensorInfo>& outputs_of(const OrtSession& session) {
  return session.model->session.info().outputs;
}

const std::vector<TensorInfo>& overridable_of(const OrtSession& session) {
  return session.model->session.info().overridable_initializers;
}

/// A tensor on the host suits every device.
void fill_with_host_memory(size_t expected, const OrtMemoryInfo** out, size_t count) {
  if (count != expected) invalid("expected room for ", expected, " entries, got ", count);
  std::ranges::fill(array_of("entries", out, count), &kHostMemory);
}

}  // namespace

OrtSession::~OrtSession() {
  if (model->profile) {
    try {
      model->profile->end();
    } catch (const std::exception&) {  // A release has no way to fail.
    }
  }
  if (owns_log) model->log->close();
}

void CreateSession(const OrtEnv& env, Path path, const OrtSessionOptions* options,
                   OrtSession*& out) {
  out = nullptr;
  out = new_session(env, path, options);
}

void CreateSessionFromArray(const OrtEnv& env, const void* bytes, size_t size,
                            const OrtSessionOptions* options, OrtSession*& out) {
  out = nullptr;
  out = new_session(env, array_of("bytes", static_cast<const std::byte*>(bytes), size), options);
}

void CreateSessionWithPrepackedWeightsContainer(const OrtEnv& env, Path path,
                                                const OrtSessionOptions* options,
                                                OrtPrepackedWeightsContainer*, OrtSession*& out) {
  CreateSession(env, path, options, out);
}

void CreateSessionFromArrayWithPrepackedWeightsContainer(const OrtEnv& env, const void* bytes,
                                                         size_t size,
                                                         const OrtSessionOptions* options,
                                                         OrtPrepackedWeightsContainer*,
                                                         OrtSession*& out) {
  CreateSessionFromArray(env, bytes, size, options, out);
}

void SessionGetInputCount(const OrtSession& session, size_t& out) {
  out = inputs_of(session).size();
}

void SessionGetOutputCount(const OrtSession& session, size_t& out) {
  out = outputs_of(session).size();
}

void SessionGetOverridableInitializerCount(const OrtSession& session, size_t& out) {
  out = overridable_of(session).size();
}

void SessionGetOverridableInitializerName(const OrtSession& session, size_t index,
                                          OrtAllocator& allocator, char*& out) {
  out = copy_text(allocator, item_at(overridable_of(session), index).name).release();
}

void SessionGetOverridableInitializerTypeInfo(const OrtSession& session, size_t index,
                                              OrtTypeInfo*& out) {
  out = new OrtTypeInfo(item_at(overridable_of(session), index));
}

void SessionGetInputName(const OrtSession& session, size_t index, OrtAllocator& allocator,
                         char*& out) {
  out = copy_text(allocator, item_at(inputs_of(session), index).name).release();
}

void SessionGetOutputName(const OrtSession& session, size_t index, OrtAllocator& allocator,
                          char*& out) {
  out = copy_text(allocator, item_at(outputs_of(session), index).name).release();
}

void SessionGetInputTypeInfo(const OrtSession& session, size_t index, OrtTypeInfo*& out) {
  out = new OrtTypeInfo(item_at(inputs_of(session), index));
}

void SessionGetOutputTypeInfo(const OrtSession& session, size_t index, OrtTypeInfo*& out) {
  out = new OrtTypeInfo(item_at(outputs_of(session), index));
}

void SessionGetMemoryInfoForInputs(const OrtSession& session, const OrtMemoryInfo** out,
                                   size_t count) {
  fill_with_host_memory(inputs_of(session).size(), out, count);
}

void SessionGetMemoryInfoForOutputs(const OrtSession& session, const OrtMemoryInfo** out,
                                    size_t count) {
  fill_with_host_memory(outputs_of(session).size(), out, count);
}

void SessionGetProfilingStartTimeNs(const OrtSession& session, uint64_t& out) {
  out = session.model->profile ? session.model->profile->start() : 0;
}

void SessionEndProfiling(OrtSession& session, OrtAllocator& allocator, char*& out) {
  const std::u8string name =
      session.model->profile ? session.model->profile->end().u8string() : u8"";
  out = copy_text(allocator, std::string(name.begin(), name.end())).release();
}

}  // namespace ferrule::ort
