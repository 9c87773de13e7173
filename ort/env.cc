#include "ort/env.h"

#include <array>
#include <cstdio>
#include <cstdlib>

#include "ort/status.h"

namespace ferrule::ort {
namespace {

bool echo_is_asked_for() {
  const char* const setting = std::getenv("FERRULE_LOG");
  return setting != nullptr && Text(setting) == "1";
}

}  // namespace

Severity checked_severity(Severity severity) {
  if (severity < Severity::Unset || severity > Severity::Fatal) {
    invalid("expected a log level from 0 to 4, got ", static_cast<int>(severity));
  }
  return severity;
}

int checked_threads(int threads) {
  if (threads < 0) invalid("expected 0 or more threads, got ", threads);
  return threads;
}

Log::Log(LogFunction function, void* user, Severity level)
    : function_(function), user_(user), echoes_(echo_is_asked_for()) {
  set_level(level);
}

void Log::set_level(Severity level) {
  level_ = checked_severity(level) == Severity::Unset ? Severity::Warning : level;
}

bool Log::reaches(Severity severity, Severity threshold) const {
  return severity >= (threshold == Severity::Unset ? level() : threshold);
}

bool Log::wants(Severity severity, Severity threshold) const {
  return echoes_ || reaches(severity, threshold);
}

void Log::write(Severity severity, Severity threshold, const std::string& id,
                const std::string& message) {
  const bool due = reaches(severity, threshold);
  if (echoes_ || (due && function_ == nullptr)) {
    constexpr std::array kNames = {"verbose", "info", "warning", "error", "fatal"};
    std::fprintf(stderr, "[ferrule %s%s%s] %s\n", kNames.at(static_cast<size_t>(severity)),
                 id.empty() ? "" : ", ", id.c_str(), message.c_str());
  }
  if (due && function_ != nullptr) {
    const std::scoped_lock lock(mutex_);
    // Some clients parse the place as "file:line function".
    constexpr const char* kPlace = "ferrule:0 session";
    if (!closed_) function_(user_, severity, "ferrule", id.c_str(), kPlace, message.c_str());
  }
}

void Log::close() {
  const std::scoped_lock lock(mutex_);
  closed_ = true;
}

void CreateEnvWithCustomLoggerAndGlobalThreadPools(LogFunction function, void* user, Severity level,
                                                   const char* id,
                                                   const OrtThreadingOptions& threading,
                                                   OrtEnv*& out) {
  out = new OrtEnv{std::make_shared<Log>(function, user, level), id != nullptr ? id : "",
                   threading.threads};
}

void CreateEnv(Severity level, const char* id, OrtEnv*& out) {
  CreateEnvWithCustomLogger(nullptr, nullptr, level, id, out);
}

void CreateEnvWithCustomLogger(LogFunction function, void* user, Severity level, const char* id,
                               OrtEnv*& out) {
  CreateEnvWithCustomLoggerAndGlobalThreadPools(function, user, level, id, {}, out);
}

void CreateEnvWithGlobalThreadPools(Severity level, const char* id,
                                    const OrtThreadingOptions& threading, OrtEnv*& out) {
  CreateEnvWithCustomLoggerAndGlobalThreadPools(nullptr, nullptr, level, id, threading, out);
}

void CreateEnvWithOptions(const OrtEnvCreationOptions& options, OrtEnv*& out) {
  CreateEnvWithCustomLoggerAndGlobalThreadPools(
      options.custom_logging_function, options.custom_logging_param, options.logging_severity_level,
      options.log_id,
      options.threading_options != nullptr ? *options.threading_options : OrtThreadingOptions(),
      out);
}

void UpdateEnvWithCustomLogLevel(OrtEnv& env, Severity level) { env.log->set_level(level); }

void CreateThreadingOptions(OrtThreadingOptions*& out) { out = new OrtThreadingOptions; }

void SetGlobalIntraOpNumThreads(OrtThreadingOptions& options, int threads) {
  options.threads = checked_threads(threads);
}

}  // namespace ferrule::ort
