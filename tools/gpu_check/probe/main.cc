// The measurements of the GPU check that need the engine's insides. All but `fit` print JSON.
#include <fstream>
#include <iostream>
#include <map>
#include <string>
#include <vector>

#include "base/errors.h"
#include "gpu/device.h"
#include "probe.h"
#include "session/devices.h"

namespace ferrule::probe {
namespace {

constexpr const char* kUsage = R"(usage: gpu_probe precisions DEVICE
       gpu_probe times SECONDS DEVICE PRECISION MODEL NAME=FILE...
       gpu_probe sweep DEVICE PRECISION MODEL NAME=FILE...
       gpu_probe fit RESULTS.jsonl)";

std::map<std::string, Precision> precisions() {
  return {
      {"float32", Precision::Float32}, {"tf32", Precision::Tf32}, {"float16", Precision::Float16}};
}

std::shared_ptr<gpu::Driver> open_card(const std::string& name) {
  std::shared_ptr<gpu::Driver> card = gpu::driver_of(*session::open_here(name));
  if (card == nullptr) invalid("expected a GPU, got {}", name);
  return card;
}

/// Those that it has tiles for. At any other, it would compute in float32.
Json precisions_of(const gpu::Driver& card) {
  Json names = Json::array();
  for (const auto& [name, precision] : precisions()) {
    if (gpu::has_tiles(card, precision)) names.push_back(name);
  }
  return {{"precisions", names}};
}

Subject load(std::span<const std::string> words) {
  if (words.size() < 3 || !precisions().contains(words[1])) invalid("{}", kUsage);
  return {
      open_card(words[0]), precisions().at(words[1]), words[2], {words.begin() + 3, words.end()}};
}

void obey(std::span<const std::string> words) {
  if (words.size() < 2) invalid("{}", kUsage);
  if (words[0] == "precisions") {
    std::cout << precisions_of(*open_card(words[1])) << '\n';
  } else if (words[0] == "times") {
    std::cout << time_parts(load(words.subspan(2)), std::stod(words[1])) << '\n';
  } else if (words[0] == "sweep") {
    std::cout << sweep_tiles(load(words.subspan(1))) << '\n';
  } else if (words[0] == "fit") {
    std::ifstream results(words[1]);
    if (!results) invalid("cannot read {}", words[1]);
    fit_costs(results, std::cout);
  } else {
    invalid("{}", kUsage);
  }
}

}  // namespace
}  // namespace ferrule::probe

int main(int argc, char** argv) try {
  ferrule::probe::obey(std::vector<std::string>(argv + 1, argv + argc));
  return 0;
} catch (const std::exception& error) {
  std::cerr << "gpu_probe: " << error.what() << '\n';
  return 1;
}
