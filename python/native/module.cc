// ferrule._core: the C++ API, as plainly as Python can have it. The package checks arguments and
// converts arrays, so that no Python code runs, and loses the GIL, above a C++ frame. The exception
// is a custom operator, in operators.cc.

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <atomic>
#include <utility>

#include "arrays.h"
#include "detection.h"
#include "device_tensors.h"
#include "ferrule/ferrule.h"
#include "gil.h"
#include "operators.h"
#include "plans.h"
#include "policy.h"
#include "source.h"
#include "tensorrt.h"
#include "values.h"
#include "video.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace ferrule::python {
namespace {

const char* exception_name(ErrorCode code) {
  switch (code) {
    case ErrorCode::InvalidArgument:
      return "InvalidArgument";
    case ErrorCode::InvalidModel:
      return "InvalidModel";
    case ErrorCode::Unsupported:
      return "Unsupported";
    case ErrorCode::NotFound:
      return "NotFound";
    case ErrorCode::DeviceUnavailable:
      return "DeviceUnavailable";
    case ErrorCode::OutOfMemory:
      return "OutOfMemory";
    case ErrorCode::Cancelled:
      return "Cancelled";
    case ErrorCode::TimedOut:
      return "TimedOut";
    case ErrorCode::Closed:
      return "Closed";
    case ErrorCode::WorkerCrashed:
      return "WorkerCrashed";
    case ErrorCode::Failed:
      break;
  }
  return "Error";
}

void translate(const std::exception_ptr& exception, void* errors_module) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    // What is pending is a custom operator's exception, or a signal handler's that stopped the
    // call.
    std::optional<nb::python_error> cause;
    if (PyErr_Occurred() != nullptr) {
      if (error.code() != ErrorCode::Failed) return;
      cause.emplace();
    }
    const nb::object type =
        nb::getattr(static_cast<PyObject*>(errors_module), exception_name(error.code()));
    const nb::object raised = type(text(error.what()));
    if (cause) raised.attr("__cause__") = cause->value();
    PyErr_SetObject(type.ptr(), raised.ptr());
  }
}

nb::list describe_all(const std::vector<TensorInfo>& tensors) {
  nb::list described;
  for (const TensorInfo& tensor : tensors) {
    nb::list shape;
    for (const auto& [size, name] : tensor.shape.value_or(std::vector<Dimension>())) {
      if (size) {
        shape.append(*size);
      } else {
        shape.append(name.empty() ? nb::none() : text(name));
      }
    }
    described.append(nb::make_tuple(text(tensor.name), Type{tensor.type}, shape));
  }
  return described;
}

nb::dict counts(const std::map<std::string, std::int64_t>& by_name) {
  nb::dict result;
  for (const auto& [name, count] : by_name) result[text(name)] = count;
  return result;
}

/// The fields of ferrule.ModelInfo.
nb::dict fields(const ModelInfo& info) {
  nb::dict metadata;
  for (const auto& [key, value] : info.metadata) metadata[text(key)] = text(value);
  nb::dict result;
  result["inputs"] = describe_all(info.inputs);
  result["outputs"] = describe_all(info.outputs);
  result["custom_metadata_map"] = metadata;
  result["producer_name"] = text(info.producer_name);
  result["producer_version"] = text(info.producer_version);
  result["domain"] = text(info.domain);
  result["description"] = text(info.description);
  result["graph_name"] = text(info.graph_name);
  result["graph_description"] = text(info.graph_description);
  result["version"] = info.model_version;
  result["ir_version"] = info.ir_version;
  result["opsets"] = counts(info.opsets);
  result["operators"] = counts(info.operators);
  result["overridable_initializers"] = describe_all(info.overridable_initializers);
  return result;
}

nb::dict read_info(const Source& source) {
  ModelInfo info;
  read_source(source, [&](const auto& model, ReleasedGil&) { info = ModelInfo::read(model); });
  return fields(info);
}

std::vector<std::filesystem::path> list_model_files(const std::filesystem::path& model) {
  std::vector<std::filesystem::path> files;
  ReleasedGil::during([&](ReleasedGil&) { files = model_files(model); });
  return files;
}

// These two may wait for a driver or a worker.

Device open_device(Device (*open)(std::string_view), std::string_view name) {
  return without_gil([&] { return open(name); });
}

