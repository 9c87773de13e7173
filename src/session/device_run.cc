#include "session/device_run.h"

#include <algorithm>
#include <utility>

#include "base/errors.h"
#include "base/shape.h"
#include "runtime/caller.h"
#include "runtime/residence.h"
#include "session/bound_outputs.h"
#include "session/signature.h"

namespace ferrule::session {
namespace {

bool share_bytes(const DeviceTensor& a, const DeviceTensor& b) {
  if (!a || !b) return false;
  const auto first = reinterpret_cast<std::uintptr_t>(a.address());
  const auto second = reinterpret_cast<std::uintptr_t>(b.address());
  return first < second + b.size_in_bytes() && second < first + a.size_in_bytes();
}

bool is_same_memory(const DeviceTensor& a, const DeviceTensor& b) {
  return a && b && a.address() == b.address() && a.type() == b.type() && a.shape() == b.shape();
}

}  // namespace

DeviceRun::DeviceRun(const ModelInfo& info, const Device& device, const DeviceIo& io)
    : info_(info),
      device_(device),
      io_(io),
      card_(DeviceTensor::card_of(device)),
      targets_(info.outputs.size()) {
  for (const auto& [name, tensor] : io.outputs) {
    targets_[find_outputs(info, {name}).front()] = tensor;
    if (!tensor && card_ == nullptr) {
      invalid("output \"{}\": expected a session on a CUDA card to make it there, got one on {}",
              name, device.name());
    }
  }
  refuse_overlaps();
}

std::vector<AnyTensor> DeviceRun::run(ModelRunner& runner, Feeds feeds, RunOptions options) {
  if (!io_.is_ready) wait_for_stream(options);
  runtime::Residents residents{.inputs = std::vector<runtime::Resident>(info_.inputs.size())};
  for (const auto& [name, tensor] : io_.inputs) {
    const runtime::Resident place = feed(name, tensor, feeds);
    const auto declared = std::ranges::find(info_.inputs, name, &TensorInfo::name);
    if (place) residents.inputs[declared - info_.inputs.begin()] = place;
  }
  const Arguments arguments = arrange_inputs(info_, feeds);
  std::vector<bool> is_written(targets_.size());
  residents.place_output = [&](std::size_t output, DataType type, const Shape& shape) {
    if (!targets_[output] || !is_in_place(target(output, type, shape))) return runtime::Resident{};
    const DeviceTensor& tensor = *targets_[output];
    const auto overlaps = [&](const auto& input) { return share_bytes(input.second, tensor); };
    const auto shared = std::ranges::count_if(io_.inputs, overlaps);
    runtime::Resident place{tensor.state().range.memory, tensor.state().range.offset};
    if (shared > 0) {
      // A run that feeds a weight has another plan.
      const bool may_update = shared == 1 && arguments.weights.empty();
      const std::optional<std::size_t> input =
          may_update ? cache_updated_by(runner.plan(), output) : std::nullopt;
      place = input ? residents.inputs[*input] : runtime::Resident{};
    }
    is_written[output] = static_cast<bool>(place);
    return place;
  };

  std::vector<Tensor> computed =
      runner.run(arguments, options, {.residents = card_ != nullptr ? &residents : nullptr});

  std::vector<AnyTensor> outputs;
  for (std::size_t i = 0; i < computed.size(); ++i) {
    if (!targets_[i]) {
      outputs.emplace_back(std::move(computed[i]));
      continue;
    }
    DeviceTensor tensor = target(i, computed[i].type(), computed[i].shape());
    if (!is_written[i]) tensor.copy_from(computed[i]);
    outputs.emplace_back(std::move(tensor));
  }
  return outputs;
}

bool DeviceRun::is_in_place(const DeviceTensor& tensor) const {
  return tensor && tensor.state().card == card_ && tensor.size_in_bytes() != 0;
}

void DeviceRun::refuse_overlaps() const {
  for (const auto& [name, output] : io_.outputs) {
    for (const auto& [other_name, other] : io_.outputs) {
      if (&other != &output && share_bytes(output, other))
        invalid(R"(output "{}" overlaps output "{}" on the card)", name, other_name);
    }
  }
}

/// The input that lies just where the output does, if the card only appends to it.
std::optional<std::size_t> DeviceRun::cache_updated_by(const runtime::Plan& plan,
                                                       std::size_t output) const {
  const std::optional<std::size_t> input = plan.outputs[output].updates;
  if (!input || !runtime::appends_remotely(plan, output)) return std::nullopt;
  const auto fed = io_.inputs.find(info_.inputs[*input].name);
  const bool is_same = fed != io_.inputs.end() && is_same_memory(fed->second, *targets_[output]);
  return is_same ? input : std::nullopt;
}

/// A stream that the caller names may also be filling inputs on the host. The wait counts against
/// the timeout.
void DeviceRun::wait_for_stream(RunOptions& options) const {
  const auto is_used = [this](const auto& named) { return is_in_place(named.second); };
  const bool is_named = card_ != nullptr && io_.stream.handle != nullptr;
  if (!is_named && std::ranges::none_of(io_.inputs, is_used) &&
      std::ranges::none_of(io_.outputs, is_used)) {
    return;
  }
  const runtime::Clock::time_point start = runtime::Clock::now();
  const runtime::Caller caller(options, start);
  card_->wait_for(io_.stream.handle, [&] { caller.stop_if_asked(); });
  caller.stop_if_asked();
  if (options.timeout) *options.timeout -= runtime::Clock::now() - start;
}

/// Adds the input to `feeds`. If it stays on the card, they get only its type and shape.
runtime::Resident DeviceRun::feed(const std::string& name, const DeviceTensor& tensor,
                                  Feeds& feeds) const {
  if (!tensor) invalid("input \"{}\": expected a tensor on a card, got none", name);
  if (feeds.contains(name)) invalid("input \"{}\" is fed both on the host and on a card", name);
  const auto declared = std::ranges::find(info_.inputs, name, &TensorInfo::name);
  if (!is_in_place(tensor) || declared == info_.inputs.end() || is_container(declared->type)) {
    feeds.emplace(name, tensor.to_host());
    return {};
  }
  feeds.emplace(name, without_elements(tensor.type(), tensor.shape()));
  return {tensor.state().range.memory, tensor.state().range.offset};
}

const DeviceTensor& DeviceRun::target(std::size_t output, DataType type, const Shape& shape) {
  DeviceTensor& tensor = *targets_[output];
  in_context(
      [&] { return format("output \"{}\"", info_.outputs[output].name); },
      [&] {
        if (!tensor) tensor = DeviceTensor::uninitialized(device_, type, shape);
        if (tensor.type() == type && tensor.shape() == shape) return;
        const auto is_fed = [&](const auto& input) { return is_same_memory(input.second, tensor); };
        const bool is_full = tensor.type() == type &&
                             element_count(shape) > element_count(tensor.shape()) &&
                             std::ranges::any_of(io_.inputs, is_fed);
        invalid("expected room for {} {}, got {} {}{}", describe(type), to_string(shape),
                describe(tensor.type()), to_string(tensor.shape()), is_full ? kCacheIsFull : "");
      });
  return tensor;
}

}  // namespace ferrule::session
