#include "ops/products/attention.h"

#include <cmath>
#include <limits>
#include <numeric>

#include "ops/loops.h"
#include "ops/rules.h"

namespace ferrule::ops {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();

/// The axes ahead of the last two.
std::span<const Dim> batch_axes(const Dims& dims) {
  return std::span(dims).first(dims.size() - std::min<std::size_t>(dims.size(), 2));
}

/// An input's matrices, repeated over the output's leading axes.
class MatrixStack {
 public:
  MatrixStack(const Tensor& tensor, Shape shape, int64_t rows, int64_t columns) : tensor_(tensor) {
    shape.end()[-2] = rows;
    shape.back() = columns;
    if (tensor) view_ = Strided::dense(tensor.shape()).broadcast(shape);
  }

  /// Fills `values` from one row, starting at `column`.
  template <class T>
  void read(int64_t matrix, int64_t row, int64_t column, std::span<T> values) const {
    int64_t offset = (row * view_.strides.end()[-2]) + (column * view_.strides.back());
    for (std::size_t axis = view_.rank() - 2; axis-- > 0; matrix /= view_.shape[axis]) {
      offset += matrix % view_.shape[axis] * view_.strides[axis];
    }
    load<T>(tensor_, values, offset, view_.strides.back());
  }

 private:
  const Tensor& tensor_;
  Strided view_;
};

/// Turns scores into probabilities.
void take_softmax(std::span<double> scores, double sink, Attention::Zeroes zeroes) {
  const double most = std::accumulate(scores.begin(), scores.end(), sink, larger<double>);
  double total = std::exp(sink - most);
  for (double& score : scores) total += score = std::exp(score - most);
  const bool gives_zeros = zeroes == Attention::Zeroes::All && std::isnan(total);
  for (double& score : scores) score = gives_zeros ? 0 : static_cast<float>(score / total);
}

/// The plain kernel, a query at a time.
class PlainAttention {
 public:
  PlainAttention(const Attention::Settings& settings, Inputs inputs, const Shape& shape)
      : settings_(settings),
        inputs_(inputs),
        query_count_(shape.end()[-2]),
        key_count_(inputs[Attention::kKeys].shape().back()),
        mask_width_(
            inputs[Attention::kMask].shape().empty() ? 1 : inputs[Attention::kMask].shape().back()),
        query_(inputs[Attention::kQueries].shape().back()),
        result_(shape.back()),
        queries_(inputs[Attention::kQueries], shape, query_count_, std::ssize(query_)),
        keys_(inputs[Attention::kKeys], shape, std::ssize(query_), key_count_),
        values_(inputs[Attention::kValues], shape, key_count_, shape.back()),
        mask_(inputs[Attention::kMask], shape, query_count_,
              mask_width_ == 1 ? key_count_ : mask_width_),
        spans_(inputs[Attention::kSpans], shape, 1, 3),
        sinks_(inputs[Attention::kSinks], shape, 1, 1) {}

  /// For a row of the output. It lasts until the next call.
  std::span<const double> attend(int64_t row) {
    const int64_t head = row / query_count_;
    const int64_t query = row % query_count_;
    std::array<int64_t, 3> span{0, 0, key_count_};
    if (inputs_[Attention::kSpans]) spans_.read<int64_t>(head, 0, 0, span);
    const int64_t covered = mask_width_ == 1 ? key_count_ : std::min(key_count_, mask_width_);
    const auto [begin, end] =
        settings_.band.keys_seen(KeySpan::checked(span.data(), covered), query);
    find_scores(head, query, begin, end);
    std::ranges::fill(result_, 0);
    const bool is_blind = std::ranges::count(terms_, kHidden) == end - begin;
    if (is_blind && settings_.zeroes == Attention::Zeroes::Blind) return result_;
    double sink = kHidden;
    if (inputs_[Attention::kSinks]) sinks_.read<double>(head, 0, 0, {&sink, 1});
    take_softmax(scores_, sink, settings_.zeroes);

    terms_.resize(result_.size());
    for (int64_t key = begin; key < end; ++key) {
      values_.read<double>(head, key, 0, terms_);
      for (std::size_t i = 0; i < terms_.size(); ++i)
        result_[i] += scores_[key - begin] * terms_[i];
    }
    return result_;
  }

