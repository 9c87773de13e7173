#include "profile.h"

#include <functional>
#include <map>
#include <utility>

#include "text.h"

namespace ferrule::cli {
namespace {

using Run = std::vector<StepProfile>;

/// Every run is kept, and more would not move the medians.
constexpr std::size_t kMostRuns = 201;

/// Runs may take different branches, so a step is known by what it is and how often that has come
/// before in its run, and not by its place.
std::vector<Cost> median_steps(const std::vector<Run>& runs) {
  std::vector<Cost> steps;
  std::vector<std::vector<double>> times;
  std::map<std::pair<std::string, int>, std::size_t> places;
  for (const Run& run : runs) {
    std::map<std::string, int> seen;
    for (const StepProfile& step : run) {
      const std::string what = step.node + '\n' + step.kernel + '\n' + step.shapes;
      const auto [place, is_new] = places.try_emplace({what, seen[what]++}, steps.size());
      if (is_new) {
        steps.push_back({step.node, step.kernel, step.shapes, 1, step.flop});
        times.emplace_back();
      }
      times[place->second].push_back(Milliseconds(step.duration).count());
    }
  }
  for (std::size_t i = 0; i < steps.size(); ++i) {
    std::ranges::sort(times[i]);
    steps[i].ms = percentile(times[i], 50);
  }
  return steps;
}

void add(Cost& total, const Cost& part) {
  total.steps += part.steps;
  total.flop += part.flop;
  total.ms += part.ms;
}

std::vector<Cost> kernel_totals(const std::vector<Cost>& steps) {
  std::vector<Cost> totals;
  for (const Cost& step : steps) {
    auto total = std::ranges::find(totals, step.kernel, &Cost::kernel);
    if (total == totals.end()) total = totals.insert(total, {.kernel = step.kernel, .steps = 0});
    add(*total, step);
  }
  std::ranges::sort(totals, std::greater(), &Cost::ms);
  return totals;
}

}  // namespace

Profile measure_profile(const Session& session, const Feeds& feeds, const Budget& budget) {
  std::vector<Run> runs;
  std::multimap<double, std::size_t> by_time;
  const RunOptions options{
      .profile = [&](const StepProfile& step) { runs.back().push_back(step); }};
  const Stopwatch since_start;
  while (runs.size() < kMostRuns && budget.allows(runs.size(), since_start)) {
    runs.emplace_back();
    const Stopwatch run;
    session.run(feeds, options);
    by_time.emplace(run.ms(), runs.size() - 1);
  }
  Profile profile{.runs = runs.size(), .steps = median_steps(runs)};
  profile.kernels = kernel_totals(profile.steps);
  profile.median_run = runs[std::next(by_time.begin(), std::ssize(runs) / 2)->second];
  return profile;
}

void print_profile(const Profile& profile) {
  Cost whole{.kernel = "all", .steps = 0};
  for (const Cost& kernel : profile.kernels) add(whole, kernel);
  const auto row = [&](std::size_t number, const Cost& cost) -> std::vector<std::string> {
    return {formatted("{}", number),
            formatted("{:.3f}", cost.ms),
            formatted("{:.1f}", whole.ms > 0 ? 100 * cost.ms / whole.ms : 0),
            cost.flop > 0 ? formatted("{:.1f}", cost.gflops()) : "",
            cost.kernel,
            cost.shapes,
            cost.node};
  };

  Table steps = {{"Step", "ms", "%", "GFLOP/s", "Kernel", "Shapes", "Node"}};
  for (const Cost& step : profile.steps) steps.push_back(row(steps.size(), step));
  print();
  print(formatted("Each step's median over {} runs", profile.runs));
  print_table(steps, ">>>><<<");

  Table kernels = {{"Steps", "ms", "%", "GFLOP/s", "Kernel"}};
  for (const Cost& kernel : profile.kernels) kernels.push_back(row(kernel.steps, kernel));
  kernels.push_back(row(whole.steps, whole));
  print();
  print_table(kernels, ">>>><<<");
}

}  // namespace ferrule::cli
