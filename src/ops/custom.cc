#include "ops/custom.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <functional>
#include <new>
#include <thread>
#include <utility>

#include "base/errors.h"
#include "base/shape.h"
#include "base/spares.h"
#include "graph/declared.h"

namespace ferrule::ops {
namespace {

/// Calls the caller's code. What it throws becomes an Error, which can then name the node.
template <class Action>
auto call_foreign(ErrorCode code, const Action& action) {
  try {
    return action();
  } catch (const Error&) {
    throw;
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    fail(code, "{}", error.what());
  } catch (...) {
    // No C++ exception: an exiting Python is ending this thread, which would abort the process.
    while (!std::current_exception()) std::this_thread::sleep_for(std::chrono::hours(1));
    fail(code, "it threw something that is not a std::exception");
  }
}

/// Calls `body` on the workers that are `offered`, if any. A body that calls this again finds none.
void share_once(std::atomic<const Workers*>& offered, int64_t count, const Workers::Body& body) {
  constexpr int64_t kWorthAThread = 1 << 16;
  const auto put_back = [&](const Workers* taken) { offered = taken; };
  const std::unique_ptr<const Workers, decltype(put_back)> workers(offered.exchange(nullptr),
                                                                   put_back);
  workers ? workers->share(count, kWorthAThread, body) : Workers().share(count, 1, body);
}

class Custom final : public EagerOp {
 public:
  Custom(CustomOperator definition, CustomNode node, std::vector<bool> is_read)
      : definition_(std::move(definition)), node_(std::move(node)), is_read_(std::move(is_read)) {
    std::unique_ptr<Instance> first = instantiate(ErrorCode::InvalidArgument);
    outputs_ = first->node.outputs;
    if (outputs_.size() != node_.outputs.size()) {
      invalid("it has {} outputs, and its operator gave types for {}", node_.outputs.size(),
              outputs_.size());
    }
    for (const TensorInfo& output : outputs_) {
      if (element_size(output.type) != 0 || is_container(output.type)) continue;
      invalid("output \"{}\" has no type: declare one in the model, or in the operator",
              output.name);
    }
    idle_.give_back(std::move(first));
  }

  std::string_view name() const override { return definition_.type; }
  Arity arity() const override { return {0, node_.inputs.size(), outputs_.size()}; }
  bool is_random() const override { return true; }

  DataType output_type(InputTypes /*inputs*/, std::size_t index) const override {
    return outputs_[index].type;
  }

  void infer(InputFacts /*inputs*/, OutputFacts outputs) const override {
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (is_read_[i] && !is_container(outputs_[i].type))
        outputs[i].shape = declared_dims(outputs_[i]);
    }
  }

  std::vector<Tensor> run(Inputs inputs, std::size_t /*outputs*/,
                          const Workers& workers) const override {
    std::unique_ptr<Instance> instance = idle_.take();
    if (!instance) instance = instantiate(ErrorCode::Failed);
    instance->workers = &workers;
    const auto give_back = [this](Instance* used) {
      used->workers = nullptr;
      idle_.give_back(std::unique_ptr<Instance>(used));
    };
    const std::unique_ptr<Instance, decltype(give_back)> held(instance.release(), give_back);
    std::vector<Tensor> results =
        call_foreign(ErrorCode::Failed, [&] { return held->kernel(inputs); });
    settle(results);
    return results;
  }

 private:
  /// A kernel, with the node that it may refer to for as long as it lives.
  struct Instance {
    CustomNode node;
    std::atomic<const Workers*> workers = nullptr;  ///< During a call.
    CustomKernel kernel;
  };

  std::unique_ptr<Instance> instantiate(ErrorCode code) const {
    auto made = std::make_unique<Instance>();
    made->node = node_;
    made->node.parallel_for = std::bind_front(share_once, std::ref(made->workers));
    made->kernel = call_foreign(code, [&] { return definition_.make_kernel(made->node); });
    if (!made->kernel) fail(code, "its operator made no kernel");
    return made;
  }

  /// The nodes that follow were compiled for these types and shapes.
  void settle(std::vector<Tensor>& results) const {
    if (results.size() < outputs_.size()) {
      fail(ErrorCode::Failed, "expected {} outputs from the operator, got {}", outputs_.size(),
           results.size());
    }
    results.resize(outputs_.size());
    for (std::size_t i = 0; i < results.size(); ++i) {
      Tensor& result = results[i];
      const TensorInfo& promised = outputs_[i];
      if (!is_read_[i]) {
        result = Tensor(DataType::Bool, {0});
      } else if (result.type() != promised.type ||
                 (!is_container(promised.type) && !allows_shape(promised, result.shape()))) {
        fail(ErrorCode::Failed, "output \"{}\": expected {} from the operator, got {}",
             promised.name, describe(promised), result ? describe(result) : "nothing");
      } else if (result.type() == DataType::Bool) {
        result = result.clone();  // To read any other byte as a bool is undefined.
        for (std::byte& truth : result.bytes()) truth = std::min(truth, std::byte{1});
      }
    }
  }

  const CustomOperator definition_;
  const CustomNode node_;
  const std::vector<bool> is_read_;
  std::vector<TensorInfo> outputs_;
  mutable Spares<Instance> idle_;
};

}  // namespace

OpPtr make_custom(CustomOperator definition, CustomNode node, std::vector<bool> is_read) {
  return std::make_shared<Custom>(std::move(definition), std::move(node), std::move(is_read));
}

}  // namespace ferrule::ops
