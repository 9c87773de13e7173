#include "ort/run.h"

#include <iterator>
#include <optional>
#include <utility>

#include "ort/card.h"
#include "ort/status.h"

namespace ferrule::ort {
namespace {

/// Puts a result where the client wants it.
OrtValue delivered(AnyTensor result, const Output& output) {
  const OrtValue& target = output.target;
  if (const DeviceTensor* on_card = std::get_if<DeviceTensor>(&result)) {
    return target.is_tensor() ? target : to_value(*on_card, target.memory);
  }
  Tensor& tensor = std::get<Tensor>(result);
  if (target.is_tensor()) {
    if (target.has_numbers() && tensor.bytes().data() == target.numbers.get()) return target;
    overwrite(target, tensor, joined("output \"", output.name, "\""));
    return target;
  }
  if (target.memory.place == Place::Card) return copy_to(target.memory, tensor);
  OrtValue value = to_value(std::move(tensor));
  if (value.has_numbers()) value.memory = target.memory;
  return value;
}

/// The client's tensors that a run can write to as they are.
Feeds bound_on_host(const Request& request) {
  Feeds bound;
  for (const auto& [name, target] : request.outputs) {
    if (!target.has_numbers() || target.memory.place == Place::Card || is_packed(target.type))
      continue;
    const auto address = reinterpret_cast<std::uintptr_t>(target.numbers.get());
    if (address != 0 && address % element_size(target.type) == 0)
      bound.emplace(name, to_tensor(target));
  }
  return bound;
}

std::vector<AnyTensor> run_session(const Session& session, const Feeds& feeds,
                                   const Request& request, const DeviceIo& io,
                                   const RunOptions& options) {
  if (!io.inputs.empty() || !io.outputs.empty() || io.stream.handle != nullptr) {
    return session.run_on_device(feeds, io, options);
  }
  const Feeds bound = bound_on_host(request);
  std::vector<Tensor> outputs =
      bound.empty() ? session.run(feeds, options) : session.run_into(feeds, bound, options);
  return {std::make_move_iterator(outputs.begin()), std::make_move_iterator(outputs.end())};
}

std::vector<OrtValue> compute(const Model& model, const Request& request, RunOptions options) {
  if (request.outputs.empty()) invalid("expected at least one output to compute");
  for (const Output& output : request.outputs) options.outputs.push_back(output.name);

  const DeviceIo on_card = tensors_on_card(model, request);
  Feeds feeds;
  for (const auto& [name, value] : request.inputs) {
    if (value.has_value() && !on_card.inputs.contains(name)) feeds[name] = to_tensor(value);
  }
  std::vector<OrtValue> values;
  for (AnyTensor& result : run_session(model.session, feeds, request, on_card, options)) {
    values.push_back(delivered(std::move(result), request.outputs[values.size()]));
  }
  return values;
}

Request request_of(Names input_names, Values inputs, size_t input_count, Names output_names,
                   size_t output_count, OrtValue** outputs) {
  pointers_to("input names", input_names, input_count);
  pointers_to("inputs", inputs, input_count);
  pointers_to("output names", output_names, output_count);
  Request request;
  for (size_t i = 0; i < input_count; ++i) {
    if (!request.inputs.emplace(input_names[i], *inputs[i]).second) {
      invalid("input \"", input_names[i], "\" is given twice");
    }
  }
  for (const OrtValue* output : array_of("outputs", outputs, output_count)) {
    request.outputs.push_back({*output_names++, output != nullptr ? *output : OrtValue()});
  }
  return request;
}

/// Fills all of the client's empty slots, or none. A tensor of the client's is not touched, since
/// the client may have released it.
void hand_over(std::vector<OrtValue> values, const Request& request, OrtValue** outputs) {
  std::vector<std::unique_ptr<OrtValue>> made(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    if (request.outputs[i].target.is_tensor()) continue;
    made[i] = std::make_unique<OrtValue>(std::move(values[i]));
  }
  for (size_t i = 0; i < made.size(); ++i) {
    if (!made[i]) continue;
    if (outputs[i] == nullptr) {
      outputs[i] = made[i].release();
    } else {
      *outputs[i] = std::move(*made[i]);
    }
  }
}

std::optional<OrtRunOptions> copy_of(const OrtRunOptions* options) {
  return options != nullptr ? std::optional(*options) : std::nullopt;
}

}  // namespace

std::vector<OrtValue> run_request(const Model& model, const Request& request,
                                  const OrtRunOptions* given) {
  const OrtRunOptions options = given != nullptr ? *given : OrtRunOptions();
  std::optional<policy::Profile> own_profile;
  if (options.profile_prefix) own_profile.emplace(*options.profile_prefix);

  RunOptions ours;
  std::vector<StepProfile> steps;
  if (options.terminate) ours.cancelled = [&] { return options.terminate->load(); };
  if (model.profile || own_profile) {
    ours.profile = [&](const StepProfile& step) { steps.push_back(step); };
  }

  const auto began = policy::Profile::Clock::now();
  std::vector<OrtValue> values;
  try {
    if (ours.cancelled && ours.cancelled()) throw Error(ErrorCode::Cancelled, "");
    values = compute(model, request, std::move(ours));
  } catch (const Error& error) {
    if (error.code() != ErrorCode::Cancelled) throw;
    // The code is that of any failure, so clients look for these words.
    throw Error(error.code(), "stopped, since the terminate flag is set");
  }

  if (model.profile) model.profile->add_run(began, steps, model.provider.name);
  if (own_profile) {
    own_profile->add_run(began, steps, model.provider.name);
    own_profile->end();
  }
  if (policy::trims_after_run(options.config)) model.session.trim();
  const Severity level = options.log_level != Severity::Unset ? options.log_level : model.log_level;
  if (model.log->wants(Severity::Verbose, level)) {
    const auto time =
        std::chrono::floor<std::chrono::microseconds>(policy::Profile::Clock::now() - began);
    model.log->write(Severity::Verbose, level, options.tag.empty() ? model.log_id : options.tag,
                     joined("ran on ", model.provider.device.name(), " in ", time.count(), " us"));
  }
  return values;
}

void Run(OrtSession& session, const OrtRunOptions* options, Names input_names, Values inputs,
         size_t input_count, Names output_names, size_t output_count, OrtValue** outputs) {
  const std::shared_ptr<const Model> model = session.model;
  const Request request =
      request_of(input_names, inputs, input_count, output_names, output_count, outputs);
  hand_over(run_request(*model, request, options), request, outputs);
}

void RunAsync(OrtSession& session, const OrtRunOptions* options, Names input_names, Values inputs,
              size_t input_count, Names output_names, size_t output_count, OrtValue** outputs,
              RunCallback callback, void* user) {
  if (callback == nullptr) invalid("the callback is null");
  const std::shared_ptr<Backlog> backlog = session.model->backlog;
  backlog->add(
      [model = session.model, options = copy_of(options),
       request = request_of(input_names, inputs, input_count, output_names, output_count, outputs),
       outputs, output_count, callback, user]() mutable {
        OrtStatus* status = nullptr;
        try {
          hand_over(run_request(*model, request, options ? &*options : nullptr), request, outputs);
        } catch (...) {
          status = status_of_exception("RunAsync");
        }
        // Once the client is told, it may destroy the allocators of its tensors, or exit.
        request = {};
        model.reset();
        callback(user, outputs, status == nullptr ? output_count : 0, status);
      });
}

}  // namespace ferrule::ort
