// Loading a session, and what it says about its inputs and outputs.
#include "ort/session.h"

#include <algorithm>
#include <utility>

#include "ferrule/ferrule.h"
#include "ort/memory.h"
#include "ort/ort_format.h"
#include "ort/status.h"
#include "ort/type_info.h"

namespace ferrule::ort {
namespace {

Session load_session(std::span<const std::byte> bytes, const SessionOptions& options) {
  if (!is_ort_format(bytes)) return Session(bytes, options);
  const std::string onnx = ort_format_to_onnx(bytes);
  return Session(std::as_bytes(std::span(onnx)), options);
}

Session load_session(Path path, const SessionOptions& options) {
  const std::string file = read_if_ort_format(path);
  if (file.empty()) return Session(path, options);
  return load_session(std::as_bytes(std::span(file)), options);
}

SessionOptions translated(const OrtEnv& env, const OrtSessionOptions& options,
                          const Provider& provider) {
  SessionOptions ours = options.engine;
  ours.device = provider.device;
  ours.threads = options.uses_env_threads ? env.threads : options.threads;
  ours.optimize = options.optimize;
  ours.precision = provider.precision;
  ours.cancelled = [&options] { return options.cancelled.load(); };
  const auto* folder =
      find_entry(options.config, "session.model_external_initializers_file_folder_path");
  if (folder != nullptr) ours.data_folder = std::u8string(folder->begin(), folder->end());
  return ours;
}

void refuse_unwanted_cpu(const OrtSessionOptions& options, const Provider& provider) {
  constexpr Text kKey = "session.disable_cpu_ep_fallback";
  const std::string* const setting = find_entry(options.config, kKey);
  if (setting != nullptr && *setting == "1" && provider.device.name() == "cpu") {
    throw Error(ErrorCode::Failed, joined(kKey, " is set, and no GPU is in use"));
  }
}

template <class Source>
Session load_unless_cancelled(const Source& source, const SessionOptions& options) {
  try {
    return load_session(source, options);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::Cancelled) throw;
    throw Failure(StatusCode::LoadCancelled, error.what());
  }
}

void log_load(const Model& model, const OrtSessionOptions& options) {
  const auto write = [&](Severity severity, const std::string& message) {
    model.log->write(severity, model.log_level, model.log_id, message);
  };
  const Precision precision = model.provider.precision;
  write(Severity::Info, joined("ferrule ", version(), " runs this session on ",
                               model.provider.device.description(), ", as ", model.provider.name,
                               precision == Precision::Tf32      ? ", with TF32 allowed"
                               : precision == Precision::Float16 ? ", with float16 allowed"
                               : precision == Precision::Fast    ? ", at precision fast"
                                                                 : ""));
  for (const std::string& warning : options.warnings) write(Severity::Warning, warning);
  for (const std::string& warning : model.session.warnings()) write(Severity::Warning, warning);
}

/// `source` is a path or bytes.
template <class Source>
OrtSession* new_session(const OrtEnv& env, const Source& source, const OrtSessionOptions* given) {
  const OrtSessionOptions defaults;
  const OrtSessionOptions& options = given != nullptr ? *given : defaults;
  const bool owns_log = options.log_function != nullptr;
  std::shared_ptr<Log> log =
      owns_log ? std::make_shared<Log>(options.log_function, options.log_user, env.log->level())
               : env.log;
  std::string log_id = options.log_id.empty() ? env.log_id : options.log_id;
  const Provider provider = chosen_provider(options);
  refuse_unwanted_cpu(options, provider);

  const Session session = load_unless_cancelled(source, translated(env, options, provider));

  auto model = std::make_shared<Model>(
      Model{session, provider, std::move(log), std::move(log_id), options.log_level});
  model->backlog = std::make_shared<Backlog>();
  if (options.profile_prefix) {
    model->profile = std::make_unique<Profile>(*options.profile_prefix, provider.name);
  }
  log_load(*model, options);
  return new OrtSession{std::move(model), options.sizes, owns_log};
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

const TensorInfo& info_at(const std::vector<TensorInfo>& list, size_t index) {
  if (index >= list.size()) invalid("expected an index below ", list.size(), ", got ", index);
  return list[index];
}

OrtTypeInfo* new_type_info(const OrtSession& session, TensorInfo info) {
  if (info.shape) {
    for (Dimension& axis : *info.shape) {
      const auto found = session.sizes.find(axis.name);
      if (!axis.size && found != session.sizes.end()) axis = {found->second};
    }
  }
  return new OrtTypeInfo(info);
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
  out = copy_text(allocator, info_at(overridable_of(session), index).name).release();
}

void SessionGetOverridableInitializerTypeInfo(const OrtSession& session, size_t index,
                                              OrtTypeInfo*& out) {
  out = new_type_info(session, info_at(overridable_of(session), index));
}

void SessionGetInputName(const OrtSession& session, size_t index, OrtAllocator& allocator,
                         char*& out) {
  out = copy_text(allocator, info_at(inputs_of(session), index).name).release();
}

void SessionGetOutputName(const OrtSession& session, size_t index, OrtAllocator& allocator,
                          char*& out) {
  out = copy_text(allocator, info_at(outputs_of(session), index).name).release();
}

void SessionGetInputTypeInfo(const OrtSession& session, size_t index, OrtTypeInfo*& out) {
  out = new_type_info(session, info_at(inputs_of(session), index));
}

void SessionGetOutputTypeInfo(const OrtSession& session, size_t index, OrtTypeInfo*& out) {
  out = new_type_info(session, info_at(outputs_of(session), index));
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
  out = copy_text(allocator, session.model->profile ? session.model->profile->end() : "").release();
}

}  // namespace ferrule::ort
