#include "ops/windows/spatial.h"

#include "ops/complex_numbers.h"
#include "ops/loops.h"
#include "ops/rules.h"
#include "ops/windows/conv.h"

namespace ferrule::ops {
namespace {

/// Writes the coordinates of the element at `offset` in a dense tensor of `shape`.
void unravel(int64_t offset, std::span<const int64_t> shape, std::span<int64_t> position) {
  for (std::size_t axis = shape.size(); axis-- > 0; offset /= shape[axis]) {
    position[axis] = offset % shape[axis];
  }
}

/// The attributes of a window that has neither `auto_pad` nor `ceil_mode`.
Window explicit_window(const Attributes& attributes) {
  return {bounded_list(attributes, "kernel_shape", 1), bounded_list(attributes, "strides", 1),
          bounded_list(attributes, "dilations", 1), bounded_list(attributes, "pads", 0)};
}

/// (x, indices, output_shape?). The indices count through the whole output.
class MaxUnpool final : public Op {
 public:
  explicit MaxUnpool(Window window) : window_(std::move(window)) {}

  std::string_view name() const override { return "MaxUnpool"; }
  Arity arity() const override { return {2, 3}; }
  bool shape_needs_data(std::size_t input) const override { return input == 2; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    expect_type(inputs[1], Types::Index, "indices");
    expect_type(inputs[2], Types::Index, "output_shape");
    return expect_type(inputs[0], Types::Float, "input");
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    const Shape& kernel = window_.kernel_shape;
    window_.check(to_dims(kernel));
    expect_rank(inputs[0], kernel.size() + 2, "input");
    Dims& shape = outputs[0].shape.emplace(inputs[0]->dims());
    expect_shape(inputs[1], shape, "indices");
    expect_shape(inputs[2], {std::ssize(shape)}, "output_shape");
    if (inputs[2] != nullptr) {
      shape = listed_shape(*inputs[2], "output_shape").value_or(unknown_dims(shape.size()));
      return;
    }
    for (std::size_t axis = 0; axis < kernel.size(); ++axis) {
      Dim& size = shape[2 + axis];
      size = ((size - 1) * window_.stride(axis)) +
             (kernel[axis] - window_.pad_begin(axis) - window_.pad_end(axis));
      if (size.is_constant() && size.value() < 0)
        invalid("the pads {} are larger than the output", to_string(window_.pads));
    }
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const override {
    const std::vector<double> x = widen<double>(inputs[0]);
    std::vector<double> y(outputs[0].size());
    auto value = x.begin();
    for (const int64_t index : to_integers(inputs[1])) {
      if (index < 0 || index >= std::ssize(y))
        invalid("index {} is out of range for an output of {} elements", index, y.size());
      y[index] = *value++;
    }
    store<double>(y, outputs[0]);
  }

 private:
  Window window_;
};

/// (x [N, C * block, places], image_shape, block_shape): adds each block into its place.
class Col2Im final : public Op {
 public:
  explicit Col2Im(Window window) : window_(std::move(window)) {}

  std::string_view name() const override { return "Col2Im"; }
  Arity arity() const override { return {3}; }
  bool shape_needs_data(std::size_t input) const override { return input > 0; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    common_type(inputs.subspan(1), Types::Index);
    return is_complex(inputs[0]) ? inputs[0] : expect_type(inputs[0], Types::NumberOrBool, "input");
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    expect_rank(inputs[0], 3, "input");
    const Dims& x = inputs[0]->dims();
    const std::optional<Dims> image = listed_shape(*inputs[1], "image_shape");
    const std::optional<Dims> block = listed_shape(*inputs[2], "block_shape");
    if (!image || !block) return;
    expect_shape(inputs[0], {x[0], x[1], product(window_.output_dims(*image, *block))}, "input");
    const Dim taps = product(*block);
    if (taps.is_constant() && x[1].is_constant() && x[1].value() % taps.value() != 0) {
      invalid("input: axis 1 of {} is not a multiple of the block's {} elements", to_string(x),
              taps.value());
    }
    Dims& shape = outputs[0].shape.emplace(*image);
    shape.insert(shape.begin(),
                 {x[0], taps.is_constant() ? floor_divide(x[1], taps.value()) : Dim::unknown()});
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const override {
    if (is_complex(inputs[0].type())) {
      return for_each_part(inputs[0], outputs[0], [&](const Tensor& x, Tensor& y) {
        compute(std::array{x, inputs[1], inputs[2]}, {&y, 1}, {});
      });
    }
    const std::vector<WindowAxis> axes =
        window_.resolve(to_integers(inputs[1]), to_integers(inputs[2]));
    const Lanes planes(outputs[0].shape(), 0, 2);
    const int64_t places = inputs[0].shape()[2];
    const int64_t per_plane = std::ssize(inputs[0]) / planes.length;
    with_wide_type(inputs[0].type(), [&]<class T>(T) {
      const std::vector<T> x = widen<T>(inputs[0]);
      std::vector<T> y(outputs[0].size());
      for_each_footprint(axes, [&](const Footprint& at) {
        for (int64_t plane = 0; plane < planes.length; ++plane) {
          for (const Footprint::Tap& tap : at.taps) {
            T& sum = y[(plane * planes.inner) + tap.input];
            sum = add(sum, x[(plane * per_plane) + (tap.kernel * places) + at.output]);
          }
        }
      });
      store<T>(y, outputs[0]);
    });
  }

 private:
  Window window_;
};

/// (x, sizes). Of an odd amount, the larger part is at the end.
class CenterCropPad final : public Op {
 public:
  explicit CenterCropPad(Shape axes) : axes_(std::move(axes)) {}

