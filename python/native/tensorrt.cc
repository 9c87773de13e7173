#include "tensorrt.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <utility>

#include "device_tensors.h"
#include "plans.h"
#include "source.h"
#include "trt/context.h"

namespace nb = nanobind;

namespace ferrule::python {
namespace {

/// The last holder frees memory on the card, which waits for it. So it lets go without the GIL.
template <class T>
struct Holder {
  explicit Holder(std::shared_ptr<T> held) : held(std::move(held)) {}
  Holder(Holder&&) = default;
  ~Holder() {
    if (held) ReleasedGil::during([&](ReleasedGil&) { held.reset(); });
  }

  std::shared_ptr<T> held;
};
using TrtEngine = Holder<const trt::Engine>;
using TrtContext = Holder<trt::Context>;

using PortFields = std::tuple<std::string, std::int32_t, bool, std::optional<Shape>>;

std::span<const std::byte> span_of(const nb::bytes& bytes) {
  return {static_cast<const std::byte*>(bytes.data()), bytes.size()};
}

TrtEngine parse_network(const std::optional<nb::bytes>& model, const std::filesystem::path& path,
                        const nb::list& problems) try {
  if (!model) return TrtEngine(without_gil([&] { return trt::Engine::parse(path); }));
  return TrtEngine(
      without_gil([&, bytes = span_of(*model)] { return trt::Engine::parse(bytes, path); }));
} catch (const BuildError& error) {
  list_problems(error, problems);
  throw;
}

TrtEngine load_engine(const nb::bytes& plan) {
  return TrtEngine(without_gil([bytes = span_of(plan)] { return trt::Engine::load(bytes); }));
}

nb::bytes build_network(const TrtEngine& network, const std::vector<PortFields>& edited,
                        const std::vector<std::array<InputShapes, 3>>& bounds, bool allows_fp16,
                        bool allows_tf32) {
  std::vector<trt::Port> ports;
  for (const auto& [name, type, is_input, shape] : edited)
    ports.push_back({name, type, is_input, shape});
  std::vector<ShapeProfile> profiles;
  for (const auto& [min, opt, max] : bounds) profiles.push_back({min, opt, max});
  const Plan plan =
      without_gil([&] { return network.held->build(ports, profiles, allows_fp16, allows_tf32); });
  return nb::bytes(plan.bytes().data(), plan.bytes().size());
}

nb::list list_ports(const TrtEngine& engine) {
  nb::list ports;
  for (const trt::Port& port : engine.held->ports()) {
    ports.append(nb::make_tuple(text(port.name), port.type, port.is_input, port.shape));
  }
  return ports;
}

void run_context(const TrtContext& context, const std::vector<std::uintptr_t>& addresses,
                 std::uintptr_t stream, bool has_int64) {
  std::vector<void*> buffers;
  for (const std::uintptr_t address : addresses) buffers.push_back(as_address(address));
  ReleasedGil::during(
      [&](ReleasedGil&) { context.held->run(buffers, {as_address(stream)}, has_int64); });
}

}  // namespace

// A context's calls wait for its run, so none has the GIL.
void define_tensorrt(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<TrtEngine>(module, "TrtEngine")
      .def_static("parse", &parse_network, "model"_a.none(), "path"_a, "problems"_a)
      .def_static("load", &load_engine)
      .def("build", &build_network)
      .def("ports", &list_ports)
      .def("name", [](const TrtEngine& self) { return text(self.held->info().graph_name); })
      .def("node_count", [](const TrtEngine& self) { return self.held->node_count(); })
      .def("profile_count", [](const TrtEngine& self) { return self.held->profiles().size(); })
      .def("profile_shape",
           [](const TrtEngine& self, int profile, int port, std::int32_t bound) {
             return self.held->profile_shape(profile, port, trt::Bound{bound});
           })
      .def("plan",
           [](const TrtEngine& self) {
             return nb::bytes(self.held->plan().data(), self.held->plan().size());
           })
      .def("warnings",
           [](const TrtEngine& self) {
             nb::list all;
             for (const std::string& warning : self.held->warnings()) all.append(text(warning));
             return all;
           })
      .def("create_context", [](const TrtEngine& self) {
        return TrtContext(std::make_shared<trt::Context>(self.held));
      });

  nb::class_<TrtContext>(module, "TrtContext")
      .def("set_profile",
           [](const TrtContext& self, int profile) {
             ReleasedGil::during([&](ReleasedGil&) { self.held->set_profile(profile); });
           })
      .def("set_shape",
           [](const TrtContext& self, int port, const Shape& shape) {
             ReleasedGil::during([&](ReleasedGil&) { self.held->set_shape(port, shape); });
           })
      .def("shape",
           [](const TrtContext& self, int port, bool after_run) {
             return without_gil([&] {
               return after_run ? self.held->shape(port) : self.held->planned_shape(port);
             });
           })
      .def("run", &run_context)
      .def("store",
           [](const TrtContext& self, int port, std::uintptr_t address, std::uintptr_t stream) {
             ReleasedGil::during([&](ReleasedGil&) {
               self.held->store(port, as_address(address), {as_address(stream)});
             });
           });
}

}  // namespace ferrule::python
