#include "vision/hugging_face.h"

#include <array>
#include <string>
#include <system_error>

#include "base/errors.h"
#include "base/files.h"
#include "vision/document.h"
#include "vision/text_file.h"

namespace ferrule::vision {
namespace {

struct Family {
  std::string_view model_type;
  std::string_view architecture;
  Layout layout;
};

constexpr auto kFamilies = std::to_array<Family>({
    {"detr", "DetrForObjectDetection", Layout::HfDetr},
    {"table-transformer", "TableTransformerForObjectDetection", Layout::HfDetr},
    {"rt_detr", "RTDetrForObjectDetection", Layout::HfRtDetr},
    {"rt_detr_v2", "RTDetrV2ForObjectDetection", Layout::HfRtDetr},
    {"d_fine", "DFineForObjectDetection", Layout::HfRtDetr},
});

/// For the text of a preprocessor_config.json.
void expect_usual_pixels(std::string_view config, Layout layout) {
  const bool is_standardised = layout == Layout::HfDetr;
  const Document members = parse_literal(config);
  const Document* normalize = members.find("do_normalize");
  if (normalize != nullptr && normalize->text == (is_standardised ? "false" : "true")) {
    unsupported("expected do_normalize to be {}, as in the layout {}", is_standardised,
                name_of(layout));
  }
}

}  // namespace

std::optional<Layout> layout_in_config(std::string_view config) {
  const Document members = parse_literal(config);
  const Document* family = members.find("model_type");
  if (family == nullptr || family->text == "null") {
    const Document* architectures = members.find("architectures");
    if (architectures == nullptr || architectures->items.empty()) return std::nullopt;
    family = &architectures->items.front();
  }
  const std::string& name = family->text;
  // The Hub's copies of YOLO models keep their names in such a file. YOLOS is a kind of DETR.
  if (name.starts_with("yolo") && name != "yolos") return std::nullopt;
  std::string known;
  for (const auto& [model_type, architecture, layout] : kFamilies) {
    if (name == model_type || name == architecture) return layout;
    known += format("{}{}", known.empty() ? "" : ", ", model_type);
  }
  unsupported(
      "expected a model of one of the families {}, got \"{}\", whose outputs would be misread",
      known, name);
}

std::optional<Layout> layout_in_folder(const std::filesystem::path& folder) {
  if (folder.empty()) return std::nullopt;
  std::error_code ignored;
  const std::filesystem::path config = join(folder, "config.json");
  if (!std::filesystem::exists(config, ignored)) {
    // A repository on the Hub has its exports in the folder onnx, and this file above it.
    const std::filesystem::path real = std::filesystem::canonical(folder, ignored);
    return real.filename() == "onnx" ? layout_in_folder(real.parent_path()) : std::nullopt;
  }
  const std::optional<Layout> layout = parse_text_file(
      config, [](std::string_view text) { return layout_in_config(trimmed(text)); });
  const std::filesystem::path preprocessor = join(folder, "preprocessor_config.json");
  if (layout && std::filesystem::exists(preprocessor, ignored)) {
    parse_text_file(preprocessor,
                    [&](std::string_view text) { expect_usual_pixels(trimmed(text), *layout); });
  }
  return layout;
}

}  // namespace ferrule::vision
