#include "policy.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <utility>

#include "arrays.h"
#include "ferrule/error.h"
#include "operators.h"

namespace ferrule::python {
namespace {

using Requests = std::vector<std::pair<std::string, policy::Entries>>;

policy::Choice choose(const Requests& requests, int device_policy, bool isolate) {
  return without_gil([&] {
    policy::Choice choice(isolate);
    for (const auto& [name, options] : requests) choice.prefer(name, options);
    choice.select(device_policy);
    return choice;
  });
}

nanobind::list missing_providers(const policy::Choice& choice) {
  nanobind::list missing;
  for (const auto& [name, reason, cause] : choice.skipped()) {
    if (cause != policy::Choice::Skipped::Cause::Missing) continue;
    missing.append(nanobind::make_tuple(text(name), text(reason)));
  }
  return missing;
}

nanobind::list list_offers() {
  nanobind::list offers;
  for (const policy::Offer& offer : without_gil(policy::offers)) {
    offers.append(nanobind::make_tuple(offer.provider, offer.id));
  }
  return offers;
}

/// A str, since a Path would not keep the prefix as it was written.
nanobind::object end_profile(policy::Profile& profile) {
  const std::filesystem::path name = without_gil([&] { return profile.end(); });
#if defined(_WIN32)
  return nanobind::steal(PyUnicode_FromWideChar(name.c_str(), -1));
#else
  return nanobind::steal(PyUnicode_DecodeFSDefault(name.c_str()));
#endif
}

std::map<std::string, Tensor> views_of(const nanobind::dict& arrays) {
  std::map<std::string, Tensor> views;
  for (const auto& [key, array] : arrays) {
    const auto name = nanobind::cast<std::string>(key);
    if (!(views[name] = view_of(array))) {
      throw Error(ErrorCode::InvalidArgument, '"' + name + "\": expected a dense array");
    }
  }
  return views;
}

}  // namespace

policy::Loaded load(const Source& source, const policy::Choice& choice,
                    const nanobind::dict& fields,
                    const std::function<bool(ReleasedGil&)>& cancelled) {
  const auto read = [&]<class T>(const char* name, T& field) {
    field = nanobind::cast<T>(fields[name]);
  };
  SessionOptions options;
  read("threads", options.threads);
  read("optimize", options.optimize);
  read("winograd", options.winograd);
  read("memory_limit", options.memory_limit);
  read("data_folder", options.data_folder);
  read("extra_outputs", options.extra_outputs);
  read("isolate", options.isolate);
  read("map_weights", options.map_weights);
  read("seed", options.seed);
  read("axis_sizes", options.axis_sizes);
  read("denoted_sizes", options.denoted_sizes);
  options.weights = views_of(fields["weights"]);
  const std::map<std::string, Tensor> files = views_of(fields["data_files"]);
  for (const auto& [name, file] : files) options.data_files[name] = file.bytes();
  options.operators = operators_of(fields["operators"]);

  policy::Settings settings;
  read("config", settings.config);
  read("precision", settings.precision);
  read("optimized_model", settings.optimized_model);

  std::optional<policy::Loaded> loaded;
  read_source(source, [&](const auto& model, ReleasedGil& gil) {
    options.cancelled = [&] { return cancelled(gil); };
    loaded = policy::load(model, options, choice, settings);
  });
  return *std::move(loaded);
}

void define_policy(nanobind::module_& module) {
  using policy::Choice;
  using policy::Profile;

  module.def("all_providers", &policy::all_providers);
  module.def("available_providers", [] { return without_gil(policy::available_providers); });
  module.def("offers", &list_offers);
  module.def("choose", &choose);
  module.def("trims_after_run", &policy::trims_after_run);

  nanobind::class_<Choice>(module, "Choice")
      .def(nanobind::init<const Device&>())
      .def("device", [](const Choice& choice) { return choice.provider().device; })
      .def("in_use", &Choice::in_use)
      .def("missing", &missing_providers);

  nanobind::class_<Profile>(module, "Profile")
      .def(nanobind::init<const std::filesystem::path&>())
      .def("start", &Profile::start)
      .def("add_load", &Profile::add_load)
      .def("end", &end_profile);
}

}  // namespace ferrule::python
