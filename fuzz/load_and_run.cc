// The fuzz target. Any bytes must give an error that blames them, or a session whose runs do the
// same or give tensors of the shapes that the unoptimised model has on the reference device. A plan
// that is built from them must give that session's bits.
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

/// Small numbers, which serve as indices and sizes too, or a few kinds of text.
Tensor make_elements(DataType type, const Shape& shape, std::int64_t first) {
  constexpr auto kTexts = std::to_array<std::string_view>({"1", "", "a É\xff b"});
  Tensor tensor(type, shape);
  for (std::size_t i = 0; i < tensor.size(); ++i) {
    const auto number = static_cast<int>((i + first) % (type == DataType::Bool ? 2 : 3));
    if (type == DataType::Float32) {
      tensor.data<float>()[i] = static_cast<float>(number - 1);
    } else if (type == DataType::String) {
      tensor.data<std::string_view>()[i] = kTexts[number];
    } else {
      tensor.bytes()[i * element_size(type)] = static_cast<std::byte>(number);
    }
  }
  return tensor;
}

/// Dynamic axes have `open_size`. An open rank and the size of a container follow it.
// NOLINTNEXTLINE(misc-no-recursion): a type has at most three containers, one in the other.
Tensor make_input(const TensorInfo& input, std::int64_t open_size) {
  const DataType inner = item_type(input.type);
  if (is_map(input.type)) {
    const Shape entries{std::min<std::int64_t>(open_size, 3)};  // So that the keys differ.
    return Tensor::map(make_elements(key_type(input.type), entries, 0),
                       make_elements(inner, entries, 1));
  }
  if (is_container(input.type)) {
    const Tensor item = open_size > 0 ? make_input({"", inner, input.shape}, open_size) : Tensor();
    return is_optional(input.type) ? Tensor::optional(inner, item)
                                   : Tensor::sequence(inner, std::vector(open_size, item));
  }
  Shape shape;
  std::int64_t count = 1;
  for (const Dimension& axis :
       input.shape.value_or(std::vector<Dimension>(std::min<std::int64_t>(open_size + 2, 4)))) {
    shape.push_back(axis.size.value_or(open_size));
    count *= std::clamp<std::int64_t>(shape.back(), 0, kMostInputElements + 1);
    if (count > kMostInputElements) return {};
  }
  return make_elements(input.type, shape, open_size);
}

/// Checks that a container holds what its type says, and reads every byte, for the sanitizers.
// NOLINTNEXTLINE(misc-no-recursion): as above.
void inspect(const Tensor& result, DataType stated) {
  if (result.type() != stated) found("an output's type is not the stated one");
  if (!is_container(stated)) {
    static_cast<void>(result.clone());
    return;
  }
  const std::span<const Tensor> items = result.items();
  if (is_map(stated) && (items.size() != 2 || items[0].shape() != items[1].shape())) {
    found("a map does not have a value for each key");
  }
  for (std::size_t i = 0; i < items.size(); ++i) {
    inspect(items[i], is_map(stated) && i == 0 ? key_type(stated) : item_type(stated));
  }
}

// NOLINTNEXTLINE(misc-no-recursion): as above.
bool have_same_shapes(const Tensor& a, const Tensor& b) {
  if (a.type() != b.type() || a.shape() != b.shape()) return false;
  return !is_container(a.type()) || std::ranges::equal(a.items(), b.items(), have_same_shapes);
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

// NOLINTNEXTLINE(misc-no-recursion): as above.
bool have_same_bits(const Tensor& a, const Tensor& b) {
  if (!have_same_shapes(a, b)) return false;
  if (is_container(a.type())) return std::ranges::equal(a.items(), b.items(), have_same_bits);
  if (a.type() != DataType::String) return std::ranges::equal(a.bytes(), b.bytes());
  return std::ranges::equal(a.data<std::string_view>(), b.data<std::string_view>());
}

bool uses_any(const ModelInfo& info, std::initializer_list<const char*> starts) {
  return std::ranges::any_of(info.operators, [&](const auto& used) {
    return std::ranges::any_of(starts,
                               [&](const char* start) { return used.first.starts_with(start); });
  });
}

bool draws_numbers(const ModelInfo& info) {
  return uses_any(info, {"Bernoulli", "Dropout", "Multinomial", "Random"});
}

/// Sizes that are computed from floats may differ with the rounding, and others are left to chance.
bool has_exact_shapes(const ModelInfo& info) {
  return !draws_numbers(info) &&
         !uses_any(info, {"Cast", "Compress", "NonMaxSuppression", "NonZero", "Unique"}) &&
         !(uses_any(info, {"Equal", "Greater", "Less"}) && uses_any(info, {"If", "Loop"}));
}

void compare_with_plan(std::span<const std::byte> model, const Session& session) {
  const auto plan =
      unless_refused([&] { return Plan::build(model, {.device = session.device()}); });
  if (!plan) return;
  const Session loaded(plan->bytes(), {.device = session.device(), .memory_limit = kMemoryLimit});
  const auto expected = run(session, 4);
  const auto results = run(loaded, 4);
  if (expected && results && !draws_numbers(session.info()) &&
      !std::ranges::equal(*results, *expected, have_same_bits)) {
    found("a plan does not give its model's bits");
  }
}

void load_and_run(std::span<const std::byte> bytes) {
  const auto load = [&](const Device& device, bool optimize) {
    return unless_refused([&] {
      return Session(bytes, {.device = device, .optimize = optimize, .memory_limit = kMemoryLimit});
    });
  };
  unless_refused([&] { return ModelInfo::read(bytes); });
  const std::optional<Session> plain = load(Device::reference(), false);
  const std::optional<Session> tuned = load(Device::cpu(1), true);
  if (!tuned) {
    unless_refused(
        [&] { return Plan::build(bytes, {.device = Device::reference(), .optimize = false}); });
    return;
  }
  // A forged plan may have packed weights that are not its model's.
  const bool is_model = !PlanInfo::read(bytes);
  if (is_model) compare_with_plan(bytes, *tuned);

  const ModelInfo& info = tuned->info();
  for (const std::int64_t open_size : {4, 1, 0}) {
    const auto expected = plain && is_model ? run(*plain, open_size) : std::nullopt;
    const auto results = run(*tuned, open_size);
    for (std::size_t i = 0; results && i < results->size(); ++i) {
      const Tensor& result = (*results)[i];
      inspect(result, info.outputs[i].type);
      if (expected && has_exact_shapes(info) && !have_same_shapes(result, (*expected)[i])) {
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
