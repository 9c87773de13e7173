#include "ops/signal/signal.h"

#include <bit>
#include <complex>
#include <numbers>

#include "base/limits.h"
#include "base/spans.h"
#include "ops/loops.h"
#include "ops/rules.h"

namespace ferrule::ops {
namespace {

using Complex = std::complex<double>;

/// The angle of `part / whole` of a turn.
double angle(int64_t part, int64_t whole) {
  return 2 * std::numbers::pi * static_cast<double>(part) / static_cast<double>(whole);
}

/// The forward transform of one length, in O(n log n). A length that is no power of two becomes a
/// convolution of one that is, after Bluestein.
class Fourier {
 public:
  explicit Fourier(int64_t length) {
    const auto n = static_cast<std::size_t>(length);
    const std::size_t size = std::has_single_bit(n) ? n : std::bit_ceil((2 * n) - 1);
    roots_.resize(size / 2);
    for (int64_t i = 0; i < std::ssize(roots_); ++i)
      roots_[i] = std::polar(1.0, -angle(i, 2 * std::ssize(roots_)));
    if (size == n) return;
    chirp_.resize(n);
    filter_.resize(size);
    for (int64_t i = 0, square = 0; i < length;
         square = (square + (2 * i) + 1) % (2 * length), ++i) {
      chirp_[i] = std::polar(1.0, -angle(square, 2 * length));
      filter_[i] = filter_[(size - i) % size] = std::conj(chirp_[i]) / static_cast<double>(size);
    }
    butterflies(filter_);
  }

  void transform(std::vector<Complex>& x) const {
    if (chirp_.empty()) return butterflies(x);
    for (std::size_t i = 0; i < x.size(); ++i) x[i] *= chirp_[i];
    x.resize(filter_.size());
    butterflies(x);
    for (std::size_t i = 0; i < x.size(); ++i) x[i] = std::conj(x[i] * filter_[i]);
    butterflies(x);
    x.resize(chirp_.size());
    for (std::size_t i = 0; i < x.size(); ++i) x[i] = std::conj(x[i]) * chirp_[i];
  }

 private:
  void butterflies(std::span<Complex> x) const {
    for (std::size_t i = 1, reversed = 0; i < x.size(); ++i) {
      std::size_t bit = x.size() / 2;
      for (; (reversed & bit) != 0; bit /= 2) reversed ^= bit;
      reversed |= bit;
      if (i < reversed) std::swap(x[i], x[reversed]);
    }
    for (std::size_t half = 1; half < x.size(); half *= 2) {
      const std::size_t step = roots_.size() / half;
      for (std::size_t start = 0; start < x.size(); start += 2 * half) {
        for (std::size_t i = 0; i < half; ++i) {
          const Complex odd = x[start + half + i] * roots_[i * step];
          x[start + half + i] = x[start + i] - odd;
          x[start + i] += odd;
        }
      }
    }
  }

  std::vector<Complex> roots_;
  std::vector<Complex> chirp_;
  std::vector<Complex> filter_;
};

/// Both take a tensor whose last axis holds a real part, and perhaps an imaginary one.
void load_complex(const Tensor& x, std::span<Complex> values, int64_t offset, int64_t step) {
  std::vector<double> parts(values.size());
  load<double>(x, parts, offset, step);
  copy_range(parts, values.begin());
  if (x.shape().back() == 1) return;
  load<double>(x, parts, offset + 1, step);
  for (std::size_t i = 0; i < parts.size(); ++i) values[i].imag(parts[i]);
}

void store_complex(std::span<const Complex> values, Tensor& y, int64_t offset, int64_t step) {
  std::vector<double> parts(values.size());
  for (int64_t part = 0; part < y.shape().back(); ++part) {
    for (std::size_t i = 0; i < parts.size(); ++i)
      parts[i] = part == 0 ? values[i].real() : values[i].imag();
    store<double>(parts, y, offset + part, step);
  }
}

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

  void compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const override {
    const Tensor& x = inputs[0];
    const std::size_t axis = axis_of(inputs[2], x.shape().size());
    const Lanes from(x.shape(), axis);
    const Lanes to(outputs[0].shape(), axis);
    const int64_t length = scalar(inputs[1], usual_length(from.length).value());
    if (length == 0) return fill(outputs[0], Tensor(x.type(), {}));
    const Fourier fourier(length);
    std::vector<Complex> lane;
    for (int64_t outer = 0; outer < from.outer; ++outer) {
      for (int64_t i = 0; i < from.inner / x.shape().back(); ++i) {
        lane.assign(length, 0);
        load_complex(x, std::span(lane).first(std::min(length, from.length)),
                     (outer * from.length * from.inner) + (i * x.shape().back()), from.inner);
        for (int64_t k = 1; gives_reals() && k < length - k; ++k)
          lane[length - k] = std::conj(lane[k]);
        fourier.transform(lane);
        if (inverse_) {
          std::reverse(lane.begin() + 1, lane.end());
          for (Complex& value : lane) value /= static_cast<double>(length);
        }
        store_complex(std::span(lane).first(to.length), outputs[0],
                      (outer * to.length * to.inner) + (i * outputs[0].shape().back()), to.inner);
      }
    }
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

  void compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const override {
    const Lanes signals(inputs[0].shape(), 1);
    const Tensor x = inputs[0].reshaped({signals.outer, signals.length, signals.inner});
    const auto step = scalar<int64_t>(inputs[1]);
    const std::vector<double> window = widen<double>(inputs[2]);
    const int64_t length =
        scalar<int64_t>(inputs[3], inputs[2] ? std::ssize(window) : signals.length);
    const int64_t frames = outputs[0].shape()[1];
    const int64_t bins = outputs[0].shape()[2];
    const Fourier fourier(length);
    std::vector<Complex> frame(length);
    for (int64_t at = 0; at < signals.outer * frames; ++at) {
      load_complex(x, frame,
                   ((at / frames * signals.length) + (at % frames * step)) * signals.inner,
                   signals.inner);
      for (std::size_t i = 0; i < window.size(); ++i) frame[i] *= window[i];
      fourier.transform(frame);
      store_complex(std::span(frame).first(bins), outputs[0], at * bins * 2, 2);
    }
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
    for (int64_t i = 0; i < std::ssize(y) && period > 0; ++i) {
      y[i] = a_ - (b_ * std::cos(angle(i, period))) + (c_ * std::cos(angle(2 * i, period)));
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
    std::vector<double> column(outputs[0].shape()[0]);
    for (int64_t band = 0; band < bands; ++band) {
      const double left = edge(band);
      const double peak = edge(band + 1);
      const double right = edge(band + 2);
      for (std::size_t i = 0; i < column.size(); ++i) {
        const auto bin = static_cast<double>(i);
        const double foot = bin < peak ? left : right;
        column[i] = bin == peak ? 1 : 0;
        if (bin > left && bin < right) column[i] = bin == peak ? 1 : (bin - foot) / (peak - foot);
      }
      store<double>(column, outputs[0], band, bands);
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
