#include "ops/signal/signal.h"

#include "base/limits.h"
#include "ops/loops.h"
#include "ops/movement/copies.h"
#include "ops/rules.h"
#include "ops/signal/fourier.h"

namespace ferrule::ops {
namespace {

/// One lane of a tensor whose last axis holds a real part, and perhaps an imaginary one.
class ComplexLane {
 public:
  /// Reads `count` numbers that lie `step` apart, and pads them with zeros to `length`.
  void read(const Tensor& x, int64_t offset, int64_t step, int64_t count, int64_t length) {
    values.assign(length, 0);
    parts_.resize(count);
    for (int64_t part = 0; part < x.shape().back(); ++part) {
      load<double>(x, parts_, offset + part, step);
      for (int64_t i = 0; i < count; ++i) numbers()[(2 * i) + part] = parts_[i];
    }
  }

  void transform(const Fourier& fourier) { fourier.transform(values, spare_); }

  void write(Tensor& y, int64_t offset, int64_t step, int64_t count) {
    if (y.shape().back() == 2 && step == 2) {
      return store<double>({numbers(), static_cast<std::size_t>(2 * count)}, y, offset);
    }
    parts_.resize(count);
    for (int64_t part = 0; part < y.shape().back(); ++part) {
      for (int64_t i = 0; i < count; ++i) parts_[i] = numbers()[(2 * i) + part];
      store<double>(parts_, y, offset + part, step);
    }
  }

  Fourier::Values values;

 private:
  double* numbers() { return reinterpret_cast<double*>(values.data()); }

  Fourier::Values spare_;
  std::vector<double> parts_;
};

void expect_signal(const Fact& x) {
  if (differs(x.dims().back(), 1) && differs(x.dims().back(), 2)) {
    invalid("input: expected a last axis of size 1 or 2, got {}", to_string(x.dims()));
  }
}

/// The value of a scalar input that is a size of at least `low`.
Dim size_in(const Fact* input, int64_t low, std::string_view what) {
  expect_scalar(input, what);
  const Dim size = input->elements().value_or(unknown_dims(1)).front();
  if (size.is_constant() && (size.value() < low || size.value() > kMaxElements)) {
    invalid("{}: expected {} to {}, got {}", what, low, kMaxElements, size.value());
  }
  return size;
}

Dim one_side(const Dim& length) { return floor_divide(length, 2) + 1; }

/// (x [..., 1 or 2], length?, axis?). Before opset 20 the axis was an attribute.
class Dft final : public Op {
 public:
  explicit Dft(const Attributes& attributes)
      : axis_(attributes.opset < 20 ? attributes.get<int64_t>("axis", 1) : -2),
        inverse_(flag(attributes, "inverse")),
        one_sided_(flag(attributes, "onesided")) {}

  std::string_view name() const override { return "DFT"; }
  Arity arity() const override { return {1, 3}; }
  bool shape_needs_data(std::size_t input) const override { return input > 0; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    expect_type(inputs[1], Types::Index, "dft_length");
    expect_type(inputs[2], Types::Index, "axis");
    return expect_type(inputs[0], Types::Float, "input");
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    expect_min_rank(inputs[0], 2, "input");
    expect_signal(*inputs[0]);
    expect_scalar(inputs[2], "axis");
    const bool axis_known = inputs[2] == nullptr || inputs[2]->data;
    Dims& shape =
        outputs[0].shape.emplace(axis_known ? inputs[0]->dims() : unknown_dims(inputs[0]->rank()));
    shape.back() = gives_reals() ? 1 : 2;
    if (!axis_known) return;
    Dim& size = shape[axis_of(inputs[2] != nullptr ? inputs[2]->data : Tensor(), shape.size())];
    const Dim length =
        inputs[1] != nullptr ? size_in(inputs[1], 1, "dft_length") : usual_length(size);
    size = one_sided_ && !inverse_ ? one_side(length) : length;
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override {
    const Tensor& x = inputs[0];
    const std::size_t axis = axis_of(inputs[2], x.shape().size());
    const Lanes from(x.shape(), axis);
    const Lanes to(outputs[0].shape(), axis);
    const int64_t length = scalar(inputs[1], usual_length(from.length).value());
    if (length == 0) return fill(outputs[0], Tensor(x.type(), {}));
    const Fourier fourier(length);
    const int64_t inner = from.inner / x.shape().back();
    workers.share(from.outer * inner, fourier.work(), [&](int64_t begin, int64_t end) {
      ComplexLane lane;
      Fourier::Values& values = lane.values;
      for (int64_t at = begin; at < end; ++at) {
        lane.read(x, (at / inner * from.length * from.inner) + (at % inner * x.shape().back()),
                  from.inner, std::min(length, from.length), length);
        for (int64_t k = 1; gives_reals() && k < length - k; ++k)
          values[length - k] = std::conj(values[k]);
        lane.transform(fourier);
        if (inverse_) {
          std::reverse(values.begin() + 1, values.end());
          for (std::complex<double>& value : values) value /= static_cast<double>(length);
        }
        lane.write(outputs[0],
                   (at / inner * to.length * to.inner) + (at % inner * outputs[0].shape().back()),
                   to.inner, to.length);
      }
    });
  }

 private:
  bool gives_reals() const { return inverse_ && one_sided_; }
  Dim usual_length(const Dim& size) const {
    return gives_reals() && size != 0 ? (size - 1) * 2 : size;
  }

  std::size_t axis_of(const Tensor& input, std::size_t rank) const {
    const std::size_t axis = resolve_axis(scalar(input, axis_), rank);
    if (axis + 1 == rank) invalid("axis {} is that of the real and imaginary parts", axis);
    return axis;
  }

  int64_t axis_;
  bool inverse_;
  bool one_sided_;
};

/// (x [N, T, 1 or 2], step, window?, length?) to [N, frames, bins, 2].
class Stft final : public Op {
 public:
  explicit Stft(bool one_sided) : one_sided_(one_sided) {}

