// Damaged and hostile .ort models. tests/clients runs those that ONNX Runtime itself wrote.
#include <cstring>
#include <map>
#include <variant>

#include "client.h"

namespace ferrule::ort {
namespace {

/// A piece of a FlatBuffer, with all that it refers to. An offset to it leads to `entry`.
struct Flat {
  template <class T>
  void append(T number) {
    bytes.append(reinterpret_cast<const char*>(&number), sizeof number);
  }

  /// Appends `child`, and points the `count` offsets from `position` on at it.
  void link(size_t position, const Flat& child, size_t count = 1) {
    for (; count != 0; --count, position += 4) {
      const auto offset = static_cast<uint32_t>(bytes.size() + child.entry - position);
      std::memcpy(&bytes[position], &offset, 4);
    }
    bytes += child.bytes;
  }

  std::string bytes;
  size_t entry = 0;
};

Flat flat_text(const std::string& text) {
  Flat flat;
  flat.append(static_cast<uint32_t>(text.size()));
  flat.bytes += text;
  return flat;
}

/// A vector that holds `item` so many times.
Flat flat_list(const Flat& item, uint32_t count = 1) {
  Flat flat;
  flat.append(count);
  flat.bytes.append(size_t{4} * count, '\0');
  flat.link(4, item, count);
  return flat;
}

Flat flat_table(const std::map<int, std::variant<int64_t, Flat>>& fields) {
  const int count = fields.rbegin()->first + 1;
  Flat flat = {.entry = 4 + size_t{2} * count};
  flat.append(static_cast<uint16_t>(flat.entry));
  flat.append(static_cast<uint16_t>(4 + 8 * count));
  for (int i = 0; i < count; ++i) flat.append<uint16_t>(fields.contains(i) ? 4 + 8 * i : 0);
  flat.append(static_cast<int32_t>(flat.entry));
  for (int i = 0; i < count; ++i) {
    flat.append(fields.contains(i) && fields.at(i).index() == 0 ? std::get<0>(fields.at(i)) : 0);
  }
  for (const auto& [i, field] : fields) {
    if (field.index() == 1) flat.link(flat.entry + 4 + size_t{8} * i, std::get<1>(field));
  }
  return flat;
}

Bytes ort_model(const Flat& graph, const std::string& version = "6") {
  const Flat model = flat_table({{0, 8}, {1, flat_list(flat_table({{1, 18}}))}, {7, graph}});
  Flat file = {"....ORTM"};
  file.link(0, flat_table({{0, flat_text(version)}, {1, model}}));
  const auto bytes = std::as_bytes(std::span(file.bytes));
  return {bytes.begin(), bytes.end()};
}

/// y = LeakyRelu(x), with a slope of 0.5.
Flat leaky_graph(int64_t node_kind = 0) {
  const Flat type = flat_table({{1, 1}, {2, flat_table({{0, 1}})}});
  Flat values;
  values.append(uint32_t{2});
  values.append(uint64_t{0});
  values.link(4, flat_table({{0, flat_text("x")}, {2, type}}));
  values.link(8, flat_table({{0, flat_text("y")}, {2, type}}));
  const Flat x = flat_list(flat_text("x"));
  const Flat y = flat_list(flat_text("y"));
  const Flat slope = flat_table({{0, flat_text("alpha")}, {2, 1}, {3, 0x3F000000}});
  const Flat node = flat_table(
      {{5, flat_text("LeakyRelu")}, {6, node_kind}, {8, x}, {9, y}, {10, flat_list(slope)}});
  return flat_table({{1, values}, {2, flat_list(node)}, {5, x}, {6, y}});
}

/// Each graph has `copies` nodes, whose body is the next.
Flat nested_graphs(int depth, uint32_t copies) {
  Flat graph = flat_table({{3, 0}});
  for (int i = 0; i < depth; ++i) {
    const Flat node = flat_table({{10, flat_list(flat_table({{2, 5}, {7, graph}}))}});
    graph = flat_table({{2, flat_list(node, copies)}});
  }
  return graph;
}

std::string outcome_of_load(const Bytes& model) {
  OrtSession* session = nullptr;
  OrtStatus* const status =
      api().CreateSessionFromArray(new_env(), model.data(), model.size(), nullptr, &session);
  api().ReleaseSession(session);
  return outcome(status);
}

TEST(OrtFormat, Runs) {
  EXPECT_THAT(elements(run(load(ort_model(leaky_graph())), list_of({-4, 4}))), ElementsAre(-2, 4));
}

TEST(OrtFormat, SaysWhatItCannotRead) {
  EXPECT_THAT(outcome_of_load(ort_model(leaky_graph(), "7")), HasSubstr("4, 5 or 6"));
  EXPECT_THAT(outcome_of_load(ort_model(leaky_graph(1))), HasSubstr("compiled for a provider"));
  EXPECT_THAT(outcome_of_load(ort_model(nested_graphs(40, 1))), HasSubstr("nests more than 32"));
  EXPECT_THAT(outcome_of_load(ort_model(nested_graphs(30, 8))), HasSubstr("repeat without end"));
}

TEST(OrtFormat, SurvivesEveryCutAndEveryDamagedByte) {
  const Bytes model = ort_model(leaky_graph());
  for (size_t i = 8; i < model.size(); ++i) {
    const Bytes cut(model.begin(), model.begin() + static_cast<std::ptrdiff_t>(i));
    ASSERT_THAT(outcome_of_load(cut), HasSubstr("cut short")) << i;
    for (const std::byte flip : {std::byte{1}, std::byte{0xFF}}) {
      Bytes damaged = model;
      damaged[i] ^= flip;
      ASSERT_THAT(outcome_of_load(damaged), ::testing::Not(::testing::StartsWith("1 "))) << i;
    }
  }
}

}  // namespace
}  // namespace ferrule::ort
