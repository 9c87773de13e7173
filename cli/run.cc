#include "commands.h"
#include "feeds.h"
#include "files.h"
#include "npy.h"
#include "text.h"

namespace ferrule::cli {
namespace {

/// The tensors to save. A container stands for those in it.
struct Arrays {
  void add(const std::string& name, const Tensor& value) {
    if (!is_container(value.type())) {
      names.push_back(name);
      tensors.push_back(value);
      return;
    }
    const std::span<const Tensor> items = value.items();
    if (items.empty()) empty.push_back({name, describe(value.type()), "empty, so not saved"});
    for (std::size_t i = 0; i < items.size(); ++i) {
      const std::string part =
          is_map(value.type()) ? (i == 0 ? ".keys" : ".values") : formatted(".{}", i);
      add(is_optional(value.type()) ? name : name + part, items[i]);
    }
  }

  std::vector<std::string> names;
  std::vector<Tensor> tensors;
  Table empty;
};

}  // namespace

int execute(const RunArguments& arguments) {
  const Session session = load(arguments.model);
  const std::vector<InputFile> inputs = parse_input_files(session.info(), arguments.inputs);
  std::vector<std::string> names = arguments.outputs;
  if (names.empty()) {
    for (const TensorInfo& output : session.info().outputs) names.push_back(output.name);
  }
  const std::vector<Tensor> outputs = session.run(read_feeds(inputs), {.outputs = names});
  Arrays arrays;
  for (std::size_t i = 0; i < outputs.size(); ++i) arrays.add(names[i], outputs[i]);

  std::vector<std::string> sources;
  for (const InputFile& input : inputs) sources.push_back(input.path);
  const auto files = output_files(arguments.folder, arrays.names, ".npy", sources);
  Table table;
  for (std::size_t i = 0; i < files.size(); ++i) {
    write_npy(files[i], arrays.tensors[i]);
    table.push_back({arrays.names[i], type_and_shape(arrays.tensors[i]), files[i].string()});
  }
  table.insert(table.end(), arrays.empty.begin(), arrays.empty.end());
  print_table(table, "<<<");
  return 0;
}

}  // namespace ferrule::cli
