// Where a run's time goes.
#include <algorithm>
#include <cstring>
#include <functional>
#include <utility>

#include "cli/timing.h"
#include "gpu/transfer.h"
#include "probe.h"

namespace ferrule::probe {
namespace {

/// The actions take turns, so that a slow spell slows all alike.
std::vector<double> medians_ms(double seconds, const std::vector<std::function<void()>>& actions) {
  for (const auto& action : actions) action();
  std::vector<std::vector<double>> times(actions.size());
  for (const cli::Stopwatch all; cli::Budget{seconds}.allows(times[0].size(), all);) {
    for (std::size_t i = 0; i < actions.size(); ++i) {
      const cli::Stopwatch one;
      actions[i]();
      times[i].push_back(one.ms());
    }
  }
  std::vector<double> medians;
  for (std::vector<double>& each : times) {
    std::ranges::sort(each);
    medians.push_back(cli::percentile(each, 50));
  }
  return medians;
}

/// The inputs are still on the card from the run that is captured.
double card_ms(const Subject& subject, double seconds) {
  std::vector<gpu::Command> work;
  bool barrier = false;
  for (gpu::Command& command : subject.capture()) {
    barrier |= command.barrier;
    if (subject.tap().is_transfer(command)) continue;
    work.emplace_back(std::move(command)).barrier = std::exchange(barrier, false);
  }
  const auto queue = subject.tap().card->open_queue();
  const auto recording = queue->record(work, gpu::Recording::Use::Repeated);
  const auto replay = [&] {
    queue->submit(recording);
    gpu::drain(*queue);
  };
  return medians_ms(seconds, {replay})[0];
}

}  // namespace

Json time_parts(const Subject& subject, double seconds) {
  const double on_card = card_ms(subject, seconds / 2);

  subject.tap().drops_work = true;
  std::vector<Tensor> sources = subject.run();
  sources.insert(sources.end(), subject.inputs().begin(), subject.inputs().end());
  std::vector<Tensor> copies;
  for (Tensor& source : sources) {
    source = source.clone();  // So that neither action warms the cache for the other.
    copies.push_back(source.clone());
  }
  const auto copy = [&] {
    for (std::size_t i = 0; i < sources.size(); ++i) {
      std::memcpy(copies[i].bytes().data(), sources[i].bytes().data(), sources[i].bytes().size());
    }
  };
  const std::vector<double> on_host = medians_ms(seconds / 2, {[&] { subject.run(); }, copy});
  return {{"card_ms", on_card}, {"host_ms", on_host[0]}, {"two_copies_ms", on_host[1]}};
}

}  // namespace ferrule::probe