  std::string_view name() const override { return "CenterCropPad"; }
  Arity arity() const override { return {2}; }
  bool shape_needs_data(std::size_t input) const override { return input == 1; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    expect_type(inputs[1], Types::Index, "shape");
    return inputs[0];
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    Dims& shape = outputs[0].shape.emplace(inputs[0]->dims());
    const AxisOrder axes =
        axes_.empty() ? row_major(shape.size()) : resolve_axes(axes_, shape.size());
    expect_shape(inputs[1], {std::ssize(axes)}, "shape");
    const Dims sizes = listed_shape(*inputs[1], "shape").value_or(unknown_dims(axes.size()));
    for (std::size_t i = 0; i < axes.size(); ++i) shape[axes[i]] = sizes[i];
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const override {
    std::ranges::fill(outputs[0].bytes(), std::byte{0});
    Strided from = Strided::dense(inputs[0].shape());
    Strided to = Strided::dense(outputs[0].shape());
    for (std::size_t axis = 0; axis < from.rank(); ++axis) {
      const int64_t size = std::min(from.shape[axis], to.shape[axis]);
      from = from.sliced(axis, (from.shape[axis] - size) / 2, size);
      to = to.sliced(axis, (to.shape[axis] - size) / 2, size);
    }
    if (inputs[0].size() == 0) return;
    copy_strided(element_size(inputs[0].type()), inputs[0].bytes().data(), from,
                 outputs[0].bytes().data(), to);
  }

 private:
  Shape axes_;
};

/// (theta [N, A, A + 1], size) to the grid [N, ..., A] that GridSample takes.
class AffineGrid final : public Op {
 public:
  explicit AffineGrid(bool align_corners) : align_corners_(align_corners) {}

  std::string_view name() const override { return "AffineGrid"; }
  Arity arity() const override { return {2}; }
  bool shape_needs_data(std::size_t input) const override { return input == 1; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    expect_type(inputs[1], Types::Index, "size");
    return expect_type(inputs[0], Types::Float, "theta");
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    std::optional<Dims> shape = listed_shape(*inputs[1], "size");
    if (!shape) return;
    const int64_t axes = std::ssize(*shape) - 2;
    if (axes != 2 && axes != 3)
      invalid("size: expected 4 or 5 elements, got {}", to_string(*shape));
    expect_shape(inputs[0], {shape->front(), axes, axes + 1}, "theta");
    shape->erase(shape->begin() + 1);
    shape->push_back(axes);
    outputs[0].shape = std::move(shape);
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const override {
    const int64_t axes = outputs[0].shape().back();
    const std::vector<double> theta = widen<double>(inputs[0]);
    const Shape& shape = outputs[0].shape();
    Shape position(shape.size());
    std::vector<double> y(outputs[0].size());
    for (int64_t at = 0; at < std::ssize(y); ++at) {
      unravel(at, shape, position);
      const double* row = &theta[((position.front() * axes) + position.back()) * (axes + 1)];
      y[at] = row[axes];
      for (int64_t k = 0; k < axes; ++k)
        y[at] += row[k] * coordinate(position[axes - k], shape[axes - k]);
    }
    store<double>(y, outputs[0]);
  }

 private:
  double coordinate(int64_t index, int64_t size) const {
    if (align_corners_ && size == 1) return 1;
    return static_cast<double>((2 * index) + 1 - size) /
           static_cast<double>(align_corners_ ? size - 1 : size);
  }

  bool align_corners_;
};

/// (x, weights, offsets, bias?, mask?): a Conv whose taps are moved, and read between pixels.
class DeformConv final : public Op {
 public:
  explicit DeformConv(const Attributes& attributes)
      : conv_(explicit_window(attributes), bounded(attributes, "group", 1, 1)),
        offset_groups_(bounded(attributes, "offset_group", 1, 1)) {}

