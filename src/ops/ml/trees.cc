#include "ops/ml/trees.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "ops/elements.h"
#include "ops/ml/forest.h"
#include "ops/ml/lookup.h"
#include "ops/ml/predictor.h"
#include "ops/rules.h"

namespace ferrule::ops {
namespace {

/// Reads lists that have an element for each node, or for each vote.
class ParallelLists {
 public:
  ParallelLists(const Attributes& attributes, std::string_view first)
      : attributes_(attributes), size_(attributes.require<Shape>(first).size()) {}

  std::size_t size() const { return size_; }

  Shape integers(std::string_view name) const {
    Shape values = attributes_.require<Shape>(name);
    expect_list_size(name, values.size(), size_);
    return values;
  }

  Shape integers_or_zeros(std::string_view name) const {
    return find_list(attributes_, {name}) ? integers(name) : Shape(size_);
  }

  std::vector<double> reals(std::string_view name) const {
    std::vector<double> values = real_list(attributes_, name);
    expect_list_size(name, values.size(), size_);
    return values;
  }

 private:
  const Attributes& attributes_;
  std::size_t size_;
};

/// The nodes, with the parts that both encodings have in common.
std::vector<Trees::Node> tests_of_nodes(const ParallelLists& lists, std::string_view values_name) {
  const Shape features = lists.integers("nodes_featureids");
  const Shape missing = lists.integers_or_zeros("nodes_missing_value_tracks_true");
  const std::vector<double> values = lists.reals(values_name);
  std::vector<Trees::Node> nodes;
  nodes.reserve(lists.size());
  for (std::size_t i = 0; i < lists.size(); ++i) {
    nodes.push_back(
        {.missing_is_true = missing[i] != 0, .feature = features[i], .value = values[i]});
  }
  return nodes;
}

Trees::Mode named_mode(std::string_view name) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"});
  if (name == "LEAF") return Trees::Mode::Leaf;
  const auto index = std::ranges::find(kNames, name) - kNames.begin();
  if (index == std::ssize(kNames)) invalid("attribute \"nodes_modes\": \"{}\" is no mode", name);
  return static_cast<Trees::Mode>(index);
}

/// Finds nodes by the id of their tree and their own.
class NodeIds {
 public:
  NodeIds(const Shape& trees, const Shape& nodes) {
    ids_.reserve(nodes.size());
    for (std::size_t i = 0; i < nodes.size(); ++i) ids_.push_back({{trees[i], nodes[i]}, i});
    if (!std::ranges::is_sorted(ids_)) std::ranges::sort(ids_);
    const auto twice = std::ranges::adjacent_find(ids_, {}, &Entry::first);
    if (twice != ids_.end())
      invalid("tree {} has node {} twice", twice->first.first, twice->first.second);
  }

  std::size_t find(int64_t tree, int64_t node) const {
    const Id id{tree, node};
    const auto found = std::ranges::lower_bound(ids_, id, {}, &Entry::first);
    if (found == ids_.end() || found->first != id) invalid("tree {} has no node {}", tree, node);
    return found->second;
  }

 private:
  using Id = std::pair<int64_t, int64_t>;
  using Entry = std::pair<Id, std::size_t>;
  std::vector<Entry> ids_;
};

/// Each tree starts at the first of its nodes that is no child.
std::vector<std::size_t> find_roots(const std::vector<Trees::Node>& nodes, const Shape& tree_ids) {
  std::vector<bool> is_child(nodes.size());
  for (const Trees::Node& node : nodes) {
    if (node.mode != Trees::Mode::Leaf) is_child[node.if_true] = is_child[node.if_false] = true;
  }
  std::map<int64_t, std::size_t> by_tree;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    std::size_t& root = by_tree.try_emplace(tree_ids[i], i).first->second;
    if (is_child[root]) root = i;
  }
  std::vector<std::size_t> roots;
  for (const auto& [tree, root] : by_tree) roots.push_back(root);
  return roots;
}

