#include "gpu/cuda/context.h"

#include <algorithm>
#include <thread>

#include "base/errors.h"
#include "gpu/system.h"

namespace ferrule::gpu::cuda {
namespace {

[[noreturn]] void fail_call(const Api& api, const std::string& device, std::string_view function,
                            Result result) {
  if (result == Result::Deinitialized) {
    fail(ErrorCode::DeviceUnavailable,
         "{}: NVIDIA's driver has shut down, because the process is exiting", device);
  }
  const std::string cause = api.explain(function, result);
  if (result == Result::OutOfMemory) fail(ErrorCode::OutOfMemory, "{}: {}", device, cause);
  if (result == Result::DeviceUnavailable) {
    fail(ErrorCode::DeviceUnavailable, "{} is busy, as when another process has it alone: {}",
         device, cause);
  }
  if (is_sticky(result)) {
    fail(ErrorCode::Failed,
         "{} is lost until the process restarts, after a fault in the work of this or another "
         "library: {}",
         device, cause);
  }
  fail(ErrorCode::Failed, "{}: {}", device, cause);
}

}  // namespace

Context::Context(const Api& api, int device, std::string name)
    : api_(api), device_(device), name_(std::move(name)), patience_(gpu_timeout()) {
  const Result result = api_.cuDevicePrimaryCtxRetain(&handle_, device_);
  if (result != Result::Success) fail_call(api_, name_, api_.cuDevicePrimaryCtxRetain.name, result);
}

void Context::expect_progress(Clock::time_point began) {
  if (Clock::now() - began < patience_) return;
  hung_ = true;
  fail_as_hung();
}

void Context::fail_as_hung() const {
  fail(ErrorCode::Failed,
       "{} is lost: its work has not ended in {} s; FERRULE_GPU_TIMEOUT can allow more seconds",
       name_, std::chrono::duration_cast<std::chrono::seconds>(patience_).count());
}

template <class Action>
Result Context::while_current(const Action& action) const noexcept {
  Result result = api_.cuCtxPushCurrent(handle_);
  if (result != Result::Success) return result;
  CaptureMode mode = CaptureMode::Relaxed;
  api_.cuThreadExchangeStreamCaptureMode(&mode);
  result = action();
  api_.cuThreadExchangeStreamCaptureMode(&mode);
  CUctx_st* popped = nullptr;
  api_.cuCtxPopCurrent(&popped);
  return result;
}

// The call has no timeout, and others' work may last for ever. So it waits outside the gate.
void Context::synchronize() {
  {
    const Scope scope(*this);
    ++waiters_;
  }
  const Result result = while_current([this] { return api_.cuCtxSynchronize(); });
  --waiters_;
  Scope(*this).check(api_.cuCtxSynchronize.name, result);
}

void Context::close() noexcept {
  if (!gate_.close() || hung_) return;
  // No Scope is left and none can start, so this thread has the resources to itself.
  const Result result = while_current([this] {
    if (!drain()) return Result::NotReady;
    for (const Resource& resource : resources_) destroy(resource);
    has_released_all_ = true;
    return Result::Success;
  });
  if (result == Result::Success) api_.cuDevicePrimaryCtxRelease(device_);
}

bool Context::drain() const noexcept {
  using namespace std::chrono_literals;
  const auto is_idle = [this](const Resource& resource) {
    return resource.kind != Resource::Kind::Stream ||
           api_.cuStreamQuery(static_cast<CUstream_st*>(resource.handle)) != Result::NotReady;
  };
  const auto within = [](Clock::duration longest, const std::function<bool()>& done) {
    const Clock::time_point now = Clock::now();
    return poll(done, now, now + longest);
  };
  // A thread that is still waiting after that waits for another library, which gets only a moment.
  return within(5s, [&] { return std::ranges::all_of(resources_, is_idle); }) &&
         within(500ms, [&] { return waiters_ == 0; });
}

bool Context::release(Resource resource) noexcept {
  const Scope scope(*this, std::nothrow);
  if (!scope) return has_released_all_;
  {
    // First, because the driver may give the same handle to another thread at once.
    const std::scoped_lock lock(mutex_);
    resources_.erase(resource);
  }
  destroy(resource);
  return true;
}

// These fail only in a context that is lost, which takes its resources with it.
void Context::destroy(Resource resource) const noexcept {
  switch (resource.kind) {
    case Resource::Kind::Stream:
      api_.cuStreamDestroy(static_cast<CUstream_st*>(resource.handle));
      break;
    case Resource::Kind::GraphExec:
      api_.cuGraphExecDestroy(static_cast<CUgraphExec_st*>(resource.handle));
      break;
    case Resource::Kind::Graph:
      api_.cuGraphDestroy(static_cast<CUgraph_st*>(resource.handle));
      break;
    case Resource::Kind::Event:
      api_.cuEventDestroy(static_cast<CUevent_st*>(resource.handle));
      break;
    case Resource::Kind::Module:
      api_.cuModuleUnload(static_cast<CUmod_st*>(resource.handle));
      break;
    case Resource::Kind::Device:
      api_.cuMemFree(reinterpret_cast<Address>(resource.handle));
      break;
    case Resource::Kind::Pinned:
      api_.cuMemFreeHost(resource.handle);
      break;
    case Resource::Kind::Registered:
      api_.cuMemHostUnregister(resource.handle);
      break;
  }
}

Scope::Scope(Context& context, Gate::Pass pass) noexcept
    : context_(context), pass_(std::move(pass)) {
  if (pass_ && !context.hung_) entered_ = api().cuCtxPushCurrent(context.handle_);
  // While any thread captures a graph in the default mode, as PyTorch does, an allocation or a
  // query on another thread fails and spoils the capture, unless that thread is relaxed.
  if (*this) api().cuThreadExchangeStreamCaptureMode(&mode_);
}

Scope::Scope(Context& context, std::nothrow_t) noexcept
    : Scope(context, context.gate_.try_enter()) {}

Scope::Scope(Context& context) : Scope(context, context.gate_.enter()) {
  if (context.hung_) context.fail_as_hung();
  check(api().cuCtxPushCurrent.name, entered_);
  check("an earlier call", context.loss_);
}

Scope::~Scope() {
  if (!*this) return;
  api().cuThreadExchangeStreamCaptureMode(&mode_);
  CUctx_st* popped = nullptr;
  api().cuCtxPopCurrent(&popped);
}

void Scope::check(std::string_view function, Result result) const {
  if (result == Result::Success) return;
  Result none = Result::Success;
  if (is_sticky(result)) context_.loss_.compare_exchange_strong(none, result);
  fail_call(api(), context_.name_, function, result);
}

void Scope::keep(Resource resource) const {
  try {
    const std::scoped_lock lock(context_.mutex_);
    context_.resources_.insert(resource);
  } catch (...) {
    context_.destroy(resource);
    throw;
  }
}

std::shared_ptr<void> Scope::share(Resource resource) const {
  keep(resource);
  return {resource.handle,
          [context = context_.shared_from_this(), resource](void*) { context->release(resource); }};
}

std::shared_ptr<CUevent_st> Scope::make_event(unsigned flags) const {
  CUevent_st* event = nullptr;
  call(&Api::cuEventCreate, &event, flags);
  return own(Resource::Kind::Event, event);
}

bool poll(const std::function<bool()>& done, Clock::time_point began, Clock::time_point deadline) {
  constexpr Clock::duration kSpin = std::chrono::milliseconds(2);
  constexpr Clock::duration kLongestSleep = std::chrono::milliseconds(1);
  constexpr int kSleepsPerWait = 32;  // So sleeping makes a wait about 3% longer.
  while (!done()) {
    const Clock::time_point now = Clock::now();
    if (now >= deadline) return false;
    if (now - began < kSpin) {
      std::this_thread::yield();
    } else {
      nap(std::min({(now - began) / kSleepsPerWait, kLongestSleep, deadline - now}));
    }
  }
  return true;
}

}  // namespace ferrule::gpu::cuda
