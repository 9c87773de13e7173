#include "vision/ports.h"

#include <algorithm>
#include <initializer_list>

#include "base/errors.h"

namespace ferrule::vision {
namespace {

constexpr std::int64_t kLargestBatch = 1024;

std::optional<TensorInfo> named(const std::vector<TensorInfo>& tensors, std::string_view name) {
  const auto found = std::ranges::find(tensors, name, &TensorInfo::name);
  return found == tensors.end() ? std::nullopt : std::optional(*found);
}

/// None unless all are there.
std::vector<TensorInfo> all_named(const std::vector<TensorInfo>& tensors,
                                  std::initializer_list<std::string_view> names) {
  std::vector<TensorInfo> all;
  for (const std::string_view name : names) {
    const std::optional<TensorInfo> found = named(tensors, name);
    if (!found) return {};
    all.push_back(*found);
  }
  return all;
}

std::string listed(const std::vector<TensorInfo>& tensors) {
  std::string text;
  for (const TensorInfo& tensor : tensors) {
    text += format("{}\"{}\" {}", text.empty() ? "" : ", ", tensor.name, describe(tensor));
  }
  return text;
}

TensorInfo picture_input(std::vector<TensorInfo> inputs) {
  std::erase_if(inputs, [](const TensorInfo& input) {
    return input.name == "orig_target_sizes" || input.name == "pixel_mask";
  });
  if (inputs.size() == 1) {
    TensorInfo input = inputs[0];
    const auto& axes = input.shape ? *input.shape : input.shape.emplace(4);
    if ((input.type == DataType::Float32 || input.type == DataType::Float16) && axes.size() == 4 &&
        axes[1].size.value_or(3) == 3) {
      if (const std::int64_t batch = axes[0].size.value_or(1); batch < 1 || batch > kLargestBatch) {
        unsupported("expected a batch of 1 to {} pictures, got {}", kLargestBatch, describe(input));
      }
      return input;
    }
  }
  unsupported(
      "expected a model that takes pictures, float32 or float16 [batch, 3, height, width], "
      "got {} input{}: {}",
      inputs.size(), inputs.size() == 1 ? "" : "s", listed(inputs));
}

bool has_rank(const TensorInfo& output, std::size_t rank) {
  return output.shape && output.shape->size() == rank;
}

std::vector<TensorInfo> detector_outputs(const std::vector<TensorInfo>& outputs,
                                         bool is_given_size) {
  if (is_given_size) {
    if (auto all = all_named(outputs, {"boxes", "scores", "labels"}); !all.empty()) return all;
    unsupported("expected the outputs labels, boxes and scores beside orig_target_sizes, got {}",
                listed(outputs));
  }
  if (auto all = all_named(outputs, {"logits", "pred_boxes"}); !all.empty()) return all;
  if (outputs.size() == 2 && has_rank(outputs[0], 4) != has_rank(outputs[1], 4)) {
    return has_rank(outputs[1], 4) ? outputs : std::vector{outputs[1], outputs[0]};
  }
  // Early exports of YOLOv5 also give out each level's raw grid.
  const auto is_grid = [](const TensorInfo& output) { return has_rank(output, 5); };
  if (!outputs.empty() && std::all_of(outputs.begin() + 1, outputs.end(), is_grid)) {
    return {outputs[0]};
  }
  unsupported(
      "expected a model with one output, with boxes and prototypes for masks, or with logits and "
      "pred_boxes, got {}",
      listed(outputs));
}

/// A tensor of the input's type that repeats `values`.
Tensor repeating(const TensorInfo& input, Shape shape, const std::vector<int>& values) {
  Tensor tensor = Tensor::uninitialized(input.type, std::move(shape));
  const auto fill = [&]<class T>(std::span<T> all) {
    for (std::size_t i = 0; i < all.size(); ++i) {
      all[i] = static_cast<T>(values[i % values.size()]);
    }
  };
  switch (input.type) {
    case DataType::Int64:
      fill(tensor.data<std::int64_t>());
      break;
    case DataType::Int32:
      fill(tensor.data<std::int32_t>());
      break;
    case DataType::Float32:
      fill(tensor.data<float>());
      break;
    case DataType::Bool:
      fill(tensor.data<bool>());
      break;
    default:
      unsupported("expected the input \"{}\" to be int64, int32, float32 or bool, got {}",
                  input.name, describe(input));
  }
  return tensor;
}

}  // namespace

Ports::Ports(const ModelInfo& info)
    : picture(picture_input(info.inputs)),
      original_size(named(info.inputs, "orig_target_sizes")),
      mask(named(info.inputs, "pixel_mask")),
      outputs(detector_outputs(info.outputs, original_size.has_value())),
      has_prototypes(outputs.size() == 2 && has_rank(outputs[1], 4)) {}

Feeds Ports::other_feeds(std::span<const Placed> batch) const {
  Feeds all;
  if (original_size) {
    std::vector<int> sides;
    for (const Placed& each : batch) {
      sides.insert(sides.end(), {each.picture->width(), each.picture->height()});
    }
    all[original_size->name] = repeating(*original_size, {std::ssize(batch), 2}, sides);
  }
  if (mask) {
    // Nothing is padding. Some exports fix the mask's size, and scale it themselves.
    const Size canvas = batch[0].placing.size();
    Shape shape = {std::ssize(batch), canvas.height, canvas.width};
    for (std::size_t i = 1; mask->shape && mask->shape->size() == 3 && i < 3; ++i) {
      shape[i] =
          std::min<std::int64_t>((*mask->shape)[i].size.value_or(shape[i]), Picture::kMaxSide);
    }
    all[mask->name] = repeating(*mask, shape, {1});
  }
  return all;
}

}  // namespace ferrule::vision