/// The older encoding. The attributes of the votes start with `prefix`.
Trees read_trees_by_ids(const Attributes& attributes, std::string_view prefix) {
  const ParallelLists nodes(attributes, "nodes_treeids");
  const Shape tree_ids = nodes.integers("nodes_treeids");
  const NodeIds ids(tree_ids, nodes.integers("nodes_nodeids"));
  const Shape if_true = nodes.integers("nodes_truenodeids");
  const Shape if_false = nodes.integers("nodes_falsenodeids");
  const auto modes = attributes.require<std::vector<std::string>>("nodes_modes");
  expect_list_size("nodes_modes", modes.size(), nodes.size());
  Trees trees{tests_of_nodes(nodes, "nodes_values")};
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    Trees::Node& node = trees.nodes[i];
    node.mode = named_mode(modes[i]);
    if (node.mode == Trees::Mode::Leaf) continue;
    node.if_true = ids.find(tree_ids[i], if_true[i]);
    node.if_false = ids.find(tree_ids[i], if_false[i]);
  }
  trees.roots = find_roots(trees.nodes, tree_ids);

  const ParallelLists votes(attributes, format("{}_ids", prefix));
  const Shape targets = votes.integers(format("{}_ids", prefix));
  const Shape in_tree = votes.integers(format("{}_treeids", prefix));
  const Shape at_node = votes.integers(format("{}_nodeids", prefix));
  const std::vector<double> weights = votes.reals(format("{}_weights", prefix));
  for (std::size_t i = 0; i < votes.size(); ++i) {
    trees.votes.push_back({ids.find(in_tree[i], at_node[i]), targets[i], weights[i]});
  }
  return trees;
}

std::size_t index_below(int64_t index, std::size_t count, std::string_view name) {
  if (static_cast<std::uint64_t>(index) >= count) {
    invalid("attribute \"{}\": expected 0 to {}, got {}", name, static_cast<int64_t>(count) - 1,
            index);
  }
  return index;
}

/// TreeEnsemble's encoding, which has the leaves apart from the branches.
Trees read_trees_by_position(const Attributes& attributes) {
  const ParallelLists nodes(attributes, "nodes_featureids");
  const ParallelLists leaves(attributes, "leaf_targetids");
  Trees trees{tests_of_nodes(nodes, "nodes_splits")};
  const Shape modes = widen<int64_t>(attributes.require<Tensor>("nodes_modes"));
  expect_list_size("nodes_modes", modes.size(), nodes.size());
  const std::vector<double> members = real_list(attributes, "membership_values");
  auto next = members.begin();
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    Trees::Node& node = trees.nodes[i];
    node.mode = static_cast<Trees::Mode>(
        index_below(modes[i], static_cast<std::size_t>(Trees::Mode::Leaf), "nodes_modes"));
    if (node.mode != Trees::Mode::Member) continue;
    if (next == members.end()) invalid("attribute \"membership_values\" has no set for node {}", i);
    const auto end = std::find_if(next, members.end(), is_nan<double>);
    node.members.assign(next, end);
    next = end == members.end() ? end : end + 1;
  }
  const auto link = [&](std::size_t Trees::Node::* child, std::string_view ids,
                        std::string_view kinds) {
    const Shape indices = nodes.integers(ids);
    const Shape is_leaf = nodes.integers(kinds);
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      trees.nodes[i].*child = is_leaf[i] != 0
                                  ? nodes.size() + index_below(indices[i], leaves.size(), ids)
                                  : index_below(indices[i], nodes.size(), ids);
    }
  };
  link(&Trees::Node::if_true, "nodes_truenodeids", "nodes_trueleafs");
  link(&Trees::Node::if_false, "nodes_falsenodeids", "nodes_falseleafs");
  for (const int64_t root : attributes.require<Shape>("tree_roots")) {
    trees.roots.push_back(index_below(root, nodes.size(), "tree_roots"));
  }

  const Shape targets = leaves.integers("leaf_targetids");
  const std::vector<double> weights = leaves.reals("leaf_weights");
  trees.nodes.resize(nodes.size() + leaves.size());
  for (std::size_t i = 0; i < leaves.size(); ++i)
    trees.votes.push_back({nodes.size() + i, targets[i], weights[i]});
  return trees;
}

/// The scores of a forest, and a base value for each target.
class TreeModel : public Predictor {
 public:
  TreeModel(PostTransform transform, Tensor labels, Forest forest, std::vector<double> bases)
      : Predictor(transform, std::move(labels)),
        forest_(std::move(forest)),
        bases_(std::move(bases)) {
    if (!bases_.empty()) expect_list_size("base_values", bases_.size(), forest_.targets());
  }

 protected:
  void check_features(int64_t features) const final {
    if (features < forest_.features()) {
      invalid("expected at least {} features, got {}", forest_.features(), features);
    }
  }

  int64_t scores_per_row() const final { return forest_.targets(); }

  void predict(const Batch& batch) const override {
    forest_.score(batch.x, batch.rows, batch.scores);
    for (int64_t row = 0; row < batch.rows; ++row) {
      for (std::size_t i = 0; i < bases_.size(); ++i)
        batch.scores[(row * bases_.size()) + i] += bases_[i];
    }
  }