 private:
  /// Each step rounds to float32, as it would as an operator of its own. The mask stays in
  /// `terms_`.
  void find_scores(int64_t head, int64_t query, int64_t begin, int64_t end) {
    queries_.read<double>(head, query, 0, query_);
    scores_.assign(end - begin, 0);
    terms_.resize(scores_.size());
    for (int64_t step = 0; step < std::ssize(query_); ++step) {
      keys_.read<double>(head, step, begin, terms_);
      for (std::size_t i = 0; i < terms_.size(); ++i) scores_[i] += query_[step] * terms_[i];
    }
    std::ranges::fill(terms_, 0);
    if (inputs_[Attention::kMask]) mask_.read<double>(head, query, begin, terms_);
    const float cap = settings_.cap;
    for (std::size_t i = 0; i < scores_.size(); ++i) {
      const float scaled = static_cast<float>(scores_[i]) * settings_.scale;
      scores_[i] =
          (cap > 0 ? cap * std::tanh(scaled / cap) : scaled) + static_cast<float>(terms_[i]);
    }
  }

  const Attention::Settings& settings_;
  Inputs inputs_;
  int64_t query_count_;
  int64_t key_count_;
  int64_t mask_width_;
  std::vector<double> query_;
  std::vector<double> result_;
  std::vector<double> scores_;
  std::vector<double> terms_;
  MatrixStack queries_;
  MatrixStack keys_;
  MatrixStack values_;
  MatrixStack mask_;
  MatrixStack spans_;
  MatrixStack sinks_;
};

class AttentionBias final : public Op {
 public:
  AttentionBias(DataType type, Band band, bool pads_one_column)
      : type_(type), band_(band), pads_one_column_(pads_one_column) {}

  std::string_view name() const override { return "AttentionBias"; }
  Arity arity() const override { return {1, 3, 2}; }
  bool shape_needs_data(std::size_t input) const override { return input == 0; }

