// onnxruntime.dll, as the zip has it, loaded at run time.
#include <atomic>
#include <cstdlib>
#include <thread>

#include "ort/client.h"
#include "windows/support.h"

// Its macros come last.
#include <windows.h>

namespace ferrule::ort {
namespace {

using testing::unpacked;

HMODULE load_drop_in() { return LoadLibraryW(unpacked("lib/ferrule/onnxruntime.dll").c_str()); }

/// By number, as a program that was linked to ONNX Runtime may ask.
template <class Function>
Function* exported(int ordinal) {
  const auto found = GetProcAddress(GetModuleHandleA("onnxruntime.dll"), MAKEINTRESOURCEA(ordinal));
  if (found == nullptr) throw std::runtime_error("onnxruntime.dll lacks a function");
  return reinterpret_cast<Function*>(reinterpret_cast<void (*)()>(found));
}

}  // namespace

extern "C" const OrtApiBase* OrtGetApiBase() { return exported<const OrtApiBase*()>(1)(); }

namespace {

TEST(DropIn, IsLoadedRunAndFreedThreeHundredTimes) {
  const testing::TemporaryFolder folder;
  const std::filesystem::path path = save(doubling().bytes(), folder, u8"modèle 模型.onnx");
  const auto use = [&](int rounds) {
    for (int round = 0; round < rounds; ++round) {
      std::thread([&] {
        const HMODULE library = load_drop_in();
        ASSERT_NE(library, nullptr);
        const Floats x(100'000, static_cast<float>(round));
        EXPECT_TRUE(elements(run(make(api().ReleaseSession, api().CreateSession, new_env(),
                                      path.c_str(), nullptr),
                                 list_of(x))) == Floats(x.size(), 2 * x[0]));
        EXPECT_NE(FreeLibrary(library), 0);
      }).join();
    }
  };
  use(10);
  const std::int64_t handles = testing::open_descriptors();
  const std::int64_t bytes = testing::held_bytes();
  use(300);
  EXPECT_TRUE(testing::has_workers(0));
  // A lock gets a handle when two threads first meet at it.
  EXPECT_LT(testing::open_descriptors(), handles + 10);
  EXPECT_LT(testing::held_bytes() - bytes, 300 * 1024);
}

/// Exits while threads load, run and drop sessions, so that Windows kills them inside the DLL.
void exit_in_flight(bool on_directml, int after_runs) {
  load_drop_in();
  const Held<OrtSessionOptions> options = new_options();
  if (on_directml) ok(exported<OrtStatus*(OrtSessionOptions*, int)>(4)(options, 0));
  const Held<OrtSession> shared = load(doubling().bytes(), options);
  std::atomic<int> runs = 0;
  for (int thread = 0; thread < 3; ++thread) {
    std::thread([&, thread] {
      for (;; ++runs) {
        run(thread == 0 ? load(doubling().bytes(), options) : shared, list_of(Floats(100'000, 1)));
      }
    }).detach();
  }
  std::exit(testing::eventually([&] { return runs > after_runs; }) ? 42 : 1);
}

TEST(DropIn, TheProcessMayExitWithRunsInFlight) {
  for (int round = 0; round < 20; ++round) {
    EXPECT_EXIT(exit_in_flight(round < 5, round), ::testing::ExitedWithCode(42), "^$");
  }
}

}  // namespace
}  // namespace ferrule::ort
