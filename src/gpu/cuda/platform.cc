#include "gpu/cuda/platform.h"

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "base/errors.h"
#include "gpu/cuda/memory.h"
#include "gpu/cuda/programs.h"
#include "gpu/cuda/queue.h"
#include "gpu/cuda/sharing.h"

namespace ferrule::gpu::cuda {
namespace {

/// What the driver tells of a card without opening it.
struct CardFacts {
  Card card;
  int device = 0;
  int architecture = 0;
  Limits limits;
};

/// Empty if this build has kernels that the card can run.
std::string lack_of_code(int architecture, int driver_version) {
  std::set<int> built;
  bool needs_newer_driver = false;
  for (const Image& image : embedded_images()) {
    // Any kernel that all cards need will do. Some others are built for one card alone.
    if (image.variant != "copy") continue;
    if (can_run(image, architecture, driver_version)) return {};
    needs_newer_driver |= can_run(image, architecture, kOldestDriverForPtx);
    built.insert(image.architecture);
  }
  const auto dotted = [](int each) { return format("{}.{}", each / 10, each % 10); };
  std::string list;
  for (const int each : built) list += (list.empty() ? "" : ", ") + dotted(each);
  std::string problem =
      format("this build of ferrule has no code for compute capability {}, only for {}",
             dotted(architecture), list);
  if (!needs_newer_driver) return problem;
  return format("{}; a driver for CUDA {} could compile some, and this one is for {}", problem,
                version_name(kOldestDriverForPtx), version_name(driver_version));
}

CardFacts examine_card(const Api& api, int ordinal) {
  CardFacts facts;
  const auto ask = [&](const auto& function, auto... arguments) {
    const Result result = function(arguments...);
    if (result == Result::Success || !facts.card.problem.empty()) return;
    facts.card.problem = api.explain(function.name, result);
  };
  const auto attribute = [&](Attribute which) {
    int value = 0;
    ask(api.cuDeviceGetAttribute, &value, which, facts.device);
    return value;
  };

  ask(api.cuDeviceGet, &facts.device, ordinal);
  std::array<char, 256> name = {};
  ask(api.cuDeviceGetName, name.data(), static_cast<int>(name.size()) - 1, facts.device);
  const int major = attribute(Attribute::CapabilityMajor);
  const int minor = attribute(Attribute::CapabilityMinor);
  facts.architecture = (10 * major) + minor;

  Limits& limits = facts.limits;
  ask(api.cuDeviceTotalMem, &limits.allocation_bytes, facts.device);
  limits.argument_bytes = limits.allocation_bytes;
  limits.shared_bytes = attribute(Attribute::SharedBytesPerBlock);
  limits.groups[0] = attribute(Attribute::MaxGridX);
  limits.groups[1] = attribute(Attribute::MaxGridY);
  limits.groups[2] = attribute(Attribute::MaxGridZ);
  limits.compute_units = attribute(Attribute::Multiprocessors);
  limits.keeps_denormals = true;

  Card& card = facts.card;
  card.name = name.data();
  card.kind = attribute(Attribute::Integrated) != 0 ? Card::Kind::Integrated : Card::Kind::Discrete;
  card.details =
      format("compute capability {}.{}, {} multiprocessors, {} MiB, driver for CUDA {}", major,
             minor, limits.compute_units, limits.allocation_bytes >> 20, version_name(api.version));
  if (attribute(Attribute::ComputeMode) == kComputeModeProhibited) {
    card.problem = "its compute mode is \"prohibited\"; nvidia-smi can change that";
  }
  if (card.problem.empty()) card.problem = lack_of_code(facts.architecture, api.version);
  return facts;
}

class CudaDriver final : public Driver, public CardSharing {
 public:
  CudaDriver(const std::shared_ptr<Context>& context, const CardFacts& facts, int ordinal)
      : CardSharing(context, ordinal),
        facts_(facts),
        context_(context),
        programs_(embedded_images(), facts.architecture, context->api().version,
                  facts.limits.shared_bytes),
        queues_(std::make_shared<Queues>(context)) {
    queues_->open();  // A context that others have spoilt shows it now, and not in a run.
  }

  std::string name() const override { return context_->name(); }
  std::string description() const override { return format("{} ({})", name(), facts_.card.name); }
  std::string family() const override { return format("cuda sm_{}", facts_.architecture); }
  const Limits& limits() const override { return facts_.limits; }
  bool has(std::string_view variant) const override { return programs_.has(variant); }

  const Program& load(std::string_view variant) override {
    return programs_.load(*context_, variant);
  }

  std::shared_ptr<Memory> allocate(Memory::Kind kind, std::size_t bytes) override {
    queues_->collect();
    return Allocation::make(*context_, kind, bytes);
  }

  std::unique_ptr<Queue> open_queue() override { return queues_->open(); }
  bool lost() const noexcept override { return context_->lost(); }
  void close() noexcept override { context_->close(); }

 private:
  const CardFacts facts_;
  const std::shared_ptr<Context> context_;
  Programs programs_;
  const std::shared_ptr<Queues> queues_;
};

class CudaPlatform final : public Platform {
 public:
  CudaPlatform() : api_(Api::load()) {
    int count = 0;
    if (const Result result = api_.cuDeviceGetCount(&count); result != Result::Success) {
      fail(ErrorCode::DeviceUnavailable, "{}", api_.explain(api_.cuDeviceGetCount.name, result));
    }
    for (int ordinal = 0; ordinal < count; ++ordinal) facts_.push_back(examine_card(api_, ordinal));
  }

  std::vector<Card> cards() const override {
    std::vector<Card> cards;
    for (const CardFacts& facts : facts_) cards.push_back(facts.card);
    return cards;
  }

  std::optional<std::size_t> current() const override {
    int device = 0;
    if (api_.cuCtxGetDevice(&device) != Result::Success) return std::nullopt;
    return std::ranges::find(facts_, device, &CardFacts::device) - facts_.begin();
  }

  std::shared_ptr<Driver> open(std::size_t index) override {
    const Gate::Pass pass = gate_.enter();  // No card can be opened in the child of a fork.
    const CardFacts& facts = facts_.at(index);
    return std::make_shared<CudaDriver>(
        std::make_shared<Context>(api_, facts.device, format("cuda:{}", index)), facts,
        static_cast<int>(index));
  }

 private:
  const Api api_;
  Gate gate_;
  std::vector<CardFacts> facts_;
};

}  // namespace

std::unique_ptr<Platform> load_platform() { return std::make_unique<CudaPlatform>(); }

}  // namespace ferrule::gpu::cuda
