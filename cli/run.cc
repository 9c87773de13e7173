#include "commands.h"
#include "feeds.h"
#include "files.h"
#include "npy.h"
#include "text.h"

namespace ferrule::cli {

int execute(const RunArguments& arguments) {
  const Session session = load(arguments.model);
  const std::vector<InputFile> inputs = parse_input_files(session.info(), arguments.inputs);
  std::vector<std::string> names = arguments.outputs;
  if (names.empty()) {
    for (const TensorInfo& output : session.info().outputs) names.push_back(output.name);
  }
  const std::vector<Tensor> outputs = session.run(read_feeds(inputs), {.outputs = names});

  std::vector<std::string> sources;
  for (const InputFile& input : inputs) sources.push_back(input.path);
  const auto files = output_files(arguments.folder, names, ".npy", sources);
  Table table;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    write_npy(files[i], outputs[i]);
    table.push_back({names[i], type_and_shape(outputs[i]), files[i].string()});
  }
  print_table(table, "<<<");
  return 0;
}

}  // namespace ferrule::cli
