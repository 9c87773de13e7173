#include "ort/status.h"

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <new>

namespace ferrule::ort {

/// The message follows it in one block.
struct OrtStatus {
  StatusCode code;
  const char* message;
};

namespace {

constexpr OrtStatus kNoMemory = {StatusCode::Fail, "out of memory"};

StatusCode status_code(ErrorCode code) {
  switch (code) {
    case ErrorCode::InvalidArgument:
      return StatusCode::InvalidArgument;
    case ErrorCode::InvalidModel:
      return StatusCode::InvalidProtobuf;
    case ErrorCode::Unsupported:
      return StatusCode::NotImplemented;
    case ErrorCode::NotFound:
      return StatusCode::NoSuchFile;
    case ErrorCode::DeviceUnavailable:
      return StatusCode::ProviderFailed;
    default:
      return StatusCode::Fail;
  }
}

}  // namespace

OrtStatus* make_status(StatusCode code, std::initializer_list<Text> message) noexcept {
  size_t size = sizeof(OrtStatus) + 1;
  for (const Text part : message) size += part.size();
  char* const block = static_cast<char*>(std::malloc(size));
  if (block == nullptr) return const_cast<OrtStatus*>(&kNoMemory);

  char* end = block + sizeof(OrtStatus);
  auto* const status = new (block) OrtStatus{code, end};
  for (const Text part : message) end = std::ranges::copy(part, end).out;
  *end = '\0';
  return status;
}

OrtStatus* status_of_exception(Text call) noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return make_status(status_code(error.code()), {call, ": ", error.what()});
  } catch (const Failure& failure) {
    return make_status(failure.code, {call, ": ", failure.what()});
  } catch (const std::bad_alloc&) {
    return make_status(StatusCode::Fail, {call, ": ", kNoMemory.message});
  } catch (const std::exception& error) {
    return make_status(StatusCode::Fail, {call, ": ", error.what()});
  } catch (...) {
    return make_status(StatusCode::Fail, {call, ": a callback threw an unknown exception"});
  }
}

void throw_if_failed(OrtStatus* status) {
  if (status == nullptr) return;
  const std::unique_ptr<OrtStatus, void (*)(OrtStatus*)> owned(status, ReleaseStatus);
  if (status->code == StatusCode::Ok) return;
  const bool is_invalid = status->code == StatusCode::InvalidArgument;
  throw Error(is_invalid ? ErrorCode::InvalidArgument : ErrorCode::Failed, status->message);
}

OrtStatus* CreateStatus(StatusCode code, const char* message) noexcept {
  return make_status(code, {message != nullptr ? message : ""});
}

StatusCode GetErrorCode(const OrtStatus* status) noexcept {
  return status != nullptr ? status->code : StatusCode::Ok;
}

const char* GetErrorMessage(const OrtStatus* status) noexcept {
  return status != nullptr ? status->message : "";
}

void ReleaseStatus(OrtStatus* status) noexcept {
  if (status != &kNoMemory) std::free(status);
}

}  // namespace ferrule::ort
