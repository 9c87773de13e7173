#include "ops/text/text.h"

#include <algorithm>
#include <array>

#include "ops/elements.h"
#include "ops/ml/lookup.h"
#include "ops/rules.h"
#include "ops/text/regex.h"
#include "ops/text/text_builder.h"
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
    const auto spread = [&](const Tensor& input) {
      return arrange(input, Strided::dense(input.shape()).broadcast(shape));
    };
    const Tensor heads = spread(inputs[0]);
    const Tensor tails = spread(inputs[1]);
    auto tail = tails.data<std::string_view>().begin();
    TextBuilder joined;
    for (const std::string_view head : heads.data<std::string_view>()) {
      joined.text().append(head).append(*tail++);
      joined.end_string();
    }
    outputs[0] = std::move(joined).finish(shape);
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

/// Maps each letter, with a table for ASCII. A null mapping leaves the text as it is.
class CaseChange {
 public:
  explicit CaseChange(CaseMapping mapping) : mapping_(mapping) {
    for (char32_t letter = 0; mapping != nullptr && letter < ascii_.size(); ++letter)
      ascii_[letter] = static_cast<char>(mapping(letter));
  }

  explicit operator bool() const { return mapping_ != nullptr; }

  void append(std::string_view text, std::string& result) const {
    if (mapping_ == nullptr) {
      result += text;
    } else if (is_ascii(text)) {
      result += text;
      for (char& letter : std::span(result).last(text.size()))
        letter = ascii_[static_cast<std::uint8_t>(letter)];
    } else {
      std::u32string letters = decode_utf8(text);
      std::ranges::transform(letters, letters.begin(), mapping_);
      result += encode_utf8(letters);
    }
  }

 private:
  CaseMapping mapping_;
  std::array<char, 128> ascii_{};
};

class StringNormalizer final : public EagerOp {
 public:
  explicit StringNormalizer(const Attributes& attributes)
      : StringNormalizer(attributes, attributes.get<std::vector<std::string>>("stopwords", {})) {
    const auto locale = attributes.get<std::string>("locale", "");
    if ((change_ || fold_) && (locale.starts_with("tr") || locale.starts_with("az"))) {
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
    TextBuilder kept;
    std::string word;
    for (const std::string_view text : inputs[0].data<std::string_view>()) {
      word.clear();
      fold_.append(text, word);
      if (stop_words_.find(word) < stop_words_.size()) continue;
      change_.append(text, kept.text());
      kept.end_string();
    }
    if (kept.count() == 0) kept.end_string();
    Shape shape = inputs[0].shape();
    shape.back() = kept.count();
    return {std::move(kept).finish(shape)};
  }

 private:
  StringNormalizer(const Attributes& attributes, const std::vector<std::string>& stop_words)
      : change_(choice<CaseMapping>(attributes, "case_change_action",
                                    {{"NONE", nullptr}, {"LOWER", to_lower}, {"UPPER", to_upper}})),
        fold_(stop_words.empty() || flag(attributes, "is_case_sensitive") ? nullptr : fold_case),
        stop_words_(folded(stop_words)) {}

  Tensor folded(const std::vector<std::string>& words) const {
    TextBuilder result;
    for (const std::string& word : words) {
      fold_.append(word, result.text());
      result.end_string();
    }
    return std::move(result).finish({std::ssize(words)});
  }

  CaseChange change_;
  CaseChange fold_;
  Lookup stop_words_;  // Folded.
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

  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override {
    const Texts texts = inputs[0].data<std::string_view>();
    const std::span<bool> matches = outputs[0].data<bool>();
    // Each stretch builds its own automaton, so they had better be few.
    workers.share(std::ssize(texts), 8, [&](int64_t begin, int64_t end) {
      Regex::Matcher matcher(regex_);
      for (int64_t i = begin; i < end; ++i) matches[i] = matcher.matches(texts[i]);
    });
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
