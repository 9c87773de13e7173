#include <algorithm>
#include <array>
#include <string>

#include "base/limits.h"
#include "onnx/lowering.h"
#include "ops/rules.h"

namespace ferrule::onnx {
namespace {

/// A letter for each axis. The axes of an ellipsis have the codes that end at kMaxRank.
using Labels = std::string;

constexpr std::string_view kEllipsis = "...";
constexpr std::size_t kLabelCount = 'z' + 1;

bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
bool has(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }

/// Those of `labels` that are, or are not, among `others`.
Labels filter(Labels labels, const Labels& others, bool among) {
  std::erase_if(labels, [&](char label) { return has(others, label) != among; });
  return labels;
}

Labels ellipsis(std::size_t rank) {
  Labels labels;
  for (std::size_t i = rank; i > 0; --i) labels += static_cast<char>(kMaxRank + 1 - i);
  return labels;
}

/// The labels of a term, whose ellipsis stands for `rank` axes.
Labels expand(std::string_view term, std::size_t rank) {
  Labels labels(term);
  const std::size_t at = labels.find(kEllipsis);
  if (at != Labels::npos) labels.erase(at, kEllipsis.size());
  if (!std::ranges::all_of(labels, is_letter))
    invalid("expected letters and at most one \"...\", got \"{}\"", term);
  if (at != Labels::npos) labels.insert(at, ellipsis(rank));
  if (labels.size() > kMaxRank) invalid("rank {} is past the limit of {}", labels.size(), kMaxRank);
  return labels;
}

struct Term {
  int64_t axis(char label) const { return static_cast<int64_t>(labels.find(label)); }

  Value* value;
  Labels labels;
};

struct Equation {
  Equation(Composer& c, std::string text) {
    std::erase(text, ' ');
    const std::size_t arrow = std::min(text.find("->"), text.size());
    const auto count = static_cast<std::size_t>(
        std::count(text.begin(), text.begin() + static_cast<int64_t>(arrow), ',') + 1);
    if (count != c.input_count()) invalid("it has {} terms for {} inputs", count, c.input_count());
    for (std::size_t start = 0; start <= arrow;) {
      const std::size_t end = std::min(text.find(',', start), arrow);
      add_term(c.input(terms.size()), std::string_view(text).substr(start, end - start));
      start = end + 1;
    }
    output = arrow < text.size() ? expand(std::string_view(text).substr(arrow + 2), ellipsis_rank)
                                 : implied_output();
    for (const char label : output) {
      if (uses[label] == 0 || output.find(label) != output.rfind(label)) {
        invalid("the output's \"{}\" is in no input, or comes twice", label);
      }
      last_use[label] = terms.size();
    }
  }

  void add_term(Value* value, std::string_view text) {
    std::size_t rank = 0;
    if (text.find(kEllipsis) != std::string_view::npos) {
      const std::size_t letters = text.size() - kEllipsis.size();
      rank = std::max(known_rank(value), letters) - letters;
    }
    ellipsis_rank = std::max(ellipsis_rank, rank);
    const Labels labels = expand(text, rank);
    ops::expect_rank(ranked(value), labels.size(), text);
    for (const char label : labels) {
      ++uses[label];
      last_use[label] = terms.size();
    }
    terms.push_back({value, labels});
  }

  Labels implied_output() const {
    Labels labels = ellipsis(ellipsis_rank);
    for (char label = 'A'; label <= 'z'; ++label) {
      if (uses[label] == 1) labels += label;
    }
    return labels;
  }

  /// The labels that the output or a term after this one has.
  Labels needed_after(std::size_t term) const {
    Labels labels;
    for (std::size_t label = 0; label < kLabelCount; ++label) {
      if (last_use[label] > term) labels += static_cast<char>(label);
    }
    return labels;
  }

