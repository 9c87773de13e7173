// The calls of the table, as the files of this folder write them. A CALL is plain C++: it returns
// nothing, and throws. guarded.h checks its arguments and turns what it throws into a status.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string_view>

#include "ort/abi.h"

namespace ferrule::ort {

using std::int64_t;
using std::size_t;
using std::uint32_t;
using std::uint64_t;

// A client passes a pointer for a reference, a Text or a Path, and gets an error if it is null.
// A parameter that is written as a pointer may be null.
using Text = std::string_view;
using Path = const std::filesystem::path&;
using Names = const char* const*;
using EpDevices = const OrtEpDevice* const*;
using Values = const OrtValue* const*;

#define CALL(name, ...) void name(__VA_ARGS__);
#define DIRECT(name, result, ...) result name(__VA_ARGS__) noexcept;
#define RELEASE(...)
#define IGNORED(...)
#define REFUSED(name)
#define ABSENT(name)
#include "ort/slots.inc"

// These are reached through DirectML's table, or are exported by name.
void AppendCpu(OrtSessionOptions& options, int use_arena);
void AppendCuda(OrtSessionOptions& options, int card);
void AppendTensorRt(OrtSessionOptions& options, int card);
void AppendDml(OrtSessionOptions& options, int card);
void AppendDmlByKind(OrtSessionOptions& options, const OrtDmlDeviceOptions& wanted);

}  // namespace ferrule::ort
