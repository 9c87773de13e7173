#include <algorithm>
#include <array>
#include <cmath>
#include <unordered_map>
#include <unordered_set>
#include <variant>

#include "onnx/nchwc.h"

namespace ferrule::onnx {
namespace {

constexpr std::string_view kBlockedDomain = "com.microsoft.nchwc.";

/// Counts for and against, which are equally likely unless what they test is true.
struct SignTest {
  void add(double vote) {
    ayes += static_cast<int>(vote > 0);
    noes += static_cast<int>(vote < 0);
  }

  /// By five standard deviations.
  bool passes() const { return ayes - noes > 5 * std::sqrt(ayes + noes); }

  double ayes = 0;
  double noes = 0;
};

/// What a model shows of its block size.
class BlockEvidence {
 public:
  explicit BlockEvidence(const GraphProto& graph) {
    add_weights(graph);
    for_each_node(graph.nodes, [&](const NodeProto& node) { add_node(node); });
  }

  std::optional<int64_t> block_size(TensorReader& reader) const {
    if (proven_) return proven_;
    SignTest eight;
    SignTest sixteen;
    for (const TensorProto* filters : filters_) vote(reader.read(*filters), eight, sixteen);
    if (eight.passes() == sixteen.passes()) return std::nullopt;
    return eight.passes() ? 8 : 16;
  }

 private:
  void add_weights(const GraphProto& graph) {
    for (const TensorProto& weight : graph.initializers) weights_[weight.name] = &weight;
  }

  /// ONNX Runtime saves the nodes in an order in which they can run.
  void add_node(const NodeProto& node) {
    for (const AttributeProto& attribute : node.attributes) {
      if (attribute.graph) add_weights(*attribute.graph);
    }
    if (node.inputs.empty() || node.outputs.empty()) return;
    const bool reads_blocks = blocked_.contains(node.inputs[0]);
    const bool is_own = node.type.starts_with(kBlockedDomain);
    if (is_own ? !node.type.ends_with(".ReorderOutput") : reads_blocks)
      blocked_.insert(node.outputs[0]);
    if (is_own && node.type.ends_with(".ReorderOutput")) add_padding(node);
    if (!is_own || !node.type.ends_with(".Conv") || node.inputs.size() < 2) return;
    const auto found = weights_.find(node.inputs[1]);
    if (found == weights_.end() || found->second->shape.size() != 4) return;

    const Shape& shape = found->second->shape;
    if (shape[1] >= 8 && shape[1] < 16) proven_ = reads_blocks ? 8 : 16;
    if (shape[0] % 16 != 0 || (shape[1] > 16 && shape[1] % 16 != 0)) proven_ = 8;
    if (found->second->type == DataType::Float32) filters_.insert(found->second);
    channels_[node.outputs[0]] = shape[0];
  }

  /// Less than one block is added to a convolution's channels, and cut off again.
  void add_padding(const NodeProto& reorder) {
    const auto padded = channels_.find(reorder.inputs[0]);
    const auto attribute = std::ranges::find(reorder.attributes, "channels", &AttributeProto::name);
    if (padded == channels_.end() || attribute == reorder.attributes.end()) return;
    const auto* kept = attribute->value ? std::get_if<int64_t>(&*attribute->value) : nullptr;
    if (kept != nullptr && padded->second >= 8 && *kept <= padded->second - 8)
      proven_ = proven_.value_or(16);
  }

  /// Training leaves some filters larger than others, in all their elements. Take the elements of
  /// 16 filters in rows of 8. In blocks of 8, each column holds one filter in the first half of the
  /// rows and another in the second. In blocks of 16, the two take turns. So a column's size, over
  /// its neighbour's, changes either between the halves or between even and odd rows.
  static void vote(const Tensor& filters, SignTest& eight, SignTest& sixteen) {
    if (filters.size() == 0) return;
    const int64_t rows = 2 * std::ssize(filters) / filters.shape()[0];
    for (auto rest = filters.data<float>(); !rest.empty();) {
      std::array<std::array<double, 8>, 4> sums{};  // Even and odd rows of each half.
      for (int64_t row = 0; row < rows; ++row, rest = rest.subspan(8)) {
        for (std::size_t column = 0; column < 8; ++column)
          sums[(2 * (2 * row / rows)) + (row % 2)][column] += std::abs(rest[column]);
      }
      for (std::size_t column = 0; column < 8; column += 2) {
        std::array<double, 4> ratio{};
        std::ranges::transform(sums, ratio.begin(),
                               [&](const auto& sum) { return sum[column] / sum[column + 1]; });
        if (!std::ranges::all_of(ratio, [](double x) { return std::isnormal(x); })) continue;
        eight.add((ratio[0] - ratio[2]) * (ratio[1] - ratio[3]));
        sixteen.add((ratio[0] - ratio[1]) * (ratio[2] - ratio[3]));
      }
    }
  }

  std::unordered_map<std::string_view, const TensorProto*> weights_;
  std::unordered_set<std::string_view> blocked_;
  std::unordered_map<std::string_view, int64_t> channels_;  // Of each convolution's result.
  std::unordered_set<const TensorProto*> filters_;
  std::optional<int64_t> proven_;  // By a shape that the other size cannot give.
};

void mark_nodes(GraphProto& graph, int64_t block) {
  for (NodeProto& node : graph.nodes) {
    for (AttributeProto& attribute : node.attributes) {
      if (!attribute.graph) continue;
      auto body = std::make_shared<GraphProto>(*attribute.graph);
      mark_nodes(*body, block);
      attribute.graph = std::move(body);
    }
    if (node.type.starts_with(kBlockedDomain))
      node.attributes.push_back({.name = kBlockSize, .value = block});
  }
}

}  // namespace

void mark_block_size(GraphProto& graph, TensorReader& reader) {
  bool has_blocks = false;
  for_each_node(graph.nodes, [&](const NodeProto& node) {
    has_blocks = has_blocks || node.type.starts_with(kBlockedDomain);
  });
  if (!has_blocks) return;
  if (const auto block = BlockEvidence(graph).block_size(reader)) mark_nodes(graph, *block);
}

}  // namespace ferrule::onnx
