#include "ort/profile.h"

#include <array>
#include <cstdio>
#include <system_error>
#include <thread>
#include <utility>

#include "ferrule/output_file.h"
#include "ort/status.h"

namespace ferrule::ort {
namespace {

namespace chrono = std::chrono;

/// A server that never ends its profile must not fill the memory.
constexpr size_t kMostProfileBytes = size_t{256} << 20;

std::filesystem::path profile_file(std::filesystem::path prefix,
                                   chrono::system_clock::time_point now) {
  const auto midnight = chrono::floor<chrono::days>(now);
  const chrono::year_month_day date(midnight);
  const chrono::hh_mm_ss time(chrono::floor<chrono::microseconds>(now - midnight));
  std::array<char, 96> suffix{};
  std::snprintf(suffix.data(), suffix.size(), "_%d-%02u-%02u_%02d-%02d-%02d_%06d.json",
                static_cast<int>(date.year()), static_cast<unsigned>(date.month()),
                static_cast<unsigned>(date.day()), static_cast<int>(time.hours().count()),
                static_cast<int>(time.minutes().count()), static_cast<int>(time.seconds().count()),
                static_cast<int>(time.subseconds().count()));
  return prefix += suffix.data();
}

std::string json_string(Text text) {
  std::string json = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') json += '\\';
    json += static_cast<unsigned char>(c) < ' ' ? ' ' : c;
  }
  return json + '"';
}

std::string trace_event(Text category, Text name, chrono::nanoseconds start,
                        chrono::nanoseconds duration, Text arguments) {
  const size_t thread = std::hash<std::thread::id>()(std::this_thread::get_id()) % 1'000'000;
  return joined(R"({"cat":")", category, R"(","name":)", json_string(name),
                R"(,"ph":"X","pid":0,"tid":)", thread, R"(,"ts":)", start.count() / 1000,
                R"(,"dur":)", duration.count() / 1000, R"(,"args":{)", arguments, "}}");
}

}  // namespace

Profile::Profile(const std::filesystem::path& prefix, std::string provider)
    : file_(profile_file(prefix, date_)), provider_(std::move(provider)) {}

uint64_t Profile::start() const {
  return static_cast<uint64_t>(chrono::nanoseconds(date_.time_since_epoch()).count());
}

void Profile::add_run(Clock::time_point began, std::span<const StepProfile> steps) {
  std::string events =
      trace_event("Session", "model_run", began - began_, Clock::now() - began, "");
  for (const StepProfile& step : steps) {
    const std::string arguments =
        joined(R"("op_name":)", json_string(step.kernel), R"(,"provider":)", json_string(provider_),
               R"(,"shapes":)", json_string(step.shapes));
    events += ",\n" + trace_event("Node", step.node + "_kernel_time", began - began_ + step.start,
                                  step.duration, arguments);
  }
  const std::scoped_lock lock(mutex_);
  if (ended_ || events_.size() > kMostProfileBytes) return;
  events_ += events_.empty() ? events : ",\n" + events;
}

std::string Profile::end() {
  const std::scoped_lock lock(mutex_);
  if (std::exchange(ended_, true)) return {};
  // Sessions that began at one tick of the clock must not replace each other's files.
  std::filesystem::path path = file_;
  std::error_code ignored;
  for (int number = 2; std::filesystem::exists(path, ignored); ++number) {
    (path = file_).replace_extension() += joined("_", number, ".json");
  }
  OutputFile file(path, OutputFile::Existing::Refuse);
  file.write("[\n" + std::exchange(events_, {}) + "\n]\n");
  file.commit();
  const std::u8string utf8 = path.u8string();
  return {utf8.begin(), utf8.end()};
}

}  // namespace ferrule::ort