  std::string_view name() const override { return "STFT"; }
  Arity arity() const override { return {2, 4}; }
  bool shape_needs_data(std::size_t input) const override { return input == 1 || input == 3; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    expect_type(inputs[1], Types::Index, "frame_step");
    expect_type(inputs[3], Types::Index, "frame_length");
    return common_type(std::array{inputs[0], inputs[2]}, Types::Float);
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    // PyTorch writes a real signal without its last axis.
    if (inputs[0]->rank() != 2) {
      expect_rank(inputs[0], 3, "input");
      expect_signal(*inputs[0]);
    }
    expect_rank(inputs[2], 1, "window");
    const Dims& x = inputs[0]->dims();
    const Dim step = size_in(inputs[1], 1, "frame_step");
    Dim length = inputs[2] != nullptr ? inputs[2]->dims()[0] : x[1];
    if (inputs[3] != nullptr) length = size_in(inputs[3], 1, "frame_length");
    expect_shape(inputs[2], {length}, "window");
    const Dim rest = x[1] - length;
    if (length == 0 || (rest.is_constant() && rest.value() < 0)) {
      invalid("a frame of length {} does not fit in the signal {}", to_string(length),
              to_string(x));
    }
    outputs[0].shape = {x[0],
                        step.is_constant() ? floor_divide(rest, step.value()) + 1 : Dim::unknown(),
                        one_sided_ ? one_side(length) : length, 2};
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override {
    const Lanes signals(inputs[0].shape(), 1);
    const Tensor x = inputs[0].reshaped({signals.outer, signals.length, signals.inner});
    const auto step = scalar<int64_t>(inputs[1]);
    const std::vector<double> window = widen<double>(inputs[2]);
    const int64_t length =
        scalar<int64_t>(inputs[3], inputs[2] ? std::ssize(window) : signals.length);
    const int64_t frames = outputs[0].shape()[1];
    const int64_t bins = outputs[0].shape()[2];
    const Fourier fourier(length);
    workers.share(signals.outer * frames, fourier.work(), [&](int64_t begin, int64_t end) {
      ComplexLane frame;
      for (int64_t at = begin; at < end; ++at) {
        frame.read(x, ((at / frames * signals.length) + (at % frames * step)) * signals.inner,
                   signals.inner, length, length);
        for (std::size_t i = 0; i < window.size(); ++i) frame.values[i] *= window[i];
        frame.transform(fourier);
        frame.write(outputs[0], at * bins * 2, 2, bins);
      }
    });
  }

 private:
  bool one_sided_;
};

DataType result_type(const Attributes& attributes) {
  return expect_type(to_data_type(attributes.get<int64_t>("output_datatype", 1)), Types::Number,
                     "output_datatype");
}

/// A size to `a - b cos(t) + c cos(2 t)` over one turn. A symmetric window of one element is 1.
class CosineWindow final : public Op {
 public:
  CosineWindow(std::string_view name, const Attributes& attributes, double a, double b, double c)
      : name_(name),
        type_(result_type(attributes)),
        periodic_(flag(attributes, "periodic", true)),
        a_(a),
        b_(b),
        c_(c) {}

