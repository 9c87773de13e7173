#include <filesystem>
#include <fstream>
#include <random>

#include "onnx/import.h"
#include "support/model_builder.h"
#include "support/run_graph.h"
#include "support/tensors.h"

namespace ferrule::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using enum ErrorCode;

std::string as_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

const char* const kLfsPointer =
    "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a2146\nsize 12345\n";

class Files : public ::testing::Test {
 protected:
  Files() { fs::create_directories(folder); }
  ~Files() override { fs::remove_all(folder); }

  fs::path write(const fs::path& name, const std::string& contents) const {
    const fs::path path = folder / name;
    fs::create_directories(path.parent_path());
    std::ofstream(path, std::ios::binary) << contents;
    return path;
  }

  /// A model that returns one weight, which is `weight` unless it is external.
  std::string model(const std::map<std::string, std::string>& external = {}) const {
    Proto tensor = external.empty() ? tensor_proto("w", weight)
                                    : tensor_header("w", weight.type(), weight.shape()).add(14, 1);
    for (const auto& [key, value] : external) tensor.add(13, Proto().add(1, key).add(2, value));
    ModelBuilder builder;
    builder.graph.add(5, tensor);
    builder.output(builder.node("Identity", {"w"}));
    return as_text(builder.bytes());
  }

  bool gives_weight(const onnx::Model& loaded) const {
    return same_bits(run_graph(loaded.graph, {})[0], weight);
  }

  static auto loading(const fs::path& path) {
    return [path] { onnx::import_model(path, {}); };
  }

  const fs::path folder =
      fs::temp_directory_path() / ("ferrule-test-" + std::to_string(std::random_device()()));
  const Tensor weight = Random(1).floats({10'000});
  const std::string data = as_text(weight.bytes());
};

TEST_F(Files, OtherKindsOfFileAreNamed) {
  using namespace std::string_literals;
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "it is empty"},
      {kLfsPointer, "git lfs pull"},
      {"\n\n<!DOCTYPE html>\n<html lang=\"en\">", "HTML"},
      {"<HTML><body>404</body></HTML>", "HTML"},
      {"PK\x03\x04\0\0\x08\x08 archive/data.pkl"s, "PyTorch checkpoint"},
      {"\x80\x02\x8a\nl\xfc\x9c F", "torch.onnx.export"},
      {"ftrt\0\0\0\0\xe8\0\0\0"s, "TensorRT engine"},
      {"\x7b\x06\0\0{\"description\": \"a detector\"}ftrt"s, "TensorRT engine"},
      {"\x7b\0\0\0\0\0\0\0{\"weight\": {}}"s, "safetensors"},
      {"{\"error\": \"not found\"}", "JSON"},
      {"\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff", "not an ONNX model"},
      {"Entry not found", "not an ONNX model"},
  };
  for (const auto& [contents, message] : cases) {
    const fs::path path = write("model.onnx", contents);
    const auto bytes = std::as_bytes(std::span(contents));
    EXPECT_THAT(loading(path), fails_with(InvalidModel, message));
    EXPECT_THAT(loading(path), fails_with(InvalidModel, "model.onnx"));
    EXPECT_THAT([&] { onnx::import_model(bytes, {}); }, fails_with(InvalidModel, message));
    EXPECT_THAT([&] { onnx::read_info(path); }, fails_with(InvalidModel, message));
  }
}

TEST_F(Files, FolderAndMissingFile) {
  EXPECT_THAT(loading(folder), fails_with(InvalidModel, "it is a folder"));
  EXPECT_THAT(loading(folder / "absent.onnx"), fails_with(NotFound, "absent.onnx"));
  const std::string name = write("model.onnx", model()).string();
  EXPECT_THAT(loading(name + '\0' + "x"), fails_with(NotFound, "model.onnx"));
}

TEST_F(Files, EveryTruncationIsReported) {
  const std::string whole = model();
  for (std::size_t size = 1; size < whole.size(); ++size) {
    if (size == 100) size = whole.size() - 100;
    EXPECT_THAT(loading(write("model.onnx", whole.substr(0, size))),
                fails_with(InvalidModel, "truncated"))
        << size;
  }
}

TEST_F(Files, ExternalDataLoads) {
  const fs::path path =
      write(u8"modèle 模型/model.onnx",
            model({{"location", "données/w.bin"}, {"offset", "3"}, {"length", "40000"}}));
  write(u8"modèle 模型/données/w.bin", "abc" + data + "rest");
  EXPECT_TRUE(gives_weight(onnx::import_model(path, {})));
}

