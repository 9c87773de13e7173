#include "ops/text/tokenizer.h"

#include <algorithm>

#include "ops/rules.h"
#include "ops/text/regex.h"
#include "ops/text/text_builder.h"
#include "ops/text/unicode.h"

namespace ferrule::ops {
namespace {

class Tokenizer final : public EagerOp {
 public:
  explicit Tokenizer(const Attributes& attributes)
      : marks_(attributes.require<int64_t>("mark") != 0),
        padding_(attributes.require<std::string>("pad_value")),
        shortest_(bounded(attributes, "mincharnum", 1)) {
    std::vector<std::string> patterns = attributes.get<std::vector<std::string>>("separators", {});
    separates_ = !patterns.empty();
    if (!separates_) patterns = {attributes.get<std::string>("tokenexp", "")};
    if (!separates_ && patterns[0].empty())
      invalid("expected the attribute \"separators\" or \"tokenexp\"");
    if (patterns.size() == 1 && patterns[0] == (separates_ ? "" : ".")) {
      if (shortest_ > 1)
        invalid("attribute \"mincharnum\": expected 1 for single characters, got {}", shortest_);
      separates_ = false;
      patterns = {"(?s)."};
    }
    in_context([&] { return format("attribute \"{}\"", separates_ ? "separators" : "tokenexp"); },
               [&] {
                 for (const std::string& pattern : patterns) regexes_.emplace_back(pattern);
               });
  }

  std::string_view name() const override { return "com.microsoft.Tokenizer"; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    if (inputs[0] != DataType::String) invalid("expected strings, got {}", describe(inputs[0]));
    return DataType::String;
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    if (inputs[0]->rank() != 1) expect_rank(inputs[0], 2, "input");
    outputs[0].shape.emplace(inputs[0]->dims()).push_back(Dim::unknown());
  }

  std::vector<Tensor> run(Inputs inputs, std::size_t /*outputs*/,
                          const Workers& /*workers*/) const override {
    std::vector<Regex::Matcher> matchers(regexes_.begin(), regexes_.end());
    std::vector<std::u32string> texts;
    texts.reserve(inputs[0].size());  // The tokens are views of them.
    std::vector<Tokens> rows;
    std::size_t most = 0;
    for (const std::string_view text : inputs[0].data<std::string_view>()) {
      Tokens& row = rows.emplace_back(1, texts.emplace_back(decode_utf8(text)));
      for (Regex::Matcher& matcher : matchers) row = cut(row, matcher);
      most = std::max(most, row.size());
    }
    Shape shape = inputs[0].shape();
    shape.push_back(static_cast<int64_t>(most + (marks_ && most > 0 ? 2 : 0)));
    if (element_count(shape) == 0) return {Tensor(DataType::String, shape)};

    TextBuilder result;
    const auto add = [&](std::string_view token) {
      result.text() += token;
      result.end_string();
    };
    for (const Tokens& row : rows) {
      if (marks_) add("\x02");
      for (const std::u32string_view token : row) add(encode_utf8(token));
      if (marks_) add("\x03");
      for (std::size_t i = row.size(); i < most; ++i) add(padding_);
    }
    return {std::move(result).finish(shape)};
  }

 private:
  using Tokens = std::vector<std::u32string_view>;

  /// The matches in each part, or what lies between them. An empty separator takes a character.
  Tokens cut(const Tokens& parts, Regex::Matcher& matcher) const {
    Tokens tokens;
    for (const std::u32string_view text : parts) {
      const auto keep = [&](std::size_t begin, std::size_t end) {
        if (end < begin + shortest_) return false;
        tokens.push_back(text.substr(begin, end - begin));
        return true;
      };
      std::size_t rest = 0;
      matcher.search(text, [&](std::size_t begin, std::size_t end) {
        if (!separates_) return keep(begin, end) ? end : begin + 1;
        keep(rest, begin);
        return rest = std::max(end, begin + 1);
      });
      if (separates_) keep(rest, text.size());
    }
    return tokens;
  }

  bool marks_;
  std::string padding_;
  std::size_t shortest_;
  bool separates_ = false;
  std::vector<Regex> regexes_;
};

}  // namespace

OpPtr make_tokenizer(const Attributes& attributes) {
  return std::make_shared<Tokenizer>(attributes);
}

}  // namespace ferrule::ops
