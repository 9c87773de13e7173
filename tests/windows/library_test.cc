// ferrule.dll, from a program that has a C++ runtime of its own and no manifest.
#include <gmock/gmock.h>

#include <cstdlib>
#include <future>
#include <optional>
#include <thread>

#include "ferrule/ferrule.h"
#include "support/model_builder.h"
#include "support/tensors.h"
#include "windows/support.h"

// Its macros come last.
#include <windows.h>

namespace ferrule::testing {
namespace {

TEST(Dll, ExceptionsCrossItInBothDirections) {
  const Session session(network());
  const auto feed_nothing = [&] { session.run({}); };
  EXPECT_THAT(feed_nothing, fails_with(ErrorCode::InvalidArgument, "\"x\""));
  EXPECT_THROW(feed_nothing(), std::runtime_error);
  EXPECT_THAT([&] { std::async(std::launch::async, feed_nothing).get(); },
              fails_with(ErrorCode::InvalidArgument, "\"x\""));

  struct Mine {};
  EXPECT_THROW(session.run(picture(1), {.cancelled = []() -> bool { throw Mine(); }}), Mine);
  EXPECT_TRUE(same_results(session.run(picture(1)), Session(network()).run(picture(1))));
}

/// Returns a weight that is in the file `location`.
Bytes with_external_weight(const std::string& location) {
  ModelBuilder model;
  const Proto entry = Proto().add(1, "location").add(2, location);
  model.graph.add(5, tensor_header("w", DataType::UInt8, {3}).add(13, entry).add(14, 1));
  model.output(model.node("Identity", {"w"}), DataType::UInt8);
  return model.bytes();
}

TEST(Dll, TakesPathsOutsideTheCodePage) {
  ASSERT_NE(GetACP(), UINT{CP_UTF8});
  const TemporaryFolder folder;
  folder.write(u8"模型 🙂/données.bin", "abc");
  const Session session(save(with_external_weight("données.bin"), folder, u8"模型 🙂/модель.onnx"));
  EXPECT_THAT(values<std::uint8_t>(session.run({})[0]), ::testing::ElementsAre('a', 'b', 'c'));

  EXPECT_THAT([&] { Session(folder.path / u8"不在.onnx"); },
              fails_with(ErrorCode::NotFound, "不在.onnx"));
  const std::wstring half_a_pair = {wchar_t{0xD800}, L'x'};
  EXPECT_THAT([&] { Session(folder.path / half_a_pair); }, fails_with(ErrorCode::NotFound, "x"));
  EXPECT_THROW(Session(save(with_external_weight("\xff\xfe"), folder, "bad.onnx")), Error);
}

TEST(Dll, TakesPathsOfOver260Characters) {
  const TemporaryFolder folder;
  const std::string name(250, 'n');
  const std::wstring file = LR"(\\?\)" + (folder.path / name).native();
  folder.write("short", "abc");
  ASSERT_NE(MoveFileW((folder.path / "short").c_str(), file.c_str()), 0);
  const Session session(save(with_external_weight(name), folder, "model.onnx"));
  EXPECT_THAT(values<std::uint8_t>(session.run({})[0]), ::testing::ElementsAre('a', 'b', 'c'));

  const Plan plan = Plan::build(folder.path / "model.onnx");
  EXPECT_THAT([&] { plan.save(folder.path / name); },
              fails_with(ErrorCode::InvalidArgument, "which it is made from"));
  plan.save(folder.path / (name + "p"));
  EXPECT_THAT(values<std::uint8_t>(Session(folder.path / (name + "p")).run({})[0]),
              ::testing::ElementsAre('a', 'b', 'c'));
  DeleteFileW(file.c_str());
  DeleteFileW((file + L"p").c_str());
}

TEST(Dll, RefusesADevice) {
  EXPECT_THAT([] { Session(std::filesystem::path("NUL")); },
              fails_with(ErrorCode::NotFound, "a pipe or a device"));
}

// As Rust, Go and Python set them, which do not share this C library.
TEST(Dll, SeesVariablesThatAreSetThroughWindows) {
  SetEnvironmentVariableW(L"FERRULE_THREADS", L"7");
  EXPECT_THAT(Device::cpu().description(), ::testing::HasSubstr(" 7 threads"));
  SetEnvironmentVariableW(L"FERRULE_THREADS", nullptr);
}

TEST(Dll, KeepsCompiledKernelsInAFolderOutsideTheCodePage) {
  const TemporaryFolder folder;
  const auto compile = [] {
    Session(network(), {.device = Device::open("vulkan")}).run(picture(1));
    std::_Exit(42);
  };
  // The child runs this test again, so it must not name a folder of its own.
  const bool is_parent = std::getenv("FERRULE_CACHE") == std::string("0");
  if (is_parent) set_variable("FERRULE_CACHE", utf8(folder.path / u8"缓存").c_str());
  EXPECT_EXIT(compile(), ::testing::ExitedWithCode(42), "^$");
  set_variable("FERRULE_CACHE", "0");
  EXPECT_FALSE(std::filesystem::is_empty(folder.path / u8"缓存"));
}

/// Calls `action` as the calling thread ends, under the loader's lock. That is where MSVC destroys
/// a `thread_local`, and where a DLL hears that a thread has ended.
thread_local std::function<void()>* at_thread_end = nullptr;

void NTAPI on_thread_event(void* /*module*/, DWORD reason, void* /*reserved*/) {
  if (reason == DLL_THREAD_DETACH && at_thread_end != nullptr) (*at_thread_end)();
}

[[gnu::used, gnu::section(".CRT$XLB")]] const PIMAGE_TLS_CALLBACK kThreadEvents = on_thread_event;

TEST(Dll, TheLastSessionMayGoUnderTheLoadersLock) {
  std::optional<Session> session(std::in_place, network(),
                                 SessionOptions{.device = Device::cpu(3)});
  session->run(picture(1));
  ASSERT_TRUE(has_workers(2));
  std::function<void()> drop = [&] { session.reset(); };
  on_stack_of(0, [&] { at_thread_end = &drop; });
  EXPECT_FALSE(session.has_value());
  EXPECT_TRUE(has_workers(0));
}

}  // namespace
}  // namespace ferrule::testing