  DataType output_type(InputTypes /*inputs*/, std::size_t index) const override {
    return index == 0 ? type_ : DataType::Bool;
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    const Dims sizes = listed_shape(*inputs[0], "sizes").value_or(unknown_dims(5));
    Dims mask = inputs[1] != nullptr ? inputs[1]->dims() : Dims{};
    const bool is_short = !mask.empty() && (!mask.back().is_constant() || !sizes[4].is_constant() ||
                                            mask.back().value() < sizes[4].value());
    expect_broadcasts_to(
        inputs[1], {sizes[0], sizes[1] * sizes[2], sizes[3], is_short ? mask.back() : sizes[4]},
        "attn_mask");
    mask.insert(mask.begin(), 4 - mask.size(), 1);
    const auto per_head = [&](const Dim& size) {
      if (mask[1] == 1) return Dim(1);
      return mask[1].is_constant() ? size : Dim::unknown();
    };
    const Dim batch = inputs[2] != nullptr ? inputs[2]->dims()[0] : 1;
    Dims shape{broadcast(Dims{batch}, Dims{mask[0]})[0], per_head(sizes[1]), per_head(sizes[2]),
               band_.is_limited() ? sizes[3] : mask[2], 1};
    outputs[1].shape = shape;
    shape.back() = sizes[4];
    outputs[0].shape = shape;
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override {
    const Shape& shape = outputs[0].shape();
    const int64_t heads = shape[1] * shape[2];
    const int64_t keys = shape[4];
    const Tensor mask = inputs[1] ? inputs[1] : Tensor(type_, {});
    const int64_t columns = mask.shape().empty() ? 1 : mask.shape().back();
    const bool repeats = mask.shape().empty() || (columns == 1 && !pads_one_column_);
    const Strided rows =
        Strided::dense(mask.shape()).broadcast({shape[0], heads, shape[3], columns});
    const Shape spans = inputs[2] ? to_integers(inputs[2]) : Shape{0, 0, keys};
    workers.share(std::ssize(outputs[1]), 4 * keys, [&](int64_t first, int64_t last) {
      std::vector<double> row(keys);
      for (int64_t at = first; at < last; ++at) {
        const int64_t query = at % shape[3];
        const int64_t head = at / shape[3] % heads;
        const int64_t batch = at / shape[3] / heads;
        KeySpan span = KeySpan::checked(&spans[3 * batch % spans.size()], keys);
        if (!repeats) span.end = std::clamp(columns, span.begin, span.end);
        const auto [begin, end] = band_.keys_seen(span, query);
        std::ranges::fill(row, kHidden);
        const std::span<double> seen = std::span(row).subspan(begin, end - begin);
        const int64_t start =
            (batch * rows.strides[0]) + (head * rows.strides[1]) + (query * rows.strides[2]);
        load<double>(mask, seen, start + (repeats ? 0 : begin), repeats ? 0 : 1);
        if (mask.type() == DataType::Bool) {
          for (double& value : seen) value = value != 0 ? 0 : kHidden;
        }
        store<double>(row, outputs[0], at * keys);
        outputs[1].data<bool>()[at] = std::ranges::count(seen, kHidden) == std::ssize(seen);
      }
    });
  }

 private:
  DataType type_;
  Band band_;
  bool pads_one_column_;
};

}  // namespace

KeySpan KeySpan::checked(const int64_t* numbers, int64_t keys) {
  const KeySpan span{numbers[0], numbers[1], numbers[2]};
  if (span.begin < 0 || span.end < span.begin || span.end > keys) {
    invalid("the length of a sequence: expected 0 to {}, as the keys and the mask allow, got {}",
            keys, span.end);
  }
  return span;
}

DataType Attention::output_type(InputTypes inputs, std::size_t /*index*/) const {
  const DataType stored = common_type(inputs.subspan(kKeys, 2), Types::Float);
  const DataType type =
      common_type(std::array{inputs[kQueries], inputs[kMask], inputs[kSinks]}, Types::Float);
  if (type != DataType::Float32 || stored == DataType::Float64)
    invalid("expected float32, got {} and {}", type_name(type), type_name(stored));
  return type;
}

void Attention::infer(InputFacts inputs, OutputFacts outputs) const {
  const Dims& q = inputs[kQueries]->dims();
  const Dims& keys = inputs[kKeys]->dims();
  const Dims& values = inputs[kValues]->dims();
  if (q.size() < 2 || keys.size() < 2 || values.size() < 2 ||
      differs(q.back(), keys[keys.size() - 2]) || differs(keys.back(), values[values.size() - 2])) {
    invalid("expected [..., L, D], [..., D, S] and [..., S, E], got {}, {} and {}", to_string(q),
            to_string(keys), to_string(values));
  }
  const Dims scores = {q[q.size() - 2], keys.back()};
  if (inputs[kMask] != nullptr) {
    const Dims& mask = inputs[kMask]->dims();
    const std::size_t first = inputs[kSpans] != nullptr ? 2 : 1;
    for (std::size_t back = first; back <= std::min<std::size_t>(mask.size(), 2); ++back) {
      const Dim size = mask[mask.size() - back];
      if (differs(size, 1) && differs(size, scores[2 - back])) {
        invalid("the mask {} does not broadcast to {}", to_string(mask), to_string(scores));
      }
    }
  }
  Dims shape;
  for (const Fact* input : inputs) {
    if (input != nullptr) shape = broadcast(shape, batch_axes(input->dims()));
  }
  shape.push_back(scores[0]);
  shape.push_back(values.back());
  outputs[0].shape = std::move(shape);
}

void Attention::compute(Inputs inputs, Outputs outputs, const Workers& workers) const {
  const Shape& shape = outputs[0].shape();
  const int64_t work_each = inputs[kKeys].shape().back() * shape.back();
  workers.share(std::ssize(outputs[0]) / shape.back(), work_each, [&](int64_t begin, int64_t end) {
    PlainAttention plain(settings, inputs, shape);
    for (int64_t row = begin; row < end; ++row)
      store<double>(plain.attend(row), outputs[0], row * shape.back());
  });
}

OpPtr make_attention_bias(DataType type, Band band, bool pads_one_column) {
  return std::make_shared<AttentionBias>(type, band, pads_one_column);
}

}  // namespace ferrule::ops
