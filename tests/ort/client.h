// Just enough of a client to reach libonnxruntime through its table.
#pragma once

#include <gmock/gmock.h>

#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "ort/api.h"
#include "support/model_builder.h"

namespace ferrule::ort {

extern "C" const OrtApiBase* OrtGetApiBase();
extern "C" OrtStatus* OrtSessionOptionsAppendExecutionProvider_DML(OrtSessionOptions*, int card);
extern "C" OrtStatus* OrtSessionOptionsAppendExecutionProvider_Tensorrt(OrtSessionOptions*,
                                                                        int card);

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using testing::ModelBuilder;
using Bytes = std::vector<std::byte>;
using Floats = std::vector<float>;

inline const OrtApi& api() { return *OrtGetApiBase()->GetApi(kApiVersion); }

/// Releases a status, and returns such as "2 Run: ...", or nothing for a success.
inline std::string outcome(OrtStatus* status) {
  if (status == nullptr) return {};
  const int code = static_cast<int>(api().GetErrorCode(status));
  std::string text = std::to_string(code) + " " + api().GetErrorMessage(status);
  api().ReleaseStatus(status);
  return text;
}

inline void ok(OrtStatus* status) {
  if (status != nullptr) throw std::runtime_error(outcome(status));
}

/// What a call writes to its last parameter.
template <class T, class Call, class... Arguments>
T get(Call call, Arguments... arguments) {
  T out{};
  ok(call(arguments..., &out));
  return out;
}

/// Releases an object with the last copy, and converts to its pointer.
template <class T>
struct Held : std::shared_ptr<T> {
  Held() = default;
  Held(T* object, void (*release)(T*)) : std::shared_ptr<T>(object, release) {}
  operator T*() const { return this->get(); }
};

template <class T, class Call, class... Arguments>
Held<T> make(void (*release)(T*), Call call, Arguments... arguments) {
  return {get<T*>(call, arguments...), release};
}

constexpr ElementType element(DataType type) { return static_cast<ElementType>(type); }

inline OrtAllocator* allocator() {
  return get<OrtAllocator*>(api().GetAllocatorWithDefaultOptions);
}

/// Frees it as Rust's clients do, through the allocator's own pointer.
inline std::string taken(char* text) {
  std::string copy = text;
  allocator()->Free(allocator(), text);
  return copy;
}

inline Held<OrtEnv> new_env() {
  return make(api().ReleaseEnv, api().CreateEnv, Severity::Error, "test");
}

inline Held<OrtSessionOptions> new_options() {
  return make(api().ReleaseSessionOptions, api().CreateSessionOptions);
}

inline Held<OrtMemoryInfo> memory_named(const char* name) {
  return make(api().ReleaseMemoryInfo, api().CreateMemoryInfo, name, AllocatorKind::Device, 0,
              MemoryUse::Default);
}

inline Held<OrtSession> load(const Bytes& model, OrtSessionOptions* options = nullptr,
                             const Held<OrtEnv>& env = new_env()) {
  return make(api().ReleaseSession, api().CreateSessionFromArray, env, model.data(), model.size(),
              options);
}

inline Held<OrtValue> new_tensor(ElementType type, const Shape& shape,
                                 OrtAllocator* from = allocator()) {
  return make(api().ReleaseValue, api().CreateTensorAsOrtValue, from, shape.data(), shape.size(),
              type);
}

template <class T>
T* data_of(OrtValue* value) {
  return static_cast<T*>(get<void*>(api().GetTensorMutableData, value));
}

/// A tensor of rank 1.
template <class T = float>
Held<OrtValue> list_of(const std::vector<T>& values) {
  Held<OrtValue> value = new_tensor(element(data_type_of<T>()), {std::ssize(values)});
  std::copy(values.begin(), values.end(), data_of<T>(value));
  return value;
}

template <class T = float>
std::vector<T> elements(OrtValue* value) {
  const T* const first = data_of<T>(value);
  return {first, first + get<size_t>(api().GetTensorSizeInBytes, value) / sizeof(T)};
}

/// These feed "x" and fetch "y".
inline constexpr const char* kX = "x";
inline constexpr const char* kY = "y";

inline OrtStatus* run_into(OrtValue*& y, OrtSession* session, const OrtValue* x,
                           OrtRunOptions* options = nullptr) {
  return api().Run(session, options, &kX, &x, 1, &kY, 1, &y);
}

inline Held<OrtValue> run(OrtSession* session, const OrtValue* x,
                          OrtRunOptions* options = nullptr) {
  OrtValue* y = nullptr;
  ok(run_into(y, session, x, options));
  return {y, api().ReleaseValue};
}

inline Held<OrtValue> bound_output(OrtIoBinding* binding) {
  OrtValue** values = nullptr;
  EXPECT_EQ(get<size_t>(api().GetBoundOutputValues, binding, allocator(), &values), 1U);
  Held<OrtValue> value(values[0], api().ReleaseValue);
  ok(api().AllocatorFree(allocator(), static_cast<void*>(values)));
  return value;
}

/// A logger, whose data is a vector of strings.
inline void collect_log(void* lines, Severity, const char* category, const char* id,
                        const char* place, const char* message) {
  EXPECT_TRUE(category != nullptr && place != nullptr);
  static_cast<std::vector<std::string>*>(lines)->push_back(std::string(id) + ": " + message);
}

/// y = x + x, for lists of floats.
inline ModelBuilder doubling() {
  ModelBuilder model;
  model.named_node("Add", {model.input("x", DataType::Float32, {"n"}), "x"}, {"y"});
  model.output("y", DataType::Float32, {{"n"}});
  return model;
}

}  // namespace ferrule::ort
