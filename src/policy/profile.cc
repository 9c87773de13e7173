// Runs as events of the Trace Event format, with the names that ONNX Runtime gives them.
#include <array>
#include <ctime>
#include <nlohmann/json.hpp>
#include <system_error>
#include <thread>
#include <utility>

#include "base/format.h"
#include "base/system.h"
#include "ferrule/error.h"
#include "ferrule/output_file.h"
#include "ferrule/policy.h"

namespace ferrule::policy {
namespace {

namespace chrono = std::chrono;
using Json = nlohmann::ordered_json;

/// A server that never ends its profile must not fill the memory.
constexpr std::size_t kMostProfileBytes = std::size_t{256} << 20;

std::filesystem::path with_time(std::filesystem::path prefix,
                                chrono::system_clock::time_point now) {
  const auto second = chrono::floor<chrono::seconds>(now);
  const std::time_t time = chrono::system_clock::to_time_t(second);
  std::tm local{};
#if defined(_WIN32)
  localtime_s(&local, &time);
#else
  localtime_r(&time, &local);
#endif
  std::array<char, 64> text{};
  std::strftime(text.data(), text.size(), "%Y-%m-%d_%H-%M-%S", &local);
  return prefix += format("_{}_{:03}", text.data(), (now - second) / chrono::milliseconds(1));
}

/// An event of the calling thread, after the separator that a list needs.
std::string event(std::string_view category, std::string_view name, chrono::nanoseconds start,
                  chrono::nanoseconds duration, const Json& arguments = Json::object()) {
  const Json json = {{"cat", category},
                     {"name", name},
                     {"ph", "X"},
                     {"pid", process_id()},
                     {"tid", std::hash<std::thread::id>()(std::this_thread::get_id()) % 1'000'000},
                     {"ts", start / chrono::microseconds(1)},
                     {"dur", duration / chrono::microseconds(1)},
                     {"args", arguments}};
  // A model's text need not be UTF-8. In ASCII, it can do nothing to a terminal either.
  return ",\n" + json.dump(-1, ' ', true, Json::error_handler_t::replace);
}

std::string step_events(std::span<const StepProfile> steps, chrono::nanoseconds start,
                        std::string_view provider) {
  std::string events;
  for (const StepProfile& step : steps) {
    events += event("Node", step.node + "_kernel_time", start + step.start, step.duration,
                    {{"op_name", step.kernel},
                     {"provider", provider},
                     {"node", step.node},
                     {"shapes", step.shapes},
                     {"flop", step.flop}});
  }
  return events;
}

std::string listed(std::string events) { return std::move(events.replace(0, 1, "[")) + "\n]"; }

}  // namespace

Profile::Profile(const std::filesystem::path& prefix)
    : stem_(with_time(prefix, date_)), absolute_stem_(std::filesystem::absolute(stem_)) {}

std::uint64_t Profile::start() const {
  return static_cast<std::uint64_t>(chrono::nanoseconds(date_.time_since_epoch()).count());
}

void Profile::add_load() {
  add(event("Session", "session_initialization", {}, Clock::now() - began_));
}

void Profile::add_run(Clock::time_point began, std::span<const StepProfile> steps,
                      std::string_view provider) {
  const std::string run = event("Session", "model_run", began - began_, Clock::now() - began);
  add(step_events(steps, began - began_, provider) + run);
}

void Profile::add(const std::string& events) {
  const std::scoped_lock lock(mutex_);
  if (!ended_ && events_.size() < kMostProfileBytes) events_ += events;
}

std::filesystem::path Profile::end() {
  std::string events;
  {
    const std::scoped_lock lock(mutex_);
    if (std::exchange(ended_, true)) return {};
    events.swap(events_);
  }
  const std::string text = listed(std::move(events)) + '\n';

  // Sessions that began at one tick of the clock must not replace each other's files.
  for (int number = 1;; ++number) {
    const std::string ending = number == 1 ? ".json" : format("_{}.json", number);
    const std::filesystem::path path = std::filesystem::path(absolute_stem_) += ending;
    try {
      OutputFile file(path, OutputFile::Existing::Refuse);
      file.write(text);
      file.commit();
      return std::filesystem::path(stem_) += ending;
    } catch (const Error&) {
      std::error_code ignored;
      if (!std::filesystem::exists(std::filesystem::symlink_status(path, ignored))) throw;
    }
  }
}

std::string trace_json(std::span<const StepProfile> steps, const Device& device) {
  const std::string events = listed(step_events(steps, {}, Choice(device).provider().name));
  return format(R"({{"displayTimeUnit":"ms","traceEvents":{}}})", events);
}

}  // namespace ferrule::policy