std::vector<std::string> available_devices() { return without_gil(Device::available); }

/// Set by one thread to stop the loads or runs of others.
struct Flag {
  std::atomic<bool> raised = false;
};

bool is_any_raised(const std::vector<const Flag*>& flags) {
  return std::ranges::any_of(flags, [](const Flag* flag) { return flag->raised.load(); });
}

/// A Session that never works, or frees its weights, with the GIL held.
class UnlockedSession {
 public:
  UnlockedSession(const Source& source, const policy::Choice& choice, const nb::dict& fields,
                  const std::vector<const Flag*>& flags, bool interruptible)
      : loaded_(
            std::make_unique<policy::Loaded>(load(source, choice, fields, [&](ReleasedGil& gil) {
              return is_any_raised(flags) || (interruptible && gil.interrupted());
            }))) {}

  UnlockedSession(const UnlockedSession&) = delete;
  UnlockedSession& operator=(const UnlockedSession&) = delete;

  ~UnlockedSession() {
    ReleasedGil::during([&](ReleasedGil&) { loaded_.reset(); });
  }

  /// The outputs, or None if a value in `inputs` is not one that `tensor_of` takes. If given,
  /// `steps` gets each step's node, kernel, shapes, and start and duration in nanoseconds, and
  /// `on_card` is what `device_io_of` takes.
  nb::object run(std::vector<std::string> names, const nb::dict& inputs,
                 const std::vector<const Flag*>& flags, std::optional<double> seconds,
                 bool interruptible, std::optional<nb::list> steps,
                 const std::optional<nb::tuple>& on_card, const std::optional<nb::dict>& out,
                 policy::Profile* profile) const {
    Feeds feeds;
    std::vector<nb::object> arrays;  // Another thread may empty the dictionary meanwhile.
    for (const auto& [key, value] : inputs) {
      std::string name;
      Tensor tensor = tensor_of(value);
      if (!tensor || !nb::try_cast(key, name)) return nb::none();
      feeds.emplace(std::move(name), std::move(tensor));
      arrays.push_back(nb::borrow(value));
    }

    Feeds bound;
    if (out) {  // The caller has made the dictionary for this run alone.
      for (const auto& [key, value] : *out)
        bound.emplace(nb::cast<std::string>(key), view_of(value));
    }

    RunOptions options{.outputs = std::move(names)};
    if (seconds) {
      constexpr double kNever = 1e9;  // Thirty years, which still fit a clock's nanoseconds.
      options.timeout = std::chrono::duration_cast<std::chrono::nanoseconds>(
          std::chrono::duration<double>(std::min(*seconds, kNever)));
    }
    std::vector<StepProfile> timed;
    policy::Profile::Clock::time_point began;
    if (steps || profile != nullptr) {
      options.profile = [&](const StepProfile& step) { timed.push_back(step); };
      began = policy::Profile::Clock::now();
    }
    const DeviceIo io = on_card ? device_io_of(*on_card) : DeviceIo();
    std::vector<Tensor> outputs;
    std::vector<AnyTensor> mixed_outputs;
    ReleasedGil::during([&](ReleasedGil& gil) {
      const auto cancelled = [&] {
        return is_any_raised(flags) || (interruptible && gil.interrupted());
      };
      options.cancelled = std::cref(cancelled);
      if (on_card) {
        mixed_outputs = session().run_on_device(feeds, io, options);
      } else {
        outputs = out ? session().run_into(feeds, bound, options) : session().run(feeds, options);
      }
    });

    if (profile != nullptr) profile->add_run(began, timed, loaded_->provider.name);
    if (steps) {
      for (const StepProfile& step : timed) {
        steps->append(nb::make_tuple(text(step.node), text(step.kernel), text(step.shapes),
                                     step.start.count(), step.duration.count()));
      }
    }
    nb::list results;
    for (Tensor& output : outputs) results.append(object_of(std::move(output)));
    for (AnyTensor& output : mixed_outputs) {
      std::visit([&](auto& each) { results.append(object_of(std::move(each))); }, output);
    }
    return results;
  }

  const Session& session() const { return loaded_->session; }

  nb::dict info() const { return fields(session().info()); }

