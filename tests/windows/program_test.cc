// ferrule.exe, as the zip has it.
#include <gmock/gmock.h>

#include <cstdlib>

#include "support/model_builder.h"
#include "windows/support.h"

// Its macros come last.
#include <windows.h>

namespace ferrule::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::HasSubstr;

Outcome program(std::vector<std::string> words) {
  words.insert(words.begin(), utf8(unpacked("bin/ferrule.exe")));
  return run_program(words);
}

/// Windows holds a program's files for a moment after it has ended.
void remove_once_free(const fs::path& file) {
  std::error_code error;
  EXPECT_TRUE(eventually([&] { return fs::remove(file, error), !error; })) << error.message();
}

TEST(Program, TakesAndPrintsUnicode) {
  ModelBuilder model;
  for (const char* name : {"résultat 🙂", "aux"}) {
    model.named_node("Neg", {model.scalar(1)}, {name});
    model.output(name);
  }
  const TemporaryFolder folder;
  const fs::path path = save(model.bytes(), folder, u8"modèle 模型.onnx");
  const fs::path out = folder.path / u8"выход";

  const Outcome run = program({"run", utf8(path), "--out", utf8(out)});
  EXPECT_EQ(run.status, 0) << run.output;
  EXPECT_THAT(run.output, HasSubstr(utf8(out / u8"résultat 🙂.npy")));
  EXPECT_TRUE(fs::is_regular_file(out / u8"résultat 🙂.npy"));
  EXPECT_TRUE(fs::is_regular_file(out / "_aux.npy"));

  const Outcome missing = program({"inspect", "不在.onnx"});
  EXPECT_EQ(missing.status, 1);
  EXPECT_THAT(missing.output, HasSubstr("不在.onnx"));
}

TEST(Program, RunsTheDemoOnPicturesThatAWildcardNames) {
  const TemporaryFolder folder;
  const fs::path out = folder.path / u8"выход";
  const Outcome demo =
      program({"detect", "demo/shapes.onnx", R"(demo\pictures\*.jpg)", "--out", utf8(out)});
  ASSERT_EQ(demo.status, 0) << demo.output;
  const auto files = [](const fs::path& in) {
    return std::distance(fs::directory_iterator(in), {});
  };
  EXPECT_GT(files(out), 1);
}

TEST(Program, FindsItsWorker) {
  const Outcome isolated = program({"bench", "demo/shapes.onnx", "--isolate", "--runs", "1"});
  EXPECT_EQ(isolated.status, 0) << isolated.output;
}

TEST(Program, LooksForNvidiasDriverByItsWindowsName) {
  const TemporaryFolder folder;
  fs::copy_file(unpacked("bin/ferrule.exe"), folder.path / "ferrule.exe");
  fs::copy_file(DECOY, folder.path / "nvcuda.dll");
  EXPECT_THAT(run_program({utf8(folder.path / "ferrule.exe"), "doctor"}).output,
              HasSubstr("nvcuda.dll has no cu"));
}

TEST(Exec, PassesOnTheArgumentsAsTypedAndTheStatus) {
  for (const Outcome& outcome : {program({"exec", "--", CLIENT, "a b", "*", "--", "x\"y"}),
                                 program({"exec", CLIENT, "a b", "*", "--", "x\"y"})}) {
    EXPECT_EQ(outcome.output, R"(ferrule "a b" * -- "x\"y")"
                              "\n");
    EXPECT_EQ(outcome.status, 42);
  }
  EXPECT_EQ(program({"exec", "no-such-program"}).status, 127);
}

TEST(Exec, SetsTheVariablesThatClientsRead) {
  const std::string variables = program({"exec", "cmd", "/c", "set"}).output;
  EXPECT_THAT(variables,
              ::testing::ContainsRegex(R"(ORT_DYLIB_PATH=.*lib.ferrule.onnxruntime\.dll)"));
  EXPECT_THAT(variables, ::testing::ContainsRegex(R"(PYTHONPATH=.*lib.ferrule.python)"));
}

// `exec` too comes before System32, but only on Windows: Wine passes no DLL folder to a child.
TEST(Search, System32ComesBeforePathAndAfterTheProgramsFolder) {
  ASSERT_NE(GetProcAddress(GetModuleHandleA("ntdll.dll"), "wine_get_version"), nullptr)
      << "only Wine's System32 may be written to";
  const fs::path theirs = fs::path(_wgetenv(L"SystemRoot")) / "system32" / "onnxruntime.dll";
  remove_once_free(theirs);
  fs::copy_file(DECOY, theirs);

  const std::string path = utf8(_wgetenv(L"PATH"));
  set_variable("PATH", (utf8(unpacked("lib/ferrule")) + ";" + path).c_str());
  EXPECT_EQ(run_program({CLIENT}).output, "decoy\n");
  set_variable("PATH", path.c_str());

  const TemporaryFolder folder;
  fs::copy_file(CLIENT, folder.path / "client.exe");
  fs::copy_file(unpacked("lib/ferrule/onnxruntime.dll"), folder.path / "onnxruntime.dll");
  EXPECT_EQ(run_program({utf8(folder.path / "client.exe")}).output, "ferrule\n");
  remove_once_free(theirs);
}

TEST(Exec, WarnsOfALibraryBesideTheProgram) {
  const TemporaryFolder folder;
  fs::copy_file(CLIENT, folder.path / "client.exe");
  fs::copy_file(DECOY, folder.path / "onnxruntime.dll");
  const std::string client = utf8(folder.path / "client");
  EXPECT_THAT(program({"exec", client}).output,
              AllOf(HasSubstr("warning: Windows prefers"), HasSubstr("decoy\n")));

  remove_once_free(folder.path / "onnxruntime.dll");
  fs::copy_file(unpacked("lib/ferrule/onnxruntime.dll"), folder.path / "onnxruntime.dll");
  EXPECT_EQ(program({"exec", client}).output, "ferrule\n");
}

}  // namespace
}  // namespace ferrule::testing
