#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "ferrule/session.h"

/// A subcommand is a struct of arguments here, a file with its `execute`, and its flags in main.cc.
/// `execute` returns the exit status, or throws.
namespace ferrule::cli {

/// A command line that is wrong in a way that the flags' own rules do not catch.
struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// What every subcommand that loads a model takes.
struct ModelArguments {
  std::string path;
  std::string device = "cpu";
  SessionOptions options;
};

/// With --isolate, this process loads no driver.
Device open_device(const ModelArguments& model);

/// Also reports the session's warnings.
Session load(const ModelArguments& model);

struct DoctorArguments {
  bool json = false;
};
int execute(const DoctorArguments& arguments);

struct InspectArguments {
  ModelArguments model{.device = {}};  ///< If it has a device, it is also compiled for that.
  bool json = false;
};
int execute(const InspectArguments& arguments);

struct RunArguments {
  ModelArguments model;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::string folder = "outputs";
  bool overwrite = false;
};
int execute(const RunArguments& arguments);

struct BenchArguments {
  ModelArguments model;
  std::vector<std::string> inputs;
  std::vector<std::string> shapes;
  int callers = 1;
  double seconds = 2;
  int runs = 0;  ///< For each caller. 0 means as many as fit in `seconds`.
  bool profile = false;
  std::string trace;
  bool overwrite = false;
  bool json = false;
};
int execute(const BenchArguments& arguments);

struct BuildArguments {
  std::vector<std::string> models;
  ModelArguments settings;  ///< For each model; it has no path.
  std::string out;
  bool overwrite = false;
  std::vector<std::string> shapes;

  // As trtexec has them.
  std::string onnx;
  std::string load_engine;
  std::vector<std::string> min_shapes;
  std::vector<std::string> opt_shapes;
  std::vector<std::string> max_shapes;
  bool skip_inference = false;
};
int execute(const BuildArguments& arguments);

struct StressArguments {
  ModelArguments model;
  std::vector<std::string> shapes;
  int threads = 16;
  double seconds = 10;
  std::uint32_t seed = 0;
};
int execute(const StressArguments& arguments);

struct ExecArguments {
  std::vector<std::string> command;  ///< Never empty.
};
/// Returns only if the command cannot be started.
int execute(const ExecArguments& arguments);

/// `compare` or `serve`.
struct PythonArguments {
  std::string command;
  std::vector<std::string> words;  ///< For the Python package, which has this command's flags.
};
/// Returns only by throwing.
int execute(const PythonArguments& arguments);

struct DropInArguments {};
int execute(const DropInArguments& arguments);

}  // namespace ferrule::cli
