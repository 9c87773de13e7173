// CLI11 is slow to compile, so the headers that use it are for this file alone.
#include <CLI/CLI.hpp>

#include <cstdio>
#include <memory>
#include <span>
#include <string_view>

#include "commands.h"
#include "detect_flags.h"
#include "ferrule/ferrule.h"
#include "flags.h"
#include "spelling.h"
#include "text.h"

namespace ferrule::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kBadUsage = 2;

void add_flags(CLI::App& command, DoctorArguments& arguments) {
  command.footer("Example:\n  ferrule doctor --json");
  command.add_flag("--json", arguments.json, "Print JSON");
}

void add_flags(CLI::App& command, InspectArguments& arguments) {
  command.footer("Example:\n  ferrule inspect model.onnx --device cpu");
  add_model(command, arguments.model);
  command.add_option(
      "--device", arguments.model.device,
      formatted("Also show where each step runs with this device:\n{}", kDeviceNames));
  add_precision_flag(command, arguments.model);
  add_load_flags(command, arguments.model.options);
  command.add_flag("--json", arguments.json, "Print JSON");
}

void add_flags(CLI::App& command, RunArguments& arguments) {
  command.footer("Example:\n  ferrule run model.onnx images=images.npy -o outputs");
  add_flags(command, arguments.model);
  command.add_option("inputs", arguments.inputs, "NAME=FILE.npy, or files in the model's order");
  add_list(command, "--output", arguments.outputs, "An output to save; all by default");
  add_list(command, "--extra-output", arguments.model.options.extra_outputs,
           "A tensor inside the model to make an output too");
  command.add_option("-o,--out", arguments.folder, "The folder for the outputs")
      ->capture_default_str();
  command.add_flag("--overwrite", arguments.overwrite, "Replace earlier outputs in that folder");
}

void add_flags(CLI::App& command, BenchArguments& arguments) {
  command.footer("Example:\n  ferrule bench model.onnx --runs 10 --profile");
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
  command.add_flag("--overwrite", arguments.overwrite, "Replace that file if it is there");
  command.add_flag("--json", arguments.json, "Print JSON");
}

void add_flags(CLI::App& command, BuildArguments& arguments) {
  command.footer(
      "Examples:\n"
      "  ferrule build model.onnx -o model.plan\n"
      "  ferrule build --onnx=model.onnx --saveEngine=model.engine --fp16 --skipInference");
  ModelArguments& settings = arguments.settings;
  auto* models = command.add_option("models", arguments.models, "ONNX files or plans");
  command.add_option("-o,--out,--saveEngine", arguments.out,
                     "The plan's file, or a folder for several; by default MODEL.plan");
  command.add_flag("--overwrite", arguments.overwrite, "Replace the plan's file if it is there");
  add_device_flags(command, settings);
  command
      .add_flag_callback(
          "--fp16", [&] { settings.options.precision = Precision::Float16; },
          "The same as --precision float16")
      ->excludes("--precision");
  add_session_flags(command, settings.options);
  const auto add_shapes = [&](const char* name, std::vector<std::string>& words, const char* help) {
    return add_list(command, name, words, help)->delimiter(',');
  };
  add_shapes("--shapes", arguments.shapes,
             "Shapes that the model must take, as NAME:1x3x640x640,...; a plan serves all");

  const std::string group = "As in trtexec";
  auto* onnx = command.add_option("--onnx", arguments.onnx, "A model to build, and then to time");
  onnx->excludes(models)->group(group);
  command.add_option("--loadEngine", arguments.load_engine, "A plan to load, and then to time")
      ->excludes(models, onnx)
      ->group(group);
  command.add_flag("--skipInference", arguments.skip_inference, "Do not time it")->group(group);
  add_shapes("--minShapes", arguments.min_shapes, "The least shapes, kept for TensorRT programs")
      ->group(group);
  add_shapes("--optShapes", arguments.opt_shapes, "The usual ones; timed if there is no --shapes")
      ->group(group);
  add_shapes("--maxShapes", arguments.max_shapes, "The greatest ones")->group(group);
}