  std::vector<Term> terms;
  Labels output;
  std::size_t ellipsis_rank = 0;
  std::array<std::size_t, kLabelCount> uses{};
  std::array<std::size_t, kLabelCount> last_use{};
};

Value* arranged(Composer& c, const Term& term, const Labels& order) {
  Shape permutation;
  for (const char label : order) permutation.push_back(term.axis(label));
  return order == term.labels ? term.value : c.transpose(term.value, permutation);
}

Values sizes_of(Composer& c, const Term& term, const Labels& labels) {
  Values sizes;
  for (const char label : labels) sizes.push_back(c.size(term.value, term.axis(label)));
  return sizes;
}

/// Leaves each label once. A diagonal is every (n + 1)th element of its flattened square.
void take_diagonals(Composer& c, Term& term) {
  for (const char label : Labels(term.labels)) {
    const int64_t first = term.axis(label);
    const auto last = static_cast<int64_t>(term.labels.rfind(label));
    if (first == last) continue;
    if (differs(dim_of(term.value, first), dim_of(term.value, last))) {
      invalid("the axes \"{}\" of {} have different sizes", label, to_string(term.value->dims()));
    }
    Shape order;
    for (int64_t axis = 0; axis < std::ssize(term.labels); ++axis) {
      if (axis != first && axis != last) order.push_back(axis);
    }
    order.insert(order.end(), {first, last});
    Value* squares = c.transpose(term.value, order);
    Value* side = c.size(squares, -1);
    Value* area = c("Mul", {side, side});
    Value* flat = c.reshape(squares, {c.sizes(squares, 0, -2), area});
    Value* step = c("Add", {side, c.integers({1})});
    term.value = c("Slice", {flat, c.integers({0}), area, c.integers({-1}), step});
    term.labels.erase(last, 1).erase(first, 1).push_back(label);
  }
}

void sum_all_but(Composer& c, Term& term, const Labels& kept) {
  Shape axes;
  for (const char label : filter(term.labels, kept, false)) axes.push_back(term.axis(label));
  if (axes.empty()) return;
  term = {c("ReduceSum", {term.value, c.integers(axes)}, {{"keepdims", 0}}),
          filter(term.labels, kept, true)};
}

/// Repeats the axes among `labels` that have size 1 here and not in `other`.
void broadcast_against(Composer& c, Term& term, const Term& other, const Labels& labels) {
  const auto is_settled = [&](char label) {
    const Dim own = dim_of(term.value, term.axis(label));
    const Dim theirs = dim_of(other.value, other.axis(label));
    if (differs(own, theirs) && own != 1 && theirs != 1) {
      invalid("the shapes {} and {} differ on an axis that is summed",
              to_string(term.value->dims()), to_string(other.value->dims()));
    }
    return own == theirs || (differs(own, 1) && theirs.is_constant());
  };
  if (std::ranges::all_of(labels, is_settled)) return;
  Values sizes;
  for (const char label : term.labels)
    sizes.push_back(has(labels, label) ? c.size(other.value, other.axis(label)) : c.integers({1}));
  term.value = c("Expand", {term.value, c.join(sizes)});
}

/// The term as [batch..., rows, columns], where each of the last two stands for a group of labels.
Value* as_matrices(Composer& c, const Term& term, const Labels& batch, const Labels& rows,
                   const Labels& columns) {
  Value* x = arranged(c, term, batch + rows + columns);
  if (rows.size() == 1 && columns.size() == 1) return x;
  Values shape = sizes_of(c, term, batch);
  for (const Labels* group : {&rows, &columns}) {
    Value*& product = shape.emplace_back(c.integers({1}));
    for (Value* size : sizes_of(c, term, *group)) product = c("Mul", {product, size});
  }
  return c.reshape(x, shape);
}

/// One MatMul, which sums over the labels that both have and that are not `needed`.
Term contract(Composer& c, Term a, Term b, const Labels& needed) {
  sum_all_but(c, a, needed + b.labels);
  sum_all_but(c, b, needed + a.labels);
  const Labels shared = filter(a.labels, b.labels, true);
  const Labels batch = filter(shared, needed, true);
  const Labels summed = filter(shared, needed, false);
  const Labels rows = filter(a.labels, shared, false);
  const Labels columns = filter(b.labels, shared, false);
  broadcast_against(c, a, b, summed);
  broadcast_against(c, b, a, summed);
  Value* y = c("MatMul",
               {as_matrices(c, a, batch, rows, summed), as_matrices(c, b, batch, summed, columns)});
  if (rows.size() != 1 || columns.size() != 1) {
    y = c.reshape(y, {c.join(sizes_of(c, {y, batch}, batch)), c.join(sizes_of(c, a, rows)),
                      c.join(sizes_of(c, b, columns))});
  }
  return {y, batch + rows + columns};
}

}  // namespace

// The terms are multiplied from left to right.
Values lower_einsum(Composer& c) {
  const auto text = c.attributes().require<std::string>("equation");
  Equation equation = in_context([&] { return format("equation \"{}\"", text); },
                                 [&] { return Equation(c, text); });
  const DataType type = ops::expect_type(c.input(0)->type, ops::Types::Number, "input");
  for (Term& term : equation.terms) {
    ops::common_type(std::array{type, term.value->type}, ops::Types::Any);
    if (type == DataType::Float16 || type == DataType::BFloat16) term.value = c.widened(term.value);
    // This makes a run check a rank that is still open.
    if (!term.value->shape)
      term.value =
          c.reshape(term.value,
                    {c.reshape(c("Shape", {term.value}), {c.integers({std::ssize(term.labels)})})});
    take_diagonals(c, term);
  }
  Term result = equation.terms[0];
  for (std::size_t i = 1; i < equation.terms.size(); ++i)
    result = contract(c, result, equation.terms[i], equation.needed_after(i));
  sum_all_but(c, result, equation.output);
  return {c.cast(arranged(c, result, equation.output), type)};
}

}  // namespace ferrule::onnx
