#include "vision/document.h"

#include <third_party/yaml.h>

#include <algorithm>
#include <map>
#include <memory>
#include <new>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/errors.h"

namespace ferrule::vision {
namespace {

/// Makes a Document of a parser's events, and keeps to the limits.
class DocumentBuilder {
 public:
  /// A copy of `value` becomes the next item.
  void add(const Document& value) {
    charge(value, open_.size());
    open_.back().items.push_back(value);
  }

  void open(Document::Kind kind) {
    charge({}, open_.size());
    open_.push_back({kind});
  }

  void close() {
    open_[open_.size() - 2].items.push_back(std::move(open_.back()));
    open_.pop_back();
  }

  /// A copy of the item that was last added or closed.
  Document last() {
    charge(open_.back().items.back(), open_.size());
    return open_.back().items.back();
  }

  Document result() && {
    std::vector<Document>& documents = open_.front().items;
    std::erase_if(documents, [](const Document& each) {  // Such as after a last "---".
      return each.kind == Document::Kind::Scalar && each.text.empty();
    });
    if (documents.size() > 1) invalid("expected one document, got {}", documents.size());
    return documents.empty() ? Document() : std::move(documents.front());
  }

 private:
  void charge(const Document& value, std::size_t depth) {
    constexpr std::size_t kDeepest = 64;
    constexpr std::size_t kMostValues = 1 << 20;
    constexpr std::size_t kBytesPerValue = 64;
    if (depth > kDeepest) invalid("expected values nested at most {} deep", kDeepest);
    values_ += 1 + value.text.size() / kBytesPerValue;
    if (values_ > kMostValues) {
      invalid("expected at most {} values, with those that aliases repeat", kMostValues);
    }
    for (const Document& item : value.items) charge(item, depth + 1);
  }

  std::vector<Document> open_ = {Document()};  ///< The first holds the whole documents.
  std::size_t values_ = 0;
};

/// nlohmann's own tree would drop a repeated key, and has no limit to its depth.
struct JsonEvents {
  bool null() { return string("null"); }
  bool boolean(bool value) { return string(value ? "true" : "false"); }
  bool number_integer(std::int64_t value) { return string(std::to_string(value)); }
  bool number_unsigned(std::uint64_t value) { return string(std::to_string(value)); }
  bool number_float(double, const std::string& text) { return string(text); }
  bool key(const std::string& text) { return string(text); }
  bool string(const std::string& text) { return builder.add({.text = text}), true; }
  bool start_object(std::size_t) { return builder.open(Document::Kind::Map), true; }
  bool start_array(std::size_t) { return builder.open(Document::Kind::List), true; }
  bool end_object() { return builder.close(), true; }
  bool end_array() { return builder.close(), true; }
  bool binary(const nlohmann::json::binary_t&) { return false; }
  bool parse_error(std::size_t, const std::string&, const std::exception&) { return false; }