void add_flags(CLI::App& command, StressArguments& arguments) {
  command.footer("Example:\n  ferrule stress model.onnx --threads 8 --seconds 1");
  add_model_and_device(command, arguments.model);
  add_number(command, "--threads", arguments.threads, 1, kMostThreads,
             "Threads that do it at once");
  add_number(command, "--seconds", arguments.seconds, 0, 1e6, "How long to go on");
  add_number(command, "--seed", arguments.seed, 0, UINT32_MAX, "Picks the inputs and the actions");
  add_list(command, "--shapes", arguments.shapes, "Shapes not to vary, as NAME:1x3x640x640,...")
      ->delimiter(',');
}

void add_flags(CLI::App& command, ExecArguments& arguments) {
  command.footer("Example:\n  ferrule exec -- python app.py");
  command.add_option("command", arguments.command, "A program and its arguments, after --")
      ->required();
}

void add_flags(CLI::App& /*command*/, PythonArguments& /*arguments*/) {}

void add_flags(CLI::App& command, DropInArguments& /*arguments*/) {
  command.footer("Example:\n  ferrule drop-in    # What a Rust build links is in its `link`.");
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

/// For a word that is no command, or no flag of the command. Empty for any other mistake.
std::string unknown_word(const CLI::App& program) {
  const bool has_command = !program.get_subcommands().empty();
  const CLI::App& command = has_command ? *program.get_subcommands().front() : program;
  const std::vector<std::string> words = command.remaining();
  if (words.empty()) return "";
  const std::string word = words.front().substr(0, words.front().find('='));
  const bool is_flag = word.starts_with('-');
  if (has_command && !is_flag) return "";
  std::vector<std::string> known;
  for (const CLI::App* each : command.get_subcommands({})) known.push_back(each->get_name());
  for (const CLI::Option* flag : command.get_options()) {
    for (const std::string& name : flag->get_lnames()) known.push_back("--" + name);
  }
  const std::string nearest = nearest_word(word, known);
  return formatted("There is no {} \"{}\".{}", is_flag ? "flag" : "command", word,
                   nearest.empty() ? "" : formatted(" Did you mean \"{}\"?", nearest));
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
  if (const std::string first = argc > 1 ? argv[1] : ""; first == "compare" || first == "serve") {
    return execute(PythonArguments{first, {argv + 2, argv + argc}});
  }
  CLI::App program("Runs ONNX models.", "ferrule");
  program.set_version_flag("--version", formatted("ferrule {}", version()));
  program.footer(
      "Example:\n  ferrule inspect model.onnx\n\n"
      "Exits with 0 on success, 1 on an error, and 2 on a wrong command line.");
  program.require_subcommand(0, 1);
  program.allow_windows_style_options(false);  // A path may start with a slash.
  program.failure_message([](const CLI::App* parsed, const CLI::Error& error) {
    const std::string unknown = unknown_word(*parsed);
    return printable(unknown.empty() ? error.what() : unknown) +
           "\nRun with --help for more information.\n";
  });
  int status = 0;
  add_command<InspectArguments>(program, "inspect", "Describe a model", status);
  add_command<PythonArguments>(program, "compare",
                               "Check a model's results and speed against ONNX Runtime", status);
  add_command<BuildArguments>(program, "build", "Save models as plans, which load faster", status);
  add_command<RunArguments>(program, "run", "Run a model on .npy files", status);
  add_command<DetectArguments>(program, "detect", "Find objects in pictures and videos", status);
  add_command<PythonArguments>(program, "serve", "Serve models over HTTP and gRPC", status);
  add_command<BenchArguments>(program, "bench", "Time a model, and each of its steps", status);
  add_command<StressArguments>(program, "stress", "Load, run, cancel and drop from many threads",
                               status);
  add_command<ExecArguments>(program, "exec", "Run a program on ferrule in place of ONNX Runtime",
                             status);
  add_command<DropInArguments>(program, "drop-in",
                               "Print the folder of the stand-ins for ONNX Runtime and TensorRT",
                               status);
  add_command<DoctorArguments>(program, "doctor", "List the devices, and why one cannot be used",
                               status);
  try {
    program.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return program.exit(error) == 0 ? 0 : kBadUsage;
  } catch (const UsageError& error) {
    report("error", error.what());
    return kBadUsage;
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