TEST_F(Files, BytesNeedADataFolder) {
  const std::string text = model({{"location", "w.bin"}});
  const auto bytes = std::as_bytes(std::span(text));
  write("data/w.bin", data);
  EXPECT_TRUE(gives_weight(onnx::import_model(bytes, {.data_folder = folder / "data"})));
  EXPECT_TRUE(gives_weight(
      onnx::import_model(write("model.onnx", text), {.data_folder = folder / "data"})));
  EXPECT_THAT([&] { onnx::import_model(bytes, {}); }, fails_with(NotFound, "data_folder"));
}

TEST_F(Files, OffsetPastFourGibibytes) {
  constexpr std::int64_t kOffset = (std::int64_t{1} << 32) + 5;
  std::ofstream(folder / "w.bin", std::ios::binary).seekp(kOffset) << data;
  const fs::path path =
      write("model.onnx", model({{"location", "w.bin"}, {"offset", std::to_string(kOffset)}}));
  EXPECT_TRUE(gives_weight(onnx::import_model(path, {})));
}

TEST_F(Files, ExternalDataThatIsNotThere) {
  const fs::path path = write("model.onnx", model({{"location", "w.bin"}, {"offset", "8"}}));
  const std::string need = "w.bin\", which needs at least 40008 bytes: ";
  EXPECT_THAT(loading(path), fails_with(NotFound, need + "cannot read"));
  EXPECT_EQ(onnx::read_info(path).outputs.size(), 1);
  write("w.bin", data);
  EXPECT_THAT(loading(path), fails_with(InvalidModel, need + "it has 40000"));
  write("w.bin", kLfsPointer);
  EXPECT_THAT(loading(path), fails_with(InvalidModel, need + "it is a Git LFS pointer"));
}

TEST_F(Files, ExternalDataWithBadNumbers) {
  write("w.bin", data);
  for (const char* offset : {"-1", "x", "1x", "", "99999999999999999999"}) {
    EXPECT_THAT(loading(write("model.onnx", model({{"location", "w.bin"}, {"offset", offset}}))),
                fails_with(InvalidModel, "expected a count of bytes"));
  }
  EXPECT_THAT(loading(write("model.onnx", model({{"location", "w.bin"}, {"length", "4"}}))),
              fails_with(InvalidModel, "takes 40000 bytes, and the model gives 4"));
}

TEST_F(Files, ExternalDataStaysInsideItsFolder) {
  const std::string absolute = write("w.bin", data).string();
  for (const char* location : {absolute.c_str(), "../w.bin", "a/../../w.bin", "..\\w.bin", "C:w"}) {
    EXPECT_THAT(loading(write("inner/model.onnx", model({{"location", location}}))),
                fails_with(InvalidModel, "must lie inside the data folder"));
  }
  write("w..bin", data);
  EXPECT_TRUE(
      gives_weight(onnx::import_model(write("model.onnx", model({{"location", "./w..bin"}})), {})));
}

#if !defined(_WIN32)  // MinGW's library and Wine make no symbolic links.
TEST_F(Files, HuggingFaceCache) {
  write("blobs/1f", model({{"location", "model.onnx_data"}}));
  write("blobs/2e", data);
  const fs::path snapshot = folder / "snapshots/main";
  fs::create_directories(snapshot);
  fs::create_symlink("../../blobs/1f", snapshot / "model.onnx");
  fs::create_symlink("../../blobs/2e", snapshot / "model.onnx_data");
  EXPECT_TRUE(gives_weight(onnx::import_model(snapshot / "model.onnx", {})));
}
#endif

TEST_F(Files, ModelOutlivesItsFilesAndBytes) {
  write("w.bin", data);
  std::string text = model();
  const auto from_bytes = onnx::import_model(std::as_bytes(std::span(text)), {});
  const auto inner = onnx::import_model(write("a.onnx", text), {});
  const auto external = onnx::import_model(write("b.onnx", model({{"location", "w.bin"}})), {});
  std::ranges::fill(text, 'x');
  for (const char* name : {"a.onnx", "b.onnx", "w.bin"}) write(name, "");
  EXPECT_TRUE(gives_weight(from_bytes));
  EXPECT_TRUE(gives_weight(inner));
  EXPECT_TRUE(gives_weight(external));
}

TEST_F(Files, FieldsMayStraddleTheReadWindow) {
  ModelBuilder builder;
  std::string value = builder.input("x", DataType::Int64, {1});
  for (int i = 1; i <= 3000; ++i) value = builder.node("Add", {value, builder.integers({i})});
  builder.output(value, DataType::Int64);
  const std::string description(50'000, 'd');
  builder.model.add(6, description);
  const auto loaded = onnx::import_model(write("model.onnx", as_text(builder.bytes())), {});
  EXPECT_EQ(loaded.info.description, description);
  EXPECT_THAT(values<int64_t>(run_graph(loaded.graph, {Tensor(DataType::Int64, {1})})[0]),
              ElementsAre(3000 * 3001 / 2));
}

}  // namespace
}  // namespace ferrule::testing
