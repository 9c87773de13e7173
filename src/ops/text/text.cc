#include "ops/text/text.h"

#include <algorithm>

#include "ops/elements.h"
#include "ops/rules.h"
#include "ops/text/regex.h"
#include "ops/text/unicode.h"

namespace ferrule::ops {
namespace {

using Texts = std::span<const std::string_view>;

void expect_strings(InputTypes inputs) {
  for (const DataType type : inputs) {
    if (type != DataType::String) invalid("expected strings, got {}", describe(type));
  }
}

class StringConcat final : public Op {
 public:
  std::string_view name() const override { return "StringConcat"; }
  Arity arity() const override { return {2}; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    expect_strings(inputs);
    return DataType::String;
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    outputs[0].shape = broadcast(inputs[0]->dims(), inputs[1]->dims());
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const override {
    const Shape shape = outputs[0].shape();
    std::vector<std::string> joined(outputs[0].size());
    for (const Tensor& input : inputs) {
      const Tensor spread = arrange(input, Strided::dense(input.shape()).broadcast(shape));
      const Texts parts = spread.data<std::string_view>();
      for (std::size_t i = 0; i < joined.size(); ++i) joined[i] += parts[i];
    }
    outputs[0] = Tensor::from(shape, joined);
  }
};

/// Splits as Python's `bytes.split` does. It gives the parts, padded to one length, and their
/// number.
class StringSplit final : public EagerOp {
 public:
  explicit StringSplit(const Attributes& attributes)
      : delimiter_(attributes.get<std::string>("delimiter", "")),
        max_splits_(attributes.get<int64_t>("maxsplit", -1)) {}

  std::string_view name() const override { return "StringSplit"; }
  Arity arity() const override { return {1, 1, 2}; }

  DataType output_type(InputTypes inputs, std::size_t index) const override {
    expect_strings(inputs);
    return index == 0 ? DataType::String : DataType::Int64;
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    outputs.back().shape = inputs[0]->dims();
    outputs[0].shape.emplace(inputs[0]->dims()).push_back(Dim::unknown());
  }

  std::vector<Tensor> run(Inputs inputs, std::size_t outputs,
                          const Workers& /*workers*/) const override {
    std::vector<std::string_view> parts;
    Shape counts;
    int64_t width = 0;
    for (const std::string_view text : inputs[0].data<std::string_view>()) {
      width = std::max(width, counts.emplace_back(split(text, parts)));
    }
    Shape shape = inputs[0].shape();
    shape.push_back(width);
    Tensor padded(DataType::String, shape);
    auto part = parts.begin();
    for (int64_t i = 0; i < std::ssize(counts); part += counts[i++]) {
      std::copy_n(part, counts[i], padded.data<std::string_view>().begin() + (i * width));
    }
    std::vector<Tensor> results{padded.clone(), Tensor::from(inputs[0].shape(), counts)};
    results.resize(outputs);
    return results;
  }

 private:
  /// Appends the parts, and returns how many they are.
  int64_t split(std::string_view text, std::vector<std::string_view>& parts) const {
    constexpr std::string_view kSpaces = " \t\n\v\f\r";
    if (delimiter_.empty()) text = text.substr(0, text.find_last_not_of(kSpaces) + 1);
    if (text.empty()) return 0;
    for (int64_t count = 0;; ++count) {
      if (delimiter_.empty()) {
        text.remove_prefix(std::min(text.size(), text.find_first_not_of(kSpaces)));
        if (text.empty()) return count;
      }
      const std::size_t end =
          delimiter_.empty() ? text.find_first_of(kSpaces) : text.find(delimiter_);
      if (end == std::string_view::npos || count == max_splits_) {
        parts.push_back(text);
        return count + 1;
      }
      parts.push_back(text.substr(0, end));
      text.remove_prefix(end + delimiter_.size());
    }
  }

  std::string delimiter_;
  int64_t max_splits_;
};

using CaseMapping = char32_t (*)(char32_t);

char32_t fold_case(char32_t letter) { return to_lower(to_upper(letter)); }

/// A null mapping leaves the text as it is.
std::string change_case(std::string_view text, CaseMapping mapping) {
  if (mapping == nullptr) return std::string(text);
  std::u32string letters = decode_utf8(text);
  std::ranges::transform(letters, letters.begin(), mapping);
  return encode_utf8(letters);
}

class StringNormalizer final : public EagerOp {
 public:
  explicit StringNormalizer(const Attributes& attributes)
      : change_(choice<CaseMapping>(attributes, "case_change_action",
                                    {{"NONE", nullptr}, {"LOWER", to_lower}, {"UPPER", to_upper}})),
        stop_words_(attributes.get<std::vector<std::string>>("stopwords", {})) {
    if (!stop_words_.empty() && !flag(attributes, "is_case_sensitive")) fold_ = fold_case;
    for (std::string& word : stop_words_) word = change_case(word, fold_);
    std::ranges::sort(stop_words_);
    const auto locale = attributes.get<std::string>("locale", "");
    if ((change_ != nullptr || fold_ != nullptr) &&
        (locale.starts_with("tr") || locale.starts_with("az"))) {
      unsupported("the case rules of the locale \"{}\" are not supported", locale);
    }
  }

  std::string_view name() const override { return "StringNormalizer"; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    expect_strings(inputs);
    return DataType::String;
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    const Dims shape = inputs[0]->rank() == 1 ? Dims{Dim::unknown()} : Dims{1, Dim::unknown()};
    expect_shape(inputs[0], shape, "input");
    outputs[0].shape = shape;
  }

  std::vector<Tensor> run(Inputs inputs, std::size_t /*outputs*/,
                          const Workers& /*workers*/) const override {
    std::vector<std::string> kept;
    for (const std::string_view text : inputs[0].data<std::string_view>()) {
      if (std::ranges::binary_search(stop_words_, change_case(text, fold_))) continue;
      kept.push_back(change_case(text, change_));
    }
    if (kept.empty()) kept.emplace_back();
    Shape shape = inputs[0].shape();
    shape.back() = std::ssize(kept);
    return {Tensor::from(shape, kept)};
  }

 private:
  CaseMapping change_;
  CaseMapping fold_ = nullptr;
  std::vector<std::string> stop_words_;  // Folded and sorted.
};

class RegexFullMatch final : public Op {
 public:
  explicit RegexFullMatch(const Attributes& attributes)
      : regex_(in_context([] { return "attribute \"pattern\""; },
                          [&] { return Regex(attributes.get<std::string>("pattern", "")); })) {}

  std::string_view name() const override { return "RegexFullMatch"; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    expect_strings(inputs);
    return DataType::Bool;
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    outputs[0].shape = inputs[0]->dims();
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const override {
    std::ranges::transform(inputs[0].data<std::string_view>(), outputs[0].data<bool>().begin(),
                           [&](std::string_view text) { return regex_.matches(text); });
  }

 private:
  Regex regex_;
};

}  // namespace

OpPtr make_regex_full_match(const Attributes& attributes) {
  return std::make_shared<RegexFullMatch>(attributes);
}

OpPtr make_string_concat(const Attributes& /*attributes*/) {
  return std::make_shared<StringConcat>();
}

OpPtr make_string_normalizer(const Attributes& attributes) {
  return std::make_shared<StringNormalizer>(attributes);
}

OpPtr make_string_split(const Attributes& attributes) {
  return std::make_shared<StringSplit>(attributes);
}

}  // namespace ferrule::ops
