#include "trt/context.h"

#include <algorithm>
#include <utility>
#include <variant>

namespace ferrule::trt {

Context::Context(std::shared_ptr<const Engine> engine)
    : engine_(std::move(engine)), results_(engine_->ports().size()) {
  for (const Port& port : engine_->ports()) {
    if (port.is_input && is_fixed(port.shape)) shapes_[port.name] = *port.shape;
  }
}

void Context::set_profile(std::size_t profile) {
  engine_->profile(profile);
  const std::scoped_lock lock(mutex_);
  profile_ = profile;
}

void Context::set_shape(std::size_t port, const Shape& shape) {
  const Port& input = engine_->port(port);
  if (!input.is_input) invalid("only an input's shape can be set, and this is ", input.describe());
  if (!is_fixed(shape) || shape.size() > kMaxDims || !matches(shape, input.shape)) {
    invalid(input.describe(), ": expected sizes for ", to_string(input.shape), ", got ",
            to_string(shape));
  }
  const std::scoped_lock lock(mutex_);
  expect_within(engine_->profile(profile_), input, shape);
  if (shapes_.contains(input.name) && shapes_[input.name] == shape) return;
  shapes_[input.name] = shape;
  planned_.clear();
  std::ranges::fill(results_, Result());
}

std::optional<Shape> Context::shape(std::size_t port) {
  engine_->port(port);
  {
    const std::scoped_lock lock(mutex_);
    if (results_[port].shape) return results_[port].shape;
  }
  return planned_shape(port);
}

std::optional<Shape> Context::planned_shape(std::size_t port) {
  const Port& declared = engine_->port(port);
  const std::scoped_lock lock(mutex_);
  // An input's is known even while the others' do not go with it.
  if (declared.is_input && shapes_.contains(declared.name)) return shapes_[declared.name];
  return shapes_.size() < engine_->input_count() ? declared.shape : planned()[port].shape;
}

const std::vector<Port>& Context::planned() {
  if (planned_.empty()) planned_ = engine_->ports_for(shapes_);
  return planned_;
}

DeviceTensor Context::view(const Port& port, DataType type, const Shape& shape, void* buffer) const
    try {
  return DeviceTensor::view(engine_->session_on_card().device(), type, shape, buffer);
} catch (const Error& error) {
  fail(error.code(), port.describe(), ": ", error.what());
}

void Context::run(std::span<void* const> buffers, CudaStream stream, bool has_int64) {
  const Session& session = engine_->session_on_card();
  const ModelInfo& info = session.info();
  const std::vector<Port>& declared = engine_->ports();
  const std::size_t inputs = engine_->input_count();
  if (buffers.size() != declared.size()) {
    invalid("expected ", declared.size(), " buffers, got ", buffers.size());
  }
  const std::scoped_lock lock(mutex_);
  std::ranges::fill(results_, Result());

  // What must be converted, or has no size yet, goes through the host.
  Feeds feeds;
  DeviceIo io{.stream = stream};
  for (std::size_t i = 0; i < inputs; ++i) {
    const Port& input = declared[i];
    if (!shapes_.contains(input.name)) {
      invalid(input.describe(), " is ", to_string(input.shape), ": set its shape before a run");
    }
    expect_within(engine_->profile(profile_), input, shapes_[input.name]);
    const DataType type = info.inputs[i].type;
    const DeviceTensor given =
        view(input, buffer_type(type, has_int64), shapes_[input.name], buffers[i]);
    if (given.type() == type) {
      io.inputs[input.name] = given;
    } else {
      feeds[input.name] = converted(given.to_host(stream), type);
    }
  }
  for (std::size_t i = inputs; i < declared.size(); ++i) {
    const Port& output = planned()[i];
    const DataType type = info.outputs[i - inputs].type;
    if (buffers[i] != nullptr && is_fixed(output.shape) && buffer_type(type, has_int64) == type) {
      io.outputs[output.name] = view(output, type, *output.shape, buffers[i]);
    }
  }

  const std::vector<AnyTensor> outputs = session.run_on_device(feeds, io);
  for (std::size_t i = inputs; i < declared.size(); ++i) {
    const Tensor* const on_host = std::get_if<Tensor>(&outputs[i - inputs]);
    if (on_host == nullptr) continue;
    if (on_host->shape().size() > kMaxDims) {
      fail(ErrorCode::Unsupported, declared[i].describe(), " has over ", kMaxDims, " axes");
    }
    const Tensor result = converted(*on_host, buffer_type(on_host->type(), has_int64));
    results_[i] = {result.shape(), buffers[i] == nullptr ? result : Tensor()};
    if (buffers[i] == nullptr) continue;
    view(declared[i], result.type(), result.shape(), buffers[i]).copy_from(result, stream);
  }
}

void Context::store(std::size_t port, void* buffer, CudaStream stream) {
  const Port& output = engine_->port(port);
  const std::scoped_lock lock(mutex_);
  const Tensor result = std::exchange(results_[port].held, {});
  if (!result) invalid("no run has held ", output.describe());
  view(output, result.type(), result.shape(), buffer).copy_from(result, stream);
}

}  // namespace ferrule::trt
