#pragma once

#include <third_party/harfbuzz.h>

#include <filesystem>
#include <memory>

namespace ferrule::vision {

template <class T>
using HarfBuzzPointer = std::unique_ptr<T, void (*)(T*)>;

/// The face in a TrueType or OpenType file, or a collection's first. It reads a table when HarfBuzz
/// asks for it, as a file may be large and lack the letter that is wanted. Throws an Error if the
/// file cannot be read or has no list of tables. A table that cannot be read is empty.
HarfBuzzPointer<hb_face_t> open_face(const std::filesystem::path& path);

}  // namespace ferrule::vision