  std::string_view name() const override { return name_; }
  bool shape_needs_data(std::size_t /*input*/) const override { return true; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    expect_type(inputs[0], Types::Index, "size");
    return type_;
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    outputs[0].shape = Dims{size_in(inputs[0], 0, "size")};
  }

  void compute(Inputs /*inputs*/, Outputs outputs, const Workers& /*workers*/) const override {
    std::vector<double> y(outputs[0].size(), 1);
    const int64_t period = std::ssize(y) - (periodic_ ? 0 : 1);
    for (int64_t i = 0; i <= period / 2 && period > 0; ++i) {
      const double cosine = std::cos(turn_angle(i, period));
      y[i] = a_ - (b_ * cosine) + (c_ * ((2 * cosine * cosine) - 1));
      if (period - i < std::ssize(y)) y[period - i] = y[i];
    }
    store<double>(y, outputs[0]);
  }

 private:
  std::string_view name_;
  DataType type_;
  bool periodic_;
  double a_;
  double b_;
  double c_;
};

/// (bands, dft_length, sample_rate, lowest_hertz, highest_hertz) to triangles [bins, bands].
class MelWeightMatrix final : public Op {
 public:
  explicit MelWeightMatrix(DataType type) : type_(type) {}

  std::string_view name() const override { return "MelWeightMatrix"; }
  Arity arity() const override { return {5}; }
  bool shape_needs_data(std::size_t input) const override { return input < 2; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    common_type(inputs.first(3), Types::Index);
    common_type(inputs.subspan(3), Types::Float);
    return type_;
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    for (const Fact* input : inputs.subspan(2)) expect_scalar(input, "sample_rate and the edges");
    outputs[0].shape = {one_side(size_in(inputs[1], 0, "dft_length")),
                        size_in(inputs[0], 0, "num_mel_bins")};
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const override {
    const auto rate = scalar<double>(inputs[2]);
    const auto lowest = scalar<double>(inputs[3]);
    const auto highest = scalar<double>(inputs[4]);
    if (!(rate > 0 && lowest >= 0 && lowest <= highest && std::isfinite(highest))) {
      invalid("expected a positive sample rate and rising edges from 0 up, got {} and {} to {}",
              rate, lowest, highest);
    }
    constexpr double kKnee =
        700;  // Where the mel scale turns from linear to logarithmic, in hertz.
    const int64_t bands = outputs[0].shape()[1];
    const double start = std::log1p(lowest / kKnee);
    const double step = (std::log1p(highest / kKnee) - start) / static_cast<double>(bands + 2);
    const auto edge = [&](int64_t i) {
      const double hertz = kKnee * std::expm1(start + (step * static_cast<double>(i)));
      return std::floor((scalar<double>(inputs[1]) + 1) * hertz / rate);
    };
    std::ranges::fill(outputs[0].bytes(), std::byte{0});
    const auto bins = static_cast<double>(outputs[0].shape()[0]);
    std::vector<double> triangle;
    double peak = edge(0);
    double right = edge(1);
    for (int64_t band = 0; band < bands; ++band) {
      const double left = std::exchange(peak, std::exchange(right, edge(band + 2)));
      if (!(left < bins)) continue;
      triangle.clear();
      for (double bin = left; bin <= right && bin < bins; ++bin) {
        const double foot = bin < peak ? left : right;
        triangle.push_back(bin == peak ? 1 : std::abs((bin - foot) / (peak - foot)));
      }
      store<double>(triangle, outputs[0], (static_cast<int64_t>(left) * bands) + band, bands);
    }
  }

 private:
  DataType type_;
};

}  // namespace

OpPtr make_blackman_window(const Attributes& attributes) {
  return std::make_shared<CosineWindow>("BlackmanWindow", attributes, 0.42, 0.5, 0.08);
}

OpPtr make_dft(const Attributes& attributes) { return std::make_shared<Dft>(attributes); }

OpPtr make_hamming_window(const Attributes& attributes) {
  const bool is_old = attributes.opset < 29;
  return std::make_shared<CosineWindow>("HammingWindow", attributes,
                                        is_old ? 25.0 / 46 : attributes.get("alpha", 0.54F),
                                        is_old ? 21.0 / 46 : attributes.get("beta", 0.46F), 0.0);
}

OpPtr make_hann_window(const Attributes& attributes) {
  return std::make_shared<CosineWindow>("HannWindow", attributes, 0.5, 0.5, 0.0);
}

OpPtr make_mel_weight_matrix(const Attributes& attributes) {
  return std::make_shared<MelWeightMatrix>(result_type(attributes));
}

OpPtr make_stft(const Attributes& attributes) {
  return std::make_shared<Stft>(flag(attributes, "onesided", true));
}

}  // namespace ferrule::ops
