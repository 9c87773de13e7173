#include "plans.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <utility>

#include "ferrule/ferrule.h"
#include "operators.h"
#include "source.h"

namespace ferrule::python {
namespace {

using Paths = std::vector<std::filesystem::path>;

/// The plan's bytes, warnings and sources. Before a BuildError is passed on, `problems` gets its
/// list.
nanobind::tuple build_plan(const Source& source, const Device& device, int threads, bool optimize,
                           bool winograd, const std::optional<std::filesystem::path>& data_folder,
                           Precision precision, std::vector<InputShapes> shapes,
                           const nanobind::list& operators, bool interruptible,
                           nanobind::list problems) {
  BuildOptions options{.device = device,
                       .threads = threads,
                       .data_folder = data_folder.value_or(""),
                       .optimize = optimize,
                       .winograd = winograd,
                       .precision = precision,
                       .shapes = std::move(shapes)};
  options.operators = operators_of(operators);
  std::optional<Plan> plan;
  try {
    read_source(source, [&](const auto& model, ReleasedGil& gil) {
      if (interruptible) options.cancelled = [&] { return gil.interrupted(); };
      plan = Plan::build(model, options);
    });
  } catch (const BuildError& error) {
    list_problems(error, problems);
    throw;
  }
  nanobind::list warnings;
  for (const std::string& warning : plan->warnings()) warnings.append(text(warning));
  const Paths sources = plan->sources();
  const nanobind::object bytes =
      nanobind::steal(PyBytes_FromStringAndSize(nullptr, std::ssize(plan->bytes())));
  if (!bytes.is_valid()) throw nanobind::python_error();
  auto* const first = reinterpret_cast<std::byte*>(PyBytes_AsString(bytes.ptr()));
  ReleasedGil::during([&](ReleasedGil&) {
    std::copy_n(plan->bytes().data(), plan->bytes().size(), first);
    plan.reset();
  });
  return nanobind::make_tuple(bytes, warnings, sources);
}

void save_plan(const nanobind::bytes& plan, const std::filesystem::path& path,
               const Paths& sources) {
  const std::span bytes(static_cast<const std::byte*>(plan.data()), plan.size());
  ReleasedGil::during([&](ReleasedGil&) { Plan::save(bytes, path, sources); });
}

}  // namespace

void list_problems(const BuildError& error, nanobind::list problems) {
  for (const BuildProblem& each : error.problems()) {
    problems.append(nanobind::make_tuple(each.node_index, text(each.node), text(each.op),
                                         text(each.reason), each.code == ErrorCode::Unsupported));
  }
}

void define_plans(nanobind::module_& module) {
  using namespace nanobind::literals;
  module.def("build_plan", &build_plan, "source"_a, "device"_a, "threads"_a, "optimize"_a,
             "winograd"_a, "data_folder"_a.none(), "precision"_a, "shapes"_a, "operators"_a,
             "interruptible"_a, "problems"_a);
  module.def("save_plan", &save_plan);
}

}  // namespace ferrule::python
