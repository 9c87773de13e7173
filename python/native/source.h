#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/variant.h>

#include <cstddef>
#include <filesystem>
#include <span>
#include <string_view>
#include <variant>

#include "gil.h"

/// How a model comes in from Python, and how its text goes back.
namespace ferrule::python {

using Source = std::variant<nanobind::bytes, std::filesystem::path>;

/// Calls `read(model, gil)` with the model's bytes or its path, without the GIL.
template <class Read>
void read_source(const Source& source, const Read& read) {
  if (const auto* bytes = std::get_if<nanobind::bytes>(&source)) {
    const std::span model(static_cast<const std::byte*>(bytes->data()), bytes->size());
    ReleasedGil::during([&](ReleasedGil& gil) { read(model, gil); });
  } else {
    ReleasedGil::during(
        [&](ReleasedGil& gil) { read(std::get<std::filesystem::path>(source), gil); });
  }
}

/// A model's text is not always UTF-8.
inline nanobind::object text(std::string_view bytes) {
  PyObject* decoded = PyUnicode_DecodeUTF8(bytes.data(), std::ssize(bytes), "backslashreplace");
  if (decoded == nullptr) throw nanobind::python_error();
  return nanobind::steal(decoded);
}

}  // namespace ferrule::python
