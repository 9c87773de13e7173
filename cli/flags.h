#pragma once

#include <CLI/CLI.hpp>

#include <algorithm>
#include <cstdlib>
#include <iterator>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "commands.h"
#include "ferrule/custom_operator.h"
#include "precisions.h"
#include "spelling.h"
#include "text.h"

/// The flags that several subcommands take.
namespace ferrule::cli {

inline constexpr int kMostThreads = 4096;
inline constexpr std::string_view kDeviceNames =
    "cpu, auto, cuda, vulkan, a card such as cuda:1, or reference";

/// CLI11's own Range lets NaN through, and leaves "abc" to a vaguer error.
inline CLI::Validator between(double least, double most) {
  const auto check = [=](const std::string& text) {
    char* end = nullptr;
    const double value = std::strtod(text.c_str(), &end);
    const bool fits = !text.empty() && *end == '\0' && value >= least && value <= most;
    return fits ? "" : formatted("expected a number from {} to {}, got \"{}\"", least, most, text);
  };
  return {check, ""};
}

template <class T>
void add_number(CLI::App& command, const char* name, T& value, double least, double most,
                const char* help) {
  command.add_option(name, value, help)->check(between(least, most))->capture_default_str();
}

inline void add_size(CLI::App& command, const char* name, std::size_t& bytes, const char* help) {
  const auto parse = [&bytes, name](const std::string& text) {
    const std::optional<std::size_t> size = parse_size(text);
    if (!size) {
      throw CLI::ValidationError(
          name, formatted("expected a size such as 512M or 1.5G, got \"{}\"", text));
    }
    bytes = *size;
  };
  command.add_option_function<std::string>(name, parse, help)->type_name("SIZE");
}

/// A flag that may be repeated. Each takes one word, so that the model may come after it.
inline CLI::Option* add_list(CLI::App& command, const char* name, std::vector<std::string>& values,
                             const char* help) {
  return command.add_option(name, values, help)->allow_extra_args(false);
}

/// For every subcommand that loads a model.
inline void add_load_flags(CLI::App& command, SessionOptions& options) {
  command.add_flag("--isolate", options.isolate, "Run the model in a worker process");
  command.add_flag("--map-weights", options.map_weights,
                   "Share a plan's weights with other processes");
  const auto load_libraries = [&options](const std::vector<std::string>& paths) {
    for (const std::string& path : paths) {
      std::ranges::move(load_operator_library(path), std::back_inserter(options.operators));
    }
  };
  command
      .add_option_function<std::vector<std::string>>(
          "--custom-ops", load_libraries, "A library of custom operators for ONNX Runtime")
      ->allow_extra_args(false)
      ->type_name("LIBRARY");
}

inline void add_precision_flag(CLI::App& command, ModelArguments& model) {
  const std::map<std::string, Precision> precisions(kPrecisions.begin(), kPrecisions.end());
  command
      .add_option_function<std::string>(
          "--precision",
          [&model, precisions](const std::string& name) {
            model.options.precision = precisions.at(name);
          },
          "What the factors of products may be rounded to; the CPU has float32 and fast")
      ->check(CLI::IsMember(precisions))
      ->default_str("float32");
}

inline void add_device_flags(CLI::App& command, ModelArguments& model) {
  command.add_option("--device", model.device, formatted("Where to run: {}", kDeviceNames))
      ->capture_default_str();
  add_precision_flag(command, model);
  add_load_flags(command, model.options);
}

inline void add_model(CLI::App& command, ModelArguments& model) {
  command.add_option("model", model.path, "An ONNX file or a plan")->required();
}

inline void add_model_and_device(CLI::App& command, ModelArguments& model) {
  add_model(command, model);
  add_device_flags(command, model);
}

inline void add_session_flags(CLI::App& command, SessionOptions& options) {
  add_number(command, "--threads", options.threads, 0, kMostThreads,
             "The most threads for one run; 0 means all");
  add_size(command, "--memory-limit", options.memory_limit,
           "The most working memory, in bytes or as 512M or 1G; by default no limit");
  command.add_flag_callback(
      "--no-optimize", [&] { options.optimize = false; }, "Run every node as the model has it");
  command.add_flag_callback(
      "--no-winograd", [&] { options.winograd = false; }, "Do not use Winograd's convolution");
}

inline void add_flags(CLI::App& command, ModelArguments& model) {
  add_model_and_device(command, model);
  add_session_flags(command, model.options);
}

}  // namespace ferrule::cli
