// Streams, events and captures.
#include <algorithm>
#include <chrono>
#include <thread>

#include "gpu/cuda/double/state.h"

namespace cuda_double {
namespace {

CUstream resolve_stream(CUstream stream) {
  return stream == nullptr || stream == CU_STREAM_LEGACY ? current()->legacy : stream;
}

/// Whether using the stream would make it wait for one that is being captured.
bool waits_for_a_capture(CUstream stream) {
  return resolve_stream(stream) == current()->legacy &&
         std::ranges::any_of(state().streams, [](const auto& each) {
           const Stream& other = each.second;
           return other.context == current() && other.is_capturing && other.is_blocking;
         });
}

Stream& usable_stream(CUstream handle) {
  Stream& stream = state().streams[resolve_stream(handle)];
  require(!stream.is_capturing && !waits_for_a_capture(handle), "the stream is being captured");
  return stream;
}

bool seems_busy(Stream& stream) {
  return state().is_held || !std::exchange(stream.was_asked, true);
}

CUresult query(CUstream handle) {
  Stream& stream = usable_stream(handle);
  if (stream.pending.empty()) return CUDA_SUCCESS;
  return seems_busy(stream) ? CUDA_ERROR_NOT_READY : finish(handle);
}

}  // namespace

void enqueue(CUstream handle, Operation operation) {
  Stream& stream = usable_stream(handle);
  stream.pending.push_back(std::move(operation));
  stream.was_asked = false;
}

CUresult finish(CUstream handle) {
  for (const Operation& operation : std::exchange(usable_stream(handle).pending, {})) {
    if (current()->sticky == CUDA_SUCCESS) operation.run();
  }
  if (current()->sticky == CUDA_SUCCESS) return CUDA_SUCCESS;
  for (auto& [other, stream] : state().streams) {
    if (stream.context == current()) stream.pending.clear();
  }
  return current()->sticky;
}

bool is_in_flight(const std::function<bool(const Operation&)>& matches) {
  return std::ranges::any_of(state().streams, [&](const auto& each) {
    return std::ranges::any_of(each.second.pending, matches);
  });
}

}  // namespace cuda_double

using namespace cuda_double;

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  ENTER(0);
  *stream = state().streams.add({current(), (flags & CU_STREAM_NON_BLOCKING) == 0});
  return CUDA_SUCCESS;
}

// A query fails only with a sticky error, and so never while there is work in flight.
CUresult cuStreamQuery(CUstream stream) {
  ENTER(kSpoilsCaptures | kNeverFails);
  return current()->sticky != CUDA_SUCCESS ? current()->sticky : query(stream);
}

CUresult cuStreamSynchronize(CUstream stream) {
  ENTER(kSpoilsCaptures | kNeverFails);
  return finish(stream);
}

// It lets other calls in while it is held. No capture mode makes it safe.
CUresult cuCtxSynchronize() {
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
    ENTER(kSpoilsCaptures);
    if (state().is_held) continue;
    for (const auto& [handle, stream] : state().streams) {
      if (stream.context == current()) finish(handle);
    }
    return current()->sticky;
  }
}

CUresult cuStreamDestroy(CUstream stream) {
  ENTER(kNeverFails);
  require(state().streams[stream].pending.empty(), "the stream has work in flight");
  state().streams.remove(stream);
  return current()->sticky;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  ENTER(0);
  require(mode == CU_STREAM_CAPTURE_MODE_GLOBAL, "a mode that the double does not know");
  usable_stream(stream).is_capturing = true;
  ++state().global_captures;
  return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  ENTER(0);
  require(std::exchange(state().streams[stream].is_capturing, false), "no capture has begun");
  --state().global_captures;
  *graph = nullptr;
  return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  ENTER(0);
  if (waits_for_a_capture(stream)) return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
  const auto found = state().streams.find(resolve_stream(stream));
  require(found != state().streams.end(), "a handle that is not, or no longer, valid");
  *status =
      found->second.is_capturing ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  ENTER(0);
  *event = state().events.add({current(), (flags & CU_EVENT_DISABLE_TIMING) == 0});
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  ENTER(0);
  const auto found = state().streams.find(resolve_stream(stream));
  if (found != state().streams.end() && found->second.context != state().events[event].context) {
    return CUDA_ERROR_INVALID_HANDLE;
  }
  const bool is_idle = usable_stream(stream).pending.empty();
  state().events[event].waits_in = resolve_stream(stream);
  const auto reach = [event] {
    const auto reached = state().events.find(event);
    if (reached == state().events.end()) return;
    reached->second.waits_in = nullptr;
    reached->second.time = ++state().counts["milliseconds"];
  };
  if (is_idle) {
    reach();
  } else {
    enqueue(stream, {reach});
  }
  return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event) {
  ENTER(kSpoilsCaptures);
  CUstream handle = state().events[event].waits_in;
  if (handle == nullptr) return CUDA_SUCCESS;
  Stream& stream = usable_stream(handle);
  if (seems_busy(stream)) return CUDA_ERROR_NOT_READY;
  // What was queued after the event stays in flight.
  while (state().events[event].waits_in != nullptr && !stream.pending.empty()) {
    const Operation operation = std::move(stream.pending.front());
    stream.pending.pop_front();
    operation.run();
    if (current()->sticky != CUDA_SUCCESS) return finish(handle);
  }
  return CUDA_SUCCESS;
}

/// A millisecond passes from each event to the next.
CUresult cuEventElapsedTime(float* milliseconds, CUevent from, CUevent to) {
  ENTER(0);
  for (CUevent each : {from, to}) {
    const Event& event = state().events[each];
    require(event.has_clock && event.time >= 0 && event.waits_in == nullptr,
            "the event has no time");
  }
  *milliseconds = static_cast<float>(state().events[to].time - state().events[from].time);
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
  ENTER(kNeverFails);
  state().events.remove(event);
  return current()->sticky;
}