  nb::list log() const {
    nb::list lines;
    for (const auto& [is_warning, message] : loaded_->log) {
      lines.append(nb::make_tuple(is_warning, text(message)));
    }
    return lines;
  }

  std::optional<Precision> precision() const { return loaded_->provider.precision; }

  std::uintptr_t stream() const {
    return reinterpret_cast<std::uintptr_t>(loaded_->provider.stream);
  }

  nb::list card_inputs() const {
    nb::list all;
    for (const std::string& name : session().card_inputs()) all.append(text(name));
    return all;
  }

  std::optional<std::int64_t> worker_pid() const {
    std::optional<std::int64_t> id;
    ReleasedGil::during([&](ReleasedGil&) { id = session().worker_pid(); });
    return id;
  }

  void trim() const {
    ReleasedGil::during([&](ReleasedGil&) { session().trim(); });
  }

  void close() const {
    ReleasedGil::during([&](ReleasedGil&) { session().close(); });
  }

 private:
  std::unique_ptr<policy::Loaded> loaded_;
};

void synchronize_device(const Device& device) {
  ReleasedGil::during([&](ReleasedGil&) { device.synchronize(); });
}

void define(nb::module_& module) {
  nb::set_leak_warnings(false);  // A daemon thread may rightly hold a session at exit.
  import_numpy();
  nb::register_exception_translator(translate,
                                    nb::module_::import_("ferrule._errors").release().ptr());

  module.def("version", &version);
  module.def("supported_operators", &supported_operators);
  module.def("read_info", &read_info);
  module.def("model_files", &list_model_files);

  nb::class_<Device>(module, "Device")
      .def_static("cpu", nb::overload_cast<int>(&Device::cpu))
      .def_static("open", [](std::string_view name) { return open_device(Device::open, name); })
      .def_static("isolated",
                  [](std::string_view name) { return open_device(Session::isolated_device, name); })
      .def_static("available", &available_devices)
      .def("name", &Device::name)
      .def("description", &Device::description)
      .def("synchronize", &synchronize_device);

  nb::enum_<Precision>(module, "Precision")
      .value("float32", Precision::Float32)
      .value("tf32", Precision::Tf32)
      .value("float16", Precision::Float16)
      .value("fast", Precision::Fast);

  nb::class_<Type>(module, "Type")
      .def_prop_ro("name", [](Type of) { return type_name(of.type); })
      .def_prop_ro("item", [](Type of) { return Type{item_type(of.type)}; })
      .def_prop_ro("key", [](Type of) { return Type{key_type(of.type)}; });

  nb::class_<Container>(module, "Container")
      .def("__init__", [](Container* self, Type of,
                          const nb::list& items) { new (self) Container(of.type, items); })
      .def_static("of_dict",
                  [](Type of, nb::handle dict) { return Container::of_dict(of.type, dict); });

  define_device_tensors(module);
  define_operators(module);
  define_policy(module);

  nb::class_<Flag>(module, "Flag")
      .def(nb::init<>())
      .def_prop_rw(
          "raised", [](const Flag& flag) { return flag.raised.load(); },
          [](Flag& flag, bool raised) { flag.raised = raised; });

  nb::class_<UnlockedSession>(module, "Session")
      .def(nb::init<const Source&, const policy::Choice&, const nb::dict&,
                    const std::vector<const Flag*>&, bool>())
      .def("run", &UnlockedSession::run, "names"_a, "inputs"_a, "flags"_a, "seconds"_a.none(),
           "interruptible"_a, "steps"_a.none(), "on_card"_a = nb::none(), "out"_a = nb::none(),
           "profile"_a = nb::none())
      .def("info", &UnlockedSession::info)
      .def("log", &UnlockedSession::log)
      .def("precision", &UnlockedSession::precision)
      .def("stream", &UnlockedSession::stream)
      .def("card_inputs", &UnlockedSession::card_inputs)
      .def("worker_pid", &UnlockedSession::worker_pid)
      .def("trim", &UnlockedSession::trim)
      .def("close", &UnlockedSession::close);

  define_plans(module);
  define_tensorrt(module);
  define_video(module);
  define_detection(module, [](nb::handle of) -> const Session& {
    return nb::cast<const UnlockedSession&>(of).session();
  });
}

}  // namespace
}  // namespace ferrule::python

NB_MODULE(_core, module) { ferrule::python::define(module); }
