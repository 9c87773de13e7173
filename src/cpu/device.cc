#include "cpu/device.h"

#include <algorithm>
#include <charconv>

#include "base/errors.h"
#include "base/system.h"
#include "cpu/kernels.h"
#include "cpu/platform.h"

namespace ferrule::cpu {
namespace {

/// Keeps a stream begun while weights are packed.
class Packing {
 public:
  Packing(const simd::Routines& simd, ThreadPool& pool, int threads)
      : stream(simd, pool, threads, budget_) {
    stream.begin();
  }
  Packing(const Packing&) = delete;
  Packing& operator=(const Packing&) = delete;
  ~Packing() { stream.end(); }

 private:
  runtime::MemoryBudget budget_{0};

 public:
  Stream stream;
};

class Device final : public runtime::Device {
 public:
  Device(const simd::Routines& simd, int threads) : simd_(simd), pool_(threads) {}

  std::string name() const override { return "cpu"; }

  std::string description() const override {
    return format("cpu ({}, {} thread{})", simd_.name, pool_.threads(),
                  pool_.threads() == 1 ? "" : "s");
  }

  std::string target() const override { return format("cpu ({})", simd_.name); }
  int threads() const { return pool_.threads(); }

  void share_out(std::size_t count, const runtime::DeviceOptions& options,
                 const std::function<void(std::size_t)>& task) const override {
    Packing(simd_, pool_, options.threads)
        .stream.for_each(static_cast<int64_t>(count), 0,
                         [&](int64_t index, float* /*scratch*/) { task(index); });
  }

  KernelPtr lower(const Node& node, const runtime::DeviceOptions& options,
                  runtime::PackedWeights& packed) const override {
    Packing packing(simd_, pool_, options.threads);
    const bool is_fast = options.precision == Precision::Fast;
    const Lowering lowering{packing.stream, options.winograd, packed,
                            is_fast && simd_.has_fast_shorts, is_fast};
    return cpu::lower(node, lowering);
  }

  KernelPtr copier() const override { return make_copier(); }

  std::unique_ptr<runtime::Stream> open_stream(const runtime::DeviceOptions& options,
                                               runtime::MemoryBudget& budget) const override {
    return std::make_unique<Stream>(simd_, pool_, options.threads, budget);
  }

 private:
  const simd::Routines simd_;
  mutable ThreadPool pool_;  // Safe for any number of threads.
};

}  // namespace

int default_threads() {
  const std::string text = environment("FERRULE_THREADS");
  if (text.empty()) return std::min(usable_cores(), kMaxThreads);
  int threads = 0;
  const char* const end = text.data() + text.size();
  if (std::from_chars(text.data(), end, threads).ptr != end || threads < 1 ||
      threads > kMaxThreads) {
    invalid("FERRULE_THREADS: expected a number from 1 to {}, got \"{}\"", kMaxThreads, text);
  }
  return threads;
}

int threads_of(const runtime::Device& device) {
  const auto* cpu = dynamic_cast<const Device*>(&device);
  return cpu != nullptr ? cpu->threads() : 0;
}

std::shared_ptr<const runtime::Device> make_device(int threads, std::string_view instruction_set) {
  if (threads < 1 || threads > kMaxThreads) {
    invalid("threads: expected a number from 1 to {}, got {}", kMaxThreads, threads);
  }
  const std::vector<simd::Routines> supported = simd::supported_routines();
  if (supported.empty()) {
    fail(ErrorCode::DeviceUnavailable,
         R"(device "cpu" needs SSSE3, which this processor lacks; "reference" runs anywhere)");
  }
  const std::string chosen = environment("FERRULE_ISA");
  if (instruction_set.empty()) instruction_set = chosen;
  if (instruction_set.empty()) instruction_set = supported.back().name;
  std::string names;
  for (const simd::Routines& routines : supported) {
    if (routines.name == instruction_set) return std::make_shared<Device>(routines, threads);
    names += format("{}\"{}\"", names.empty() ? "" : ", ", routines.name);
  }
  fail(ErrorCode::DeviceUnavailable, "FERRULE_ISA: this processor has {}, not \"{}\"", names,
       instruction_set);
}

}  // namespace ferrule::cpu
