#include <algorithm>
#include <filesystem>
#include <set>

#include "commands.h"
#include "feeds.h"
#include "ferrule/ferrule.h"
#include "file_names.h"
#include "npy.h"
#include "outputs.h"
#include "text.h"

namespace ferrule::cli {
namespace {

/// What an item adds to the name of its container.
std::string item_suffix(DataType container, std::size_t index) {
  if (is_optional(container)) return "";
  if (is_map(container)) return index == 0 ? ".keys" : ".values";
  return formatted(".{}", index);
}

/// The tensors to save. A container stands for those in it.
struct Arrays {
  void add(const std::string& name, const std::string& stem, const Tensor& value) {
    if (!is_container(value.type())) {
      names.push_back(name);
      stems.push_back(stem);
      tensors.push_back(value);
      return;
    }
    const std::span<const Tensor> items = value.items();
    if (items.empty()) empty.push_back({name, describe(value.type()), "empty, so not saved"});
    for (std::size_t i = 0; i < items.size(); ++i) {
      const std::string suffix = item_suffix(value.type(), i);
      add(name + suffix, stem + suffix, items[i]);
    }
  }

  std::vector<std::string> names;
  std::vector<std::string> stems;
  std::vector<Tensor> tensors;
  Table empty;
};

/// Finds the files that a reader would take for the outputs: those that are there, and those that
/// are `coming`. A sequence ends at the first number that has no file.
struct ResultFiles {
  std::filesystem::path file_of(const std::string& stem) const { return folder / (stem + ".npy"); }

  void add(const std::string& stem, DataType type) {
    if (!is_container(type)) {
      const std::filesystem::path file = file_of(stem);
      if (coming.contains(file) || is_taken(file)) found.push_back(file);
      return;
    }
    for (std::size_t i = 0;; ++i) {
      const std::size_t before = found.size();
      add(stem + item_suffix(type, i), item_type(type));
      if (is_sequence(type) ? found.size() == before : is_optional(type) || i == 1) return;
    }
  }

  std::filesystem::path folder;
  std::set<std::filesystem::path> coming = {};
  Paths found = {};
};

/// Refuses before the run what is sure to be refused after it.
void check_early(const Outputs& outputs, const std::filesystem::path& folder, const ModelInfo& info,
                 const std::vector<std::string>& names) {
  const std::vector<std::string> stems = file_stems(names);
  ResultFiles files{folder};
  for (std::size_t i = 0; i < names.size(); ++i) {
    const auto output = std::ranges::find(info.outputs, names[i], &TensorInfo::name);
    if (output == info.outputs.end()) continue;
    std::string first = stems[i];
    for (DataType type = output->type; is_container(type); type = item_type(type)) {
      first += item_suffix(type, 0);
    }
    files.coming.insert(files.file_of(first));
    files.add(stems[i], output->type);
  }
  make_folder(folder);
  outputs.check(files.found);
}

/// Changes no earlier result until the disk has all the new ones.
void save_results(const Outputs& outputs, const std::filesystem::path& folder,
                  const std::vector<std::string>& names, const std::vector<Tensor>& values,
                  const Paths& sources) {
  const std::vector<std::string> stems = file_stems(names);
  Arrays arrays;
  for (std::size_t i = 0; i < values.size(); ++i) arrays.add(names[i], stems[i], values[i]);
  const Paths files = files_in(folder, arrays.stems, ".npy");

  ResultFiles results{folder, {files.begin(), files.end()}};
  for (std::size_t i = 0; i < values.size(); ++i) results.add(stems[i], values[i].type());
  Paths stale = results.found;
  std::erase_if(stale, [&](const auto& file) { return results.coming.contains(file); });
  outputs.check(stale);

  std::vector<OutputFile> drafts;
  Table table;
  for (std::size_t i = 0; i < files.size(); ++i) {
    OutputFile& draft = drafts.emplace_back(outputs.create(files[i], sources));
    write_npy(draft, arrays.tensors[i]);
    draft.close();
    table.push_back({arrays.names[i], type_and_shape(arrays.tensors[i]), files[i].string()});
  }
  // From the end, so that an interruption leaves no gap.
  for (auto file = stale.rbegin(); file != stale.rend(); ++file) outputs.remove(*file);
  for (OutputFile& draft : drafts) draft.commit();
  table.insert(table.end(), arrays.empty.begin(), arrays.empty.end());
  print_table(table, "<<<");
}

}  // namespace

int execute(const RunArguments& arguments) {
  const Session session = load(arguments.model);
  const std::vector<InputFile> inputs = parse_input_files(session.info(), arguments.inputs);
  const Feeds feeds = read_feeds(inputs);
  std::vector<std::string> names = arguments.outputs;
  if (names.empty()) {
    for (const TensorInfo& output : session.info().outputs) names.push_back(output.name);
  }

  Paths data;
  for (const InputFile& input : inputs) data.emplace_back(input.path);
  Paths read = model_files(arguments.model.path);
  read.insert(read.end(), data.begin(), data.end());
  const Outputs outputs(read, arguments.overwrite);
  check_early(outputs, arguments.folder, session.info(), names);
  save_results(outputs, arguments.folder, names, session.run(feeds, {.outputs = names}), data);
  return 0;
}

}  // namespace ferrule::cli
