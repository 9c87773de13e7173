#include "commands.h"
#include "json.h"
#include "text.h"

namespace ferrule::cli {

int execute(const DoctorArguments& arguments) {
  std::vector<DeviceStatus> devices = Device::survey();
  // Some faults show only when a card is opened.
  for (DeviceStatus& device : devices) {
    try {
      if (device.problem.empty()) Device::open(device.name);
    } catch (const Error& error) {
      device.problem = error.what();
    }
  }
  const std::string best = Device::open("auto").name();
  if (arguments.json) {
    print_json(devices, best);
    return 0;
  }

  Table rows;
  for (const auto& [name, description, problem] : devices) {
    const bool has_two_lines = !description.empty() && !problem.empty();
    if (!description.empty()) rows.push_back({name, description});
    if (!problem.empty()) rows.push_back({has_two_lines ? "" : name, "not usable: " + problem});
  }
  rows.push_back({"auto", best});
  print_table(rows, "<<");
  return 0;
}

}  // namespace ferrule::cli
