#include "worker/server.h"

#include <algorithm>
#include <system_error>
#include <thread>
#include <utility>

#include "base/errors.h"
#include "cpu/device.h"
#include "ferrule/custom_operator.h"
#include "gpu/device.h"
#include "session/boundary.h"
#include "session/devices.h"

namespace ferrule::isolation {
namespace {

SessionOptions with_libraries(const Job& job) {
  SessionOptions options = job.options;
  for (const std::string& path : job.libraries) {
    std::ranges::move(load_operator_library(std::u8string(path.begin(), path.end())),
                      std::back_inserter(options.operators));
  }
  return options;
}

}  // namespace

void Server::serve() {
  for (;;) {
    const auto channel =
        std::make_shared<Channel>(parent_.accept(Channel::kLinkBytes), Channel::Role::Worker);
    try {
      std::thread([this, channel] { converse(*channel); }).detach();
    } catch (const std::system_error& error) {
      const std::string message = format("the worker cannot start a thread: {}", error.what());
      Writer write(*channel);
      write(Reply::Failure, Failure{ErrorCode::OutOfMemory, message});
      channel->flush();
    }
  }
}

void Server::converse(Channel& channel) {
  try {
    for (;;) {
      channel.next_exchange();
      const auto request = Reader(channel).next<Request>();
      try {
        answer(request, channel);
        channel.flush();
      } catch (const Error& error) {
        Writer write(channel);
        write(Reply::Failure, Failure{error.code(), error.what(), is_spent()});
        channel.flush();
        if (error.code() == ErrorCode::OutOfMemory) return;  // Some of the request may be unread.
      }
    }
  } catch (const HungUp&) {  // The parent has no more use for the channel.
  }
}

void Server::answer(Request request, Channel& channel) {
  Reader read(channel);
  Writer write(channel);
  session::at_boundary([&] {
    switch (request) {
      case Request::Load:
        load(read.next<Job>());
        return write(Reply::Answer);
      case Request::Describe:
        return write(Reply::Answer,
                     Description{model_->info, model_->warnings,
                                 model_->runner->plan().placements(model_->info.inputs)});
      case Request::Run:
        return run(channel);
      case Request::Trim:
        model_->runner->trim();
        return write(Reply::Answer);
      case Request::Open: {
        const session::DevicePtr device = session::open_here(read.next<std::string>());
        return write(Reply::Answer,
                     std::vector{DeviceStatus{device->name(), device->description()}});
      }
      case Request::Survey:
        return write(Reply::Answer, session::survey_here(read.next<std::string>()));
    }
  });
}

void Server::load(const Job& job) {
  const std::scoped_lock lock(loading_);
  if (!model_ && !load_error_) {
    try {
      const session::DevicePtr device = session::at_boundary([&] {
        return job.pool_threads > 0 ? cpu::make_device(job.pool_threads)
                                    : session::open_here(job.device);
      });
      model_ = session::while_loading([&] {
        const Parent::Mapped model = parent_.map_model();
        return session::compile(model.bytes, device, with_libraries(job), {job.name, model.owner});
      });
      model_->warnings.insert(model_->warnings.end(), job.warnings.begin(), job.warnings.end());
    } catch (const Error& error) {
      load_error_ = error;
    }
  }
  if (load_error_) throw Error(*load_error_);
}

void Server::run(Channel& channel) {
  Reader read(channel);
  Writer write(channel);
  const auto request = read.next<RunRequest>();
  session::Arguments arguments{.weights = request.weights};
  const auto add = [&](const TensorInfo& input) {
    arguments.tensors.push_back(read.tensor(input.type));
  };
  std::ranges::for_each(model_->info.inputs, add);
  for (const std::size_t weight : request.weights)
    add(model_->info.overridable_initializers.at(weight));

  RunOptions options{.cancelled = [&] { return channel.is_asked_to_stop(); },
                     .run_number = request.run_number};
  if (request.wants_profile) {
    options.profile = [&](const StepProfile& step) {
      write(Reply::Step, step);
      channel.publish();  // Waking the parent would take a core from the next step.
    };
  }
  const auto lend = [&](std::size_t output, DataType type, const Shape& shape) {
    const bool is_wanted = std::ranges::binary_search(request.outputs, output);
    return is_wanted ? write.room(element_count(shape) * element_size(type)) : nullptr;
  };
  const std::vector<Tensor> outputs =
      model_->runner->run(arguments, options, {.lend_for_output = std::cref(lend)});
  write(Reply::Answer);
  for (const std::size_t position : request.outputs) write(outputs.at(position));
}

bool Server::is_spent() {
  const std::scoped_lock lock(loading_);
  if (!model_) return load_error_.has_value();
  const std::shared_ptr<gpu::Driver> driver = gpu::driver_of(*model_->runner->plan().device);
  return driver != nullptr && driver->lost();
}

}  // namespace ferrule::isolation
