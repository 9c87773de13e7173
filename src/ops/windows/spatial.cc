#include "ops/windows/spatial.h"

#include <cstring>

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
    const int64_t size = std::ssize(outputs[0]);
    const Tensor indices = as_int64(inputs[1]);
    std::memset(outputs[0].bytes().data(), 0, outputs[0].bytes().size());
    with_element_size(inputs[0].type(), [&](auto bytes) {
      std::byte* const to = outputs[0].bytes().data();
      const std::byte* value = inputs[0].bytes().data();
      for (const int64_t index : indices.data<int64_t>()) {
        if (index < 0 || index >= size)
          invalid("index {} is out of range for an output of {} elements", index, size);
        std::memcpy(to + (index * bytes), value, bytes);
        value += bytes;
      }
    });
  }

 private:
  static Tensor as_int64(const Tensor& indices) {
    if (indices.type() == DataType::Int64) return indices;
    return Tensor::from(indices.shape(), to_integers(indices));
  }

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

  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override {
    if (is_complex(inputs[0].type())) {
      return for_each_part(inputs[0], outputs[0], [&](const Tensor& x, Tensor& y) {
        compute(std::array{x, inputs[1], inputs[2]}, {&y, 1}, workers);
      });
    }
    const std::vector<WindowAxis> axes =
        window_.resolve(to_integers(inputs[1]), to_integers(inputs[2]));
    const int64_t planes = Lanes(outputs[0].shape(), 0, 2).length;
    if (inputs[0].type() == DataType::Float32) {
      return add_blocks<float>(axes, planes, inputs[0].data<float>(), outputs[0].data<float>(),
                               workers);
    }
    with_wide_type(inputs[0].type(), [&]<class T>(T) {
      std::vector<T> y(outputs[0].size());
      add_blocks<T>(axes, planes, widen<T>(inputs[0]), y, workers);
      store<T>(y, outputs[0]);
    });
  }

 private:
  /// Consecutive elements of a plane of x, which are added to those of y that lie a stride apart.
  struct Run {
    int64_t from;
    int64_t to;
    int64_t count;
  };

  /// One for each tap at each row of places, if it meets the image.
  static std::vector<Run> runs_of(std::span<const WindowAxis> axes) {
    if (axes.empty()) return {{0, 0, 1}};
    std::vector<Run> runs;
    const WindowAxis& across = axes.back();
    int64_t places = 1;
    for (const WindowAxis& axis : axes) places *= axis.output;
    for_each_footprint(axes.first(axes.size() - 1), [&](const Footprint& rows) {
      for (int64_t k = 0; k < across.kernel; ++k) {
        const int64_t start = (k * across.dilation) - across.pad_begin;
        const int64_t first = std::max<int64_t>(ceil_divide(-start, across.stride), 0);
        const int64_t end =
            std::min(ceil_divide(across.input - start, across.stride), across.output);
        if (first >= end) continue;
        for (const Footprint::Tap& row : rows.taps) {
          runs.push_back({(((row.kernel * across.kernel) + k) * places) +
                              (rows.output * across.output) + first,
                          (row.input * across.input) + start + (first * across.stride),
                          end - first});
        }
      }
    });
    return runs;
  }

  template <class T, class Stride>
  static void add_run(const T* from, int64_t count, T* to, Stride stride) {
    // Four at a time, which a compiler can make one vector where they are consecutive.
    int64_t i = 0;
    for (; i + 4 <= count; i += 4) {
      T* const at = to + (i * stride);
      const std::array sums{add(at[0], from[i]), add(at[stride], from[i + 1]),
                            add(at[2 * stride], from[i + 2]), add(at[3 * stride], from[i + 3])};
      at[0] = sums[0];
      at[stride] = sums[1];
      at[2 * stride] = sums[2];
      at[3 * stride] = sums[3];
    }
    for (; i < count; ++i) to[i * stride] = add(to[i * stride], from[i]);
  }

  template <class T>
  static void add_blocks(std::span<const WindowAxis> axes, int64_t planes, std::span<const T> x,
                         std::span<T> y, const Workers& workers) {
    const int64_t from_plane = std::ssize(x) / planes;
    const int64_t to_plane = std::ssize(y) / planes;
    const int64_t stride = axes.empty() ? 1 : axes.back().stride;
    const std::vector<Run> runs = runs_of(axes);
    workers.share(planes, 2 * (from_plane + to_plane), [&](int64_t begin, int64_t end) {
      for (int64_t plane = begin; plane < end; ++plane) {
        const T* const blocks = x.data() + (plane * from_plane);
        T* const image = y.data() + (plane * to_plane);
        std::memset(image, 0, to_plane * sizeof(T));
        const auto add_runs = [&](auto step) {
          for (const Run& run : runs) add_run(blocks + run.from, run.count, image + run.to, step);
        };
        stride == 1 ? add_runs(std::integral_constant<int64_t, 1>()) : add_runs(stride);
      }
    });
  }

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

  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override {
    const std::vector<double> theta = widen<double>(inputs[0]);
    const Shape& shape = outputs[0].shape();
    if (outputs[0].type() == DataType::Float32)
      return fill_grid<float>(theta, shape, outputs[0].data<float>(), workers);
    std::vector<double> y(outputs[0].size());
    fill_grid<double>(theta, shape, y, workers);
    store<double>(y, outputs[0]);
  }

 private:
  template <class T>
  void fill_grid(std::span<const double> theta, const Shape& shape, std::span<T> y,
                 const Workers& workers) const {
    const int64_t axes = shape.back();
    const int64_t width = shape[axes];
    std::vector<double> columns(width);
    for (int64_t i = 0; i < width; ++i) columns[i] = coordinate(i, width);
    workers.share(std::ssize(y) / (width * axes), 2 * width * axes,
                  [&](int64_t begin, int64_t end) {
                    Shape position(axes);  // The item, and the line's place in it.
                    for (int64_t line = begin; line < end; ++line) {
                      unravel(line, std::span(shape).first(axes), position);
                      for (int64_t axis = 0; axis < axes; ++axis) {
                        const double* row = &theta[((position[0] * axes) + axis) * (axes + 1)];
                        double start = row[axes];
                        for (int64_t k = 1; k < axes; ++k)
                          start += row[k] * coordinate(position[axes - k], shape[axes - k]);
                        const double slope = row[0];
                        T* const out = &y[(line * width * axes) + axis];
                        for (int64_t i = 0; i < width; ++i)
                          out[i * axes] = static_cast<T>(start + (slope * columns[i]));
                      }
                    }
                  });
  }

  double coordinate(int64_t index, int64_t size) const {
    if (align_corners_ && size == 1) return 1;
    return static_cast<double>((2 * index) + 1 - size) /
           static_cast<double>(align_corners_ ? size - 1 : size);
  }

  bool align_corners_;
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

OpPtr make_max_unpool(const Attributes& attributes) {
  attributes.require<Shape>("kernel_shape");
  return std::make_shared<MaxUnpool>(explicit_window(attributes));
}

}  // namespace ferrule::ops
