// The only file that includes CLI11, which is slow to compile.
#include <CLI/CLI.hpp>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <memory>
#include <span>
#include <string_view>

#include "commands.h"
#include "ferrule/ferrule.h"
#include "text.h"

namespace ferrule::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kBadUsage = 2;
constexpr int kMostThreads = 4096;

/// CLI11's own Range lets NaN through, and leaves "abc" to a vaguer error.
CLI::Validator between(double least, double most) {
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

/// A flag that may be repeated. Each takes one word, so that the model may come after it.
CLI::Option* add_list(CLI::App& command, const char* name, std::vector<std::string>& values,
                      const char* help) {
  return command.add_option(name, values, help)->allow_extra_args(false);
}

void add_model_and_device(CLI::App& command, ModelArguments& model) {
  const std::map<std::string, Precision> precisions = {
      {"float32", Precision::Float32}, {"tf32", Precision::Tf32}, {"float16", Precision::Float16}};
  command.add_option("model", model.path, "An ONNX file")->required();
  command.add_option("--device", model.device, "Where to run")->capture_default_str();
  command
      .add_option_function<std::string>(
          "--precision",
          [&model, precisions](const std::string& name) {
            model.options.precision = precisions.at(name);
          },
          "What a GPU may round the factors of products to")
      ->check(CLI::IsMember(precisions))
      ->default_str("float32");
}

void add_flags(CLI::App& command, ModelArguments& model) {
  SessionOptions& options = model.options;
  add_model_and_device(command, model);
  add_number(command, "--threads", options.threads, 0, kMostThreads,
             "The most threads for one run; 0 means all");
  add_number(command, "--memory-limit", options.memory_limit, 0, 1e18,
             "The most bytes of working memory; 0 means no limit");
  command.add_flag_callback(
      "--no-optimize", [&] { options.optimize = false; }, "Run every node as the model has it");
  command.add_flag_callback(
      "--no-winograd", [&] { options.winograd = false; }, "Do not use Winograd's convolution");
}

void add_flags(CLI::App& command, DoctorArguments& arguments) {
  command.add_flag("--json", arguments.json, "Print JSON");
}

void add_flags(CLI::App& command, InspectArguments& arguments) {
  command.add_option("model", arguments.path, "An ONNX file")->required();
  command.add_option("--device", arguments.device,
                     "Also show where each step runs with this device");
  command.add_flag("--json", arguments.json, "Print JSON");
}

void add_flags(CLI::App& command, RunArguments& arguments) {
  add_flags(command, arguments.model);
  command.add_option("inputs", arguments.inputs, "NAME=FILE.npy, or files in the model's order");
  add_list(command, "--output", arguments.outputs, "An output to save; all by default");
  add_list(command, "--extra-output", arguments.model.options.extra_outputs,
           "A tensor inside the model to make an output too");
  command.add_option("-o,--out", arguments.folder, "The folder for the outputs")
      ->capture_default_str();
}

void add_flags(CLI::App& command, DetectArguments& arguments) {
  vision::DetectorOptions& detector = arguments.detector;
  add_flags(command, arguments.model);
  command.add_option("pictures", arguments.pictures, "JPEG, PNG or BMP files")->required();
  command.add_option("-o,--out", arguments.folder, "The folder for the annotated pictures")
      ->capture_default_str();
  add_number(command, "--confidence", detector.confidence, 0, 1, "A box must score above this");
  add_number(command, "--iou", detector.iou, 0, 1, "The overlap above which a box is suppressed");
  add_number(command, "--max-boxes", detector.max_boxes, 1, 1e9, "The most boxes in one picture");
  add_number(command, "--size", detector.side, 0, vision::kMaxSide,
             "The side of a dynamic input; 0 means the metadata's, or 640");
  add_number(command, "--callers", arguments.callers, 1, kMostThreads, "Pictures at once");
  command.add_flag("--json", arguments.json, "Print JSON");
}

void add_flags(CLI::App& command, BenchArguments& arguments) {
  add_flags(command, arguments.model);
  add_list(command, "--shapes", arguments.shapes, "Dynamic inputs' shapes, as NAME:1x3x640x640,...")
      ->delimiter(',');
  add_list(command, "--input", arguments.inputs, "NAME=FILE.npy, in place of made-up values");
  add_number(command, "--callers", arguments.callers, 1, kMostThreads,
             "Threads that run the one session at once");
  add_number(command, "--seconds", arguments.seconds, 0, 1e6, "How long to measure");
  add_number(command, "--runs", arguments.runs, 0, 1e9,
             "Runs for each caller, in place of --seconds");
  command.add_flag("--profile", arguments.profile, "Show each step's time, kernel and GFLOP/s");
  command.add_option("--trace", arguments.trace, "Write one run's steps to a file for Perfetto");
  command.add_flag("--json", arguments.json, "Print JSON");
}

void add_flags(CLI::App& command, StressArguments& arguments) {
  add_model_and_device(command, arguments.model);
  add_number(command, "--threads", arguments.threads, 1, kMostThreads,
             "Threads that do it at once");
  add_number(command, "--seconds", arguments.seconds, 0, 1e6, "How long to go on");
  add_number(command, "--seed", arguments.seed, 0, UINT32_MAX, "Picks the inputs and the actions");
  add_list(command, "--shapes", arguments.shapes, "Shapes not to vary, as NAME:1x3x640x640,...")
      ->delimiter(',');
}

void add_flags(CLI::App& command, ExecArguments& arguments) {
  command.add_option("command", arguments.command, "A program and its arguments, after --")
      ->required();
}

/// What follows `exec` or `exec --`, if that is a command. CLI11 must not see it: it would split a
/// word such as [a,b], and take flags for its own.
std::vector<std::string> command_to_exec(std::span<char*> words) {
  if (words.size() < 3 || std::string_view(words[1]) != "exec") return {};
  const std::string_view first = words[2];
  if (first == "--") return {words.begin() + 3, words.end()};
  if (first.starts_with('-')) return {};
  return {words.begin() + 2, words.end()};
}

template <class Arguments>
void add_command(CLI::App& program, const char* name, const char* help, int& status) {
  const auto arguments = std::make_shared<Arguments>();
  CLI::App* command = program.add_subcommand(name, help);
  add_flags(*command, *arguments);
  command->callback([arguments, &status] { status = execute(*arguments); });
}

int run_program(int argc, char** argv) {
  if (const ExecArguments exec{command_to_exec({argv, argv + argc})}; !exec.command.empty()) {
    return execute(exec);
  }
  CLI::App program("Runs ONNX models.", "ferrule");
  program.set_version_flag("--version", formatted("ferrule {}", version()));
  program.require_subcommand(0, 1);
  int status = 0;
  add_command<InspectArguments>(program, "inspect", "Describe a model", status);
  add_command<RunArguments>(program, "run", "Run a model on .npy files", status);
  add_command<DetectArguments>(program, "detect", "Find objects in pictures", status);
  add_command<BenchArguments>(program, "bench", "Time a model, and each of its steps", status);
  add_command<StressArguments>(program, "stress", "Load, run, cancel and drop from many threads",
                               status);
  add_command<ExecArguments>(program, "exec", "Run a program on ferrule in place of ONNX Runtime",
                             status);
  add_command<DoctorArguments>(program, "doctor", "List the devices, and why one cannot be used",
                               status);
  try {
    program.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return program.exit(error) == 0 ? 0 : kBadUsage;
  }
  if (program.get_subcommands().empty()) {
    std::fputs(program.help().c_str(), stderr);
    return kBadUsage;
  }
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) fail("cannot write the output");
  return status;
}

}  // namespace
}  // namespace ferrule::cli

int main(int argc, char** argv) {
  try {
    return ferrule::cli::run_program(argc, argv);
  } catch (const std::exception& error) {
    ferrule::cli::report("error", error.what());
    return ferrule::cli::kFailure;
  }
}
