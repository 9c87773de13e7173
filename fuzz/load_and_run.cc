// The fuzz target. Any bytes must give an error that blames them, or a session whose runs do the
// same or give tensors of the shapes that the unoptimised model has on the reference device.
#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <optional>

#include "ferrule/ferrule.h"

namespace ferrule {
namespace {

// A valid model may ask for any amount of work. These keep that from passing for a hang.
constexpr std::size_t kMemoryLimit = 128 << 10;
constexpr std::int64_t kMostInputElements = 8 << 10;
constexpr std::chrono::seconds kTimeout{1};

[[noreturn]] void found(const std::string& fault) {
  std::fprintf(stderr, "fault: %s\n", fault.c_str());
  std::abort();
}

/// None if `action` refuses. Failed is the code of ferrule's own faults.
template <class Action>
auto unless_refused(const Action& action) -> std::optional<decltype(action())> {
  try {
    return action();
  } catch (const Error& error) {
    if (error.code() == ErrorCode::Failed) found(error.what());
    return std::nullopt;
  }
}

/// Small numbers, which serve as indices and sizes too. Dynamic axes have `open_size`, and an open
/// rank follows it.
Tensor make_input(const TensorInfo& input, std::int64_t open_size) {
  Shape shape;
  std::int64_t count = 1;
  for (const Dimension& axis :
       input.shape.value_or(std::vector<Dimension>(std::min<std::int64_t>(open_size + 2, 4)))) {
    shape.push_back(axis.size.value_or(open_size));
    count *= std::clamp<std::int64_t>(shape.back(), 0, kMostInputElements + 1);
    if (count > kMostInputElements) return {};
  }
  Tensor tensor(input.type, shape);
  for (std::size_t i = 0; i < tensor.size(); ++i) {
    const auto number = static_cast<int>((i + open_size) % (input.type == DataType::Bool ? 2 : 3));
    if (input.type == DataType::Float32) {
      tensor.data<float>()[i] = static_cast<float>(number - 1);
    } else {
      tensor.bytes()[i * element_size(input.type)] = static_cast<std::byte>(number);
    }
  }
  return tensor;
}

std::optional<std::vector<Tensor>> run(const Session& session, std::int64_t open_size) {
  return unless_refused([&] {
    Feeds feeds;
    for (const TensorInfo& input : session.info().inputs) {
      feeds[input.name] = make_input(input, open_size);
    }
    return session.run(feeds, {.timeout = kTimeout});
  });
}

/// Sizes that are computed from floats may differ with the rounding.
bool has_exact_shapes(const ModelInfo& info) {
  constexpr auto kRounding =
      std::to_array({"Cast", "CastLike", "Compress", "NonMaxSuppression", "NonZero", "Unique"});
  return std::ranges::none_of(kRounding,
                              [&](const char* name) { return info.operators.contains(name); });
}

void load_and_run(std::span<const std::byte> bytes) {
  const auto load = [&](const Device& device, bool optimize) {
    return unless_refused([&] {
      return Session(bytes, {.device = device, .optimize = optimize, .memory_limit = kMemoryLimit});
    });
  };
  const std::optional<Session> plain = load(Device::reference(), false);
  if (!plain) return;
  const std::optional<Session> tuned = load(Device::cpu(1), true);
  if (!tuned) return;

  const ModelInfo& info = tuned->info();
  for (const std::int64_t open_size : {4, 1, 0}) {
    const auto expected = run(*plain, open_size);
    const auto results = run(*tuned, open_size);
    for (std::size_t i = 0; results && i < results->size(); ++i) {
      const Tensor& result = (*results)[i];
      if (result.type() != info.outputs[i].type) found("an output's type is not the stated one");
      if (expected && has_exact_shapes(info) && result.shape() != (*expected)[i].shape()) {
        found("optimising changed the shape of " + info.outputs[i].name);
      }
    }
  }
}

}  // namespace
}  // namespace ferrule

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  ferrule::load_and_run(std::as_bytes(std::span(data, size)));
  return 0;
}
