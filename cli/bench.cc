#include <numeric>
#include <optional>

#include "commands.h"
#include "feeds.h"
#include "ferrule/ferrule.h"
#include "ferrule/policy.h"
#include "json.h"
#include "outputs.h"
#include "profile.h"
#include "text.h"
#include "threads.h"

namespace ferrule::cli {
namespace {

Latency summarise(std::vector<double> times) {
  std::ranges::sort(times);
  return {.min = times.front(),
          .p50 = percentile(times, 50),
          .p90 = percentile(times, 90),
          .p99 = percentile(times, 99),
          .max = times.back(),
          .mean = std::reduce(times.begin(), times.end()) / static_cast<double>(times.size())};
}

/// The milliseconds of every run of every caller.
std::vector<double> time_runs(const Session& session, const Feeds& feeds, int callers,
                              const Budget& budget) {
  std::vector<std::vector<double>> by_caller(callers);
  const Stopwatch since_start;
  on_threads(callers, [&](int caller) {
    std::vector<double> times;
    while (budget.allows(times.size(), since_start)) {
      const Stopwatch run;
      session.run(feeds);
      times.push_back(run.ms());
    }
    by_caller[caller] = std::move(times);
  });
  std::vector<double> all;
  for (const auto& times : by_caller) all.insert(all.end(), times.begin(), times.end());
  return all;
}

void print_summary(const Benchmark& benchmark) {
  Table table = {{"Model", benchmark.model}, {"Device", benchmark.device}};
  if (benchmark.threads != 0) {
    table.push_back({"Threads", formatted("at most {} for a run", benchmark.threads)});
  }
  for (const auto& [name, tensor] : benchmark.inputs) {
    table.push_back({"Input", formatted("{}: {}", name, type_and_shape(tensor))});
  }
  const auto& [min, p50, p90, p99, max, mean] = benchmark.latency;
  table.push_back({"Load", formatted("{:.3f} ms", benchmark.load_ms)});
  table.push_back({"First run", formatted("{:.3f} ms", benchmark.first_run_ms)});
  table.push_back(
      {"Latency", formatted("min {:.3f}  p50 {:.3f}  p90 {:.3f}  p99 {:.3f}  max {:.3f}  "
                            "mean {:.3f} ms",
                            min, p50, p90, p99, max, mean)});
  table.push_back({"Throughput", formatted("{:.1f} runs/s, over {} runs by {} caller{}",
                                           benchmark.runs_per_second, benchmark.runs,
                                           benchmark.callers, benchmark.callers == 1 ? "" : "s")});
  print_table(table, "<<");
}

}  // namespace

int execute(const BenchArguments& arguments) {
  const Stopwatch loading;
  const Session session = load(arguments.model);
  Benchmark result{.model = arguments.model.path,
                   .device = session.device().description(),
                   .threads = arguments.model.options.threads,
                   .callers = arguments.callers,
                   .load_ms = loading.ms()};

  Feeds& feeds = result.inputs;
  const std::vector<InputFile> inputs = parse_input_files(session.info(), arguments.inputs);
  feeds = read_feeds(inputs);
  complete_feeds(session.info(), parse_shapes(session.info(), arguments.shapes), feeds);

  std::optional<Outputs> outputs;
  if (!arguments.trace.empty()) {
    Paths read = model_files(arguments.model.path);
    for (const InputFile& input : inputs) read.emplace_back(input.path);
    outputs.emplace(read, arguments.overwrite).check({arguments.trace});
  }

  const Stopwatch first_run;
  session.run(feeds);
  result.first_run_ms = first_run.ms();

  // Not counted: these give each caller its working memory.
  time_runs(session, feeds, arguments.callers, {.runs = 2});

  const Budget budget{arguments.seconds, static_cast<std::size_t>(arguments.runs)};
  const Stopwatch measuring;
  const std::vector<double> times = time_runs(session, feeds, arguments.callers, budget);
  result.runs = times.size();
  result.runs_per_second = static_cast<double>(times.size()) / measuring.ms() * 1000;
  result.latency = summarise(times);

  if (arguments.profile || outputs) {
    const Profile profile = measure_profile(session, feeds, budget);
    if (outputs) {
      OutputFile trace = outputs->create(arguments.trace);
      trace.write(policy::trace_json(profile.median_run, session.device()) + '\n');
      trace.commit();
    }
    if (arguments.profile) result.profile = profile;
  }

  if (arguments.json) {
    print_json(result);
  } else {
    print_summary(result);
    if (result.profile) print_profile(*result.profile);
  }
  return 0;
}

}  // namespace ferrule::cli