 private:
  Forest forest_;
  std::vector<double> bases_;
};

class TreeEnsemble final : public TreeModel {
 public:
  using TreeModel::TreeModel;

  std::string_view name() const override { return "ai.onnx.ml.TreeEnsemble"; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    return expect_type(inputs[0], Types::Float, "input");
  }
};

class TreeEnsembleRegressor final : public TreeModel {
 public:
  using TreeModel::TreeModel;

  std::string_view name() const override { return "ai.onnx.ml.TreeEnsembleRegressor"; }
};

class TreeEnsembleClassifier final : public TreeModel {
 public:
  /// Of two classes, converters write one score, which speaks for the second. It is a probability,
  /// or a margin whose sign decides.
  enum class Scores : std::uint8_t { PerClass, Probability, Margin };

  TreeEnsembleClassifier(PostTransform transform, Tensor labels, Forest forest,
                         std::vector<double> bases, Scores scores)
      : TreeModel(transform, std::move(labels), std::move(forest), std::move(bases)),
        scores_(scores) {}

  std::string_view name() const override { return "ai.onnx.ml.TreeEnsembleClassifier"; }

 private:
  void predict(const Batch& batch) const override {
    TreeModel::predict(batch);
    for (int64_t row = 0; scores_ != Scores::PerClass && row < batch.rows; ++row) {
      // Rounded, so that an even vote is a tie although its weights were rounded too.
      const double second = static_cast<float>(batch.scores[(2 * row) + 1]);
      batch.scores[2 * row] = scores_ == Scores::Probability ? 1 - second : -second;
    }
    choose_highest(batch);
  }

  Scores scores_;
};

/// Without the attribute, as many as get votes.
int64_t target_count(const Attributes& attributes, const Trees& trees) {
  int64_t last = 0;
  for (const Trees::Vote& vote : trees.votes) last = std::max(last, vote.target);
  return bounded(attributes, "n_targets", 1, checked_add(last, 1));
}

}  // namespace

OpPtr make_tree_ensemble(const Attributes& attributes) {
  const Trees trees = read_trees_by_position(attributes);
  const auto option = [&](std::string_view name, int64_t fallback, auto last) {
    return static_cast<decltype(last)>(
        index_below(attributes.get(name, fallback), static_cast<std::size_t>(last) + 1, name));
  };
  return std::make_shared<TreeEnsemble>(option("post_transform", 0, PostTransform::Probit),
                                        Tensor(),
                                        Forest(trees, target_count(attributes, trees),
                                               option("aggregate_function", 1, Aggregate::Max)),
                                        std::vector<double>());
}

OpPtr make_tree_ensemble_regressor(const Attributes& attributes) {
  const Trees trees = read_trees_by_ids(attributes, "target");
  const auto aggregate = choice<Aggregate>(attributes, "aggregate_function",
                                           {{"SUM", Aggregate::Sum},
                                            {"AVERAGE", Aggregate::Average},
                                            {"MIN", Aggregate::Min},
                                            {"MAX", Aggregate::Max}});
  return std::make_shared<TreeEnsembleRegressor>(
      named_post_transform(attributes), Tensor(),
      Forest(trees, target_count(attributes, trees), aggregate),
      real_list(attributes, "base_values"));
}

OpPtr make_tree_ensemble_classifier(const Attributes& attributes) {
  using Scores = TreeEnsembleClassifier::Scores;
  Trees trees = read_trees_by_ids(attributes, "class");
  const Tensor labels = require_list(attributes, {"classlabels_strings", "classlabels_int64s"});
  const PostTransform transform = named_post_transform(attributes);
  std::vector<double> bases = real_list(attributes, "base_values");
  const auto all_vote_for = [&](int64_t target) {
    return std::ranges::count(trees.votes, target, &Trees::Vote::target) == std::ssize(trees.votes);
  };
  Scores scores = Scores::PerClass;
  if (labels.size() == 2 && (all_vote_for(0) || all_vote_for(1))) {
    if (bases.size() == 1 || (bases.size() == 2 && all_vote_for(0))) bases = {0, bases[0]};
    bool is_margin = transform != PostTransform::None && transform != PostTransform::Probit;
    for (Trees::Vote& vote : trees.votes) {
      vote.target = 1;
      is_margin = is_margin || vote.weight < 0;
    }
    scores = is_margin ? Scores::Margin : Scores::Probability;
  }
  return std::make_shared<TreeEnsembleClassifier>(transform, labels,
                                                  Forest(trees, std::ssize(labels), Aggregate::Sum),
                                                  std::move(bases), scores);
}

}  // namespace ferrule::ops