  DocumentBuilder builder;
};

/// A Python literal is YAML, once its strings are in double quotes and a space follows each colon.
std::string python_as_yaml(std::string_view literal) {
  std::string yaml;
  char quote = 0;
  for (std::size_t i = 0; i < literal.size(); ++i) {
    const char c = literal[i];
    if (quote == 0 ? c == '\'' || c == '"' : c == quote) {
      quote = quote == 0 ? c : '\0';
      yaml += '"';
    } else if (quote != 0 && c == '\\' && i + 1 < literal.size()) {
      // Python keeps the backslash of an escape that it does not know.
      const char escaped = literal[++i];
      const bool is_shared = std::string_view("\\\"/abfnrtvxuU").find(escaped) != literal.npos;
      yaml += escaped == '\'' ? "" : is_shared ? "\\" : "\\\\";
      yaml += escaped;
    } else if (quote == 0 && (literal.substr(i, 2) == "u'" || literal.substr(i, 2) == "u\"")) {
      continue;  // As Python 2 wrote strings.
    } else if (quote == 0 && c == '#') {
      i = std::min(literal.size(), literal.find_first_of("\r\n", i)) - 1;
    } else {
      if (c == '"') yaml += '\\';
      yaml += c;
      if (quote == 0 && c == ':') yaml += ' ';
    }
  }
  return yaml;
}

[[noreturn]] void refuse_yaml(const yaml_parser_t& parser) {
  if (parser.error == YAML_MEMORY_ERROR) throw std::bad_alloc();
  if (parser.error == YAML_READER_ERROR) {
    invalid("byte {}: {}", parser.problem_offset, parser.problem);
  }
  if (parser.error == YAML_SCANNER_ERROR && *parser.buffer.pointer == '\t') {
    invalid("line {}: expected spaces, got a tab", parser.problem_mark.line + 1);
  }
  const std::string context = parser.context == nullptr ? ""
                                                        : format(" {} from line {}", parser.context,
                                                                 parser.context_mark.line + 1);
  invalid("line {}: {}{}", parser.problem_mark.line + 1, parser.problem, context);
}

std::string anchor_name(const yaml_char_t* anchor) {
  return anchor == nullptr ? "" : reinterpret_cast<const char*>(anchor);
}

}  // namespace

const Document* Document::find(std::string_view key) const {
  for (std::size_t end = kind == Kind::Map ? items.size() : 0; end > 0; end -= 2) {
    if (items[end - 2].text == key) return &items[end - 1];
  }
  return nullptr;
}

Document parse_yaml(std::string_view text) {
  if (text.empty()) return {};
  yaml_parser_t parser;
  if (yaml_parser_initialize(&parser) == 0) throw std::bad_alloc();
  const std::unique_ptr<yaml_parser_t, void (*)(yaml_parser_t*)> parser_owner(&parser,
                                                                              yaml_parser_delete);
  yaml_parser_set_input_string(&parser, reinterpret_cast<const yaml_char_t*>(text.data()),
                               text.size());

  // libyaml's own tree has no limit to its depth, and takes quadratic time over a deep one.
  DocumentBuilder builder;
  std::map<std::string, Document> anchored;
  std::vector<std::string> open_anchors;
  const auto anchor_last = [&](const std::string& name) {
    if (!name.empty()) anchored[name] = builder.last();
  };
  while (true) {
    yaml_event_t event;
    if (yaml_parser_parse(&parser, &event) == 0) refuse_yaml(parser);
    const std::unique_ptr<yaml_event_t, void (*)(yaml_event_t*)> event_owner(&event,
                                                                             yaml_event_delete);
    switch (event.type) {
      case YAML_SCALAR_EVENT: {
        const auto& scalar = event.data.scalar;
        builder.add({.text = {reinterpret_cast<const char*>(scalar.value), scalar.length}});
        anchor_last(anchor_name(scalar.anchor));
        break;
      }
      case YAML_ALIAS_EVENT: {
        const std::string name = anchor_name(event.data.alias.anchor);
        if (!anchored.contains(name)) {
          invalid("line {}: found no anchor for the alias *{}", event.start_mark.line + 1, name);
        }
        builder.add(anchored[name]);
        break;
      }
      case YAML_SEQUENCE_START_EVENT:
        builder.open(Document::Kind::List);
        open_anchors.push_back(anchor_name(event.data.sequence_start.anchor));
        break;
      case YAML_MAPPING_START_EVENT:
        builder.open(Document::Kind::Map);
        open_anchors.push_back(anchor_name(event.data.mapping_start.anchor));
        break;
      case YAML_SEQUENCE_END_EVENT:
      case YAML_MAPPING_END_EVENT:
        builder.close();
        anchor_last(open_anchors.back());
        open_anchors.pop_back();
        break;
      case YAML_STREAM_END_EVENT:
        return std::move(builder).result();
      default:
        break;
    }
  }
}

Document parse_literal(std::string_view text) {
  JsonEvents json;
  if (nlohmann::json::sax_parse(text, &json)) return std::move(json.builder).result();
  return parse_yaml(python_as_yaml(text));
}

}  // namespace ferrule::vision