  std::string_view name() const override { return "DeformConv"; }
  Arity arity() const override { return {3, 5}; }
  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    return common_type(inputs, Types::Float);
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    conv_.infer(std::array{inputs[0], inputs[1], inputs[3]}, outputs);
    const Dim channels = inputs[0]->dims()[1];
    if (channels.is_constant() && channels.value() % offset_groups_ != 0) {
      invalid("input: {} channels do not divide into {} offset groups", channels.value(),
              offset_groups_);
    }
    Dims shape = outputs[0].dims();
    shape[1] = product(std::span(inputs[1]->dims()).subspan(2)) * offset_groups_;
    expect_shape(inputs[4], shape, "mask");
    shape[1] = shape[1] * (std::ssize(shape) - 2);
    expect_shape(inputs[2], shape, "offset");
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const override {
    const Lanes from(inputs[0].shape(), 1);
    const Lanes to(outputs[0].shape(), 1);
    const std::vector<WindowAxis> axes = conv_.axes(inputs[0].shape(), inputs[1].shape());
    const auto kernel = std::span(inputs[1].shape()).subspan(2);
    const int64_t taps = element_count(kernel);
    const int64_t per_group = from.length / offset_groups_;
    const std::vector<double> x = widen<double>(inputs[0]);
    const std::vector<double> weights = widen<double>(inputs[1]);
    const int64_t depth = std::ssize(weights) / to.length;
    Shape place(axes.size());
    Shape tap(axes.size());
    std::vector<double> point(axes.size());
    std::vector<double> patch(from.length * taps);
    std::vector<double> sums(to.length);
    for (int64_t at = 0; at < to.outer * to.inner; ++at) {
      const int64_t n = at / to.inner;
      const int64_t pixel = at % to.inner;
      unravel(pixel, std::span(outputs[0].shape()).subspan(2), place);
      for (int64_t k = 0; k < offset_groups_ * taps; ++k) {
        const int64_t plane = (n * offset_groups_ * taps) + k;
        double mask = 1;
        if (inputs[4]) load<double>(inputs[4], {&mask, 1}, (plane * to.inner) + pixel);
        load<double>(inputs[2], point, (plane * std::ssize(point) * to.inner) + pixel, to.inner);
        unravel(k % taps, kernel, tap);
        for (std::size_t i = 0; i < axes.size(); ++i) {
          point[i] += static_cast<double>((place[i] * axes[i].stride) - axes[i].pad_begin +
                                          (tap[i] * axes[i].dilation));
        }
        const std::vector<Corner> corners = corners_of(point, axes);
        for (int64_t c = k / taps * per_group; c < ((k / taps) + 1) * per_group; ++c) {
          double value = 0;
          for (const Corner& corner : corners)
            value += corner.weight * x[(((n * from.length) + c) * from.inner) + corner.offset];
          patch[(c * taps) + (k % taps)] = value * mask;
        }
      }
      std::ranges::fill(sums, 0);
      if (inputs[3]) load<double>(inputs[3], sums);
      for (int64_t m = 0; m < to.length; ++m) {
        const double* terms = patch.data() + (m / (to.length / conv_.groups) * depth);
        for (int64_t i = 0; i < depth; ++i) sums[m] += weights[(m * depth) + i] * terms[i];
      }
      store<double>(sums, outputs[0], (n * to.length * to.inner) + pixel, to.inner);
    }
  }

 private:
  struct Corner {
    int64_t offset;
    double weight;
  };

  /// The pixels around a point that lie on the picture, with their linear weights.
  static std::vector<Corner> corners_of(std::span<const double> point,
                                        std::span<const WindowAxis> axes) {
    std::vector<Corner> corners{{0, 1}};
    for (std::size_t i = 0; i < axes.size(); ++i) {
      const auto side = static_cast<double>(axes[i].input);
      for (const Corner& outer : std::exchange(corners, {})) {
        for (const double at : {std::floor(point[i]), std::floor(point[i]) + 1}) {
          if (!(at >= 0 && at < side)) continue;
          corners.push_back({(outer.offset * axes[i].input) + static_cast<int64_t>(at),
                             outer.weight * (1 - std::abs(point[i] - at))});
        }
      }
    }
    return corners;
  }

  Conv conv_;
  int64_t offset_groups_;
};

}  // namespace

OpPtr make_affine_grid(const Attributes& attributes) {
  return std::make_shared<AffineGrid>(flag(attributes, "align_corners"));
}

OpPtr make_center_crop_pad(const Attributes& attributes) {
  return std::make_shared<CenterCropPad>(attributes.get<Shape>("axes", {}));
}

OpPtr make_col2im(const Attributes& attributes) {
  return std::make_shared<Col2Im>(explicit_window(attributes));
}

OpPtr make_deform_conv(const Attributes& attributes) {
  return std::make_shared<DeformConv>(attributes);
}

OpPtr make_max_unpool(const Attributes& attributes) {
  attributes.require<Shape>("kernel_shape");
  return std::make_shared<MaxUnpool>(explicit_window(attributes));
}

}  // namespace ferrule::ops
