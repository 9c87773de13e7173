// Attention for many queries. A task packs a block of keys and values, and takes its queries
// through them a tile at a time, while they are in the cache.
#include <algorithm>

#include "cpu/products/attention_heads.h"
#include "cpu/products/shorten.h"
#include "cpu/simd/reductions.h"

namespace ferrule::cpu {
namespace {

constexpr int64_t kTileQueries = kWholeTiles;
constexpr int64_t kMostTaskTiles = 40;

/// How many keys make a block: their number, or an even share of it that fits the cache.
int64_t block_keys_for(const Heads& heads) {
  constexpr int64_t kBlockFloats = 80'000;
  const int64_t most = std::max<int64_t>(kBlockFloats / (heads.depth + heads.width), 128);
  const int64_t keys = std::max<int64_t>(heads.longest, 1);
  return keys <= most ? keys : round_up(ceil_divide(keys, ceil_divide(keys, most)), 16);
}

/// Past this key a mask of minus infinity, or of the lowest float, leaves these queries nothing.
int64_t unmasked_end(const simd::Routines& simd, simd::Source mask, int64_t queries, int64_t keys) {
  constexpr int64_t kStep = 32;
  int64_t end = 0;
  for (int64_t row = mask.stride == 0 ? 1 : queries; row-- > 0 && end < keys;) {
    float most = std::numeric_limits<float>::lowest();
    int64_t start = round_up(keys, kStep);
    while (start > 0 && most <= std::numeric_limits<float>::lowest()) {
      start -= kStep;
      simd.reductions.fold_rows(simd::Fold::Max, 1, std::min(kStep, keys - start),
                                mask.from(row, start), {&most});
    }
    end = most > -1e30F ? std::max(end, start + kStep) : keys;
  }
  return std::min(end, keys);
}

/// Whether products of such numbers are finite, and nothing beside the lowest float.
bool is_moderate(const simd::Routines& simd, simd::Left matrix, int64_t rows, int64_t columns) {
  if (matrix.column_stride != 1) {
    matrix = matrix.transposed();
    std::swap(rows, columns);
  }
  bool moderate = matrix.column_stride == 1;
  for (int64_t row = 0; moderate && row < rows; ++row) {
    for (const simd::Fold fold : {simd::Fold::Min, simd::Fold::Max}) {
      float extreme = 0;
      simd.reductions.fold_rows(fold, 1, columns, {matrix.from(row).data}, {&extreme});
      moderate &= std::abs(extreme) < 1e9F;
    }
  }
  return moderate;
}

class ManyQueries {
 public:
  ManyQueries(Stream& stream, const Heads& heads, bool allows_shorts)
      : stream_(stream),
        simd_(stream.simd),
        heads_(heads),
        block_keys_(block_keys_for(heads)),
        key_format_(
            format_for_computed(allows_shorts, heads.query_count, heads.depth, block_keys_)),
        value_format_(
            format_for_computed(allows_shorts, heads.query_count, block_keys_, heads.width)),
        tiles_(ceil_divide(heads.query_count, kTileQueries)) {
    // Under a band, a head's tiles differ in their work, so there are more parts to even that out.
    const int64_t wanted = (heads.settings.band.is_limited() ? 16 : 2) * (stream.threads() - 1);
    parts_ = std::clamp(ceil_divide(wanted + 1, heads.count), ceil_divide(tiles_, kMostTaskTiles),
                        tiles_);
  }

  void run() {
    const PackedMatrix keys = key_sizes(block_keys_);
    const PackedMatrix values = value_sizes(block_keys_);
    values_start_ = scratch_to_pack(keys);
    scores_start_ = values_start_ + scratch_to_pack(values);
    working_start_ = scores_start_ + (kTileQueries * skewed(block_keys_));
    const int64_t working =
        std::max({scratch_to_encode(keys, kTileQueries), scratch_to_encode(values, kTileQueries),
                  heads_.scratch_to_widen(block_keys_)});
    stream_.for_each(heads_.count * parts_, working_start_ + working,
                     [&](int64_t index, float* scratch) { attend(index, scratch); });
  }

 private:
  /// Some queries of one head.
  struct Tile {
    int64_t query;
    int64_t queries;
    int64_t begin;  ///< The keys that they may see.
    int64_t end;
    int64_t unmasked_end;
    std::array<simd::RunningSoftmax, kTileQueries> running;
  };

  /// Some keys of one head.
  struct Block {
    int64_t begin;
    int64_t end;
    PackedMatrix keys;
    PackedMatrix values;
  };

  PackedMatrix key_sizes(int64_t keys) const {
    return PackedMatrix::of(simd_, key_format_, heads_.depth, keys);
  }
  PackedMatrix value_sizes(int64_t keys) const {
    return PackedMatrix::of(simd_, value_format_, keys, heads_.width);
  }

  void start(Tile& tile, const Head& head, int64_t index) const {
    tile.query = index * kTileQueries;
    tile.queries = std::min(kTileQueries, heads_.query_count - tile.query);
    std::tie(tile.begin, tile.end) = heads_.seen_by(head, tile.query, tile.queries);
    tile.unmasked_end = tile.end;
    tile.running.fill(head.start);
    if (head.mask.data == nullptr || heads_.settings.band.is_limited() ||
        !(std::abs(heads_.settings.scale) < 1e6F)) {
      return;
    }
    const int64_t end = tile.begin + unmasked_end(simd_, head.mask.from(tile.query, tile.begin),
                                                  tile.queries, tile.end - tile.begin);
    const simd::Left queries{head.queries[tile.query], head.queries.stride};
    if (end < tile.end && is_moderate(simd_, queries, tile.queries, heads_.depth))
      tile.unmasked_end = end;
  }

  void attend(int64_t task, float* scratch) const {
    const Head head = heads_[task / parts_];
    const Stretch part(tiles_, parts_, task % parts_);
    std::array<Tile, kMostTaskTiles> storage;
    const std::span tiles(storage.data(), part.size);
    for (int64_t i = 0; i < part.size; ++i) start(tiles[i], head, part.begin + i);

    // Blocks lie alike for all tasks, so that the number of those changes no result.
    const auto [begin, end] = heads_.seen_by(head, 0, heads_.query_count);
    float* const working = scratch + working_start_;
    for (int64_t key = tiles.front().begin - ((tiles.front().begin - begin) % block_keys_);
         key < tiles.back().end; key += block_keys_) {
      const int64_t count = std::min(block_keys_, end - key);
      const bool is_masked = std::ranges::any_of(tiles, [&](const Tile& tile) {
        return tile.unmasked_end < std::min(tile.end, key + count);
      });
      // What a mask hides still makes a result NaN if it is not finite, and so must be computed.
      const simd::Left keys = heads_.keys(simd_, head, key, count, working);
      bool skips = is_masked && is_moderate(simd_, keys, heads_.depth, count);
      const PackedMatrix packed = pack_computed(simd_, keys, key_sizes(count), scratch);
      const simd::Left values = heads_.values(simd_, head, key, count, working);
      skips = skips && is_moderate(simd_, values, count, heads_.width);
      const Block block{key, key + count, packed,
                        pack_computed(simd_, values, value_sizes(count), scratch + values_start_)};
      for (Tile& tile : tiles)
        meet(head, tile, block, skips ? tile.unmasked_end : tile.end, scratch);
    }
    for (const Tile& tile : tiles) {
      for (int64_t i = 0; i < tile.queries; ++i) {
        if (tile.begin == tile.end) std::fill_n(head.out[tile.query + i], heads_.width, 0.0F);
        heads_.conclude(head, tile.query + i, tile.running[i]);
      }
    }
  }

  /// Takes a tile through those of a block's keys that it sees, up to `end`.
  void meet(const Head& head, Tile& tile, const Block& block, int64_t end, float* scratch) const {
    const int64_t size = block.end - block.begin;
    const int64_t first = std::max<int64_t>(tile.begin - block.begin, 0);
    const int64_t last = std::min(end - block.begin, size);
    if (first >= last) return;
    const simd::Sink scores{scratch + scores_start_, skewed(block_keys_)};
    float* const working = scratch + working_start_;

    // The keys are padded with zeros, so that the product has no ragged edge.
    PackedMatrix keys = block.keys;
    keys.panels = {simd_, keys.panels.padded_columns(), key_format_};
    multiply_floats(simd_, tile.queries, head.queries.from(tile.query), keys,
                    keys.panels.covering(first, last), {{}, scores}, working);

    const bool adds = tile.begin < block.begin;
    const simd::Sink out = head.out.from(tile.query);
    simd::ScoreBlock weights =
        heads_.score_block(head, tile.query, tile.queries, block.begin + first, last - first,
                           scores.from(0, first), tile.running.data());
    weights.width = adds ? heads_.width : 0;
    weights.contributed = out;
    simd_.attention.weigh(weights);

    const PackedMatrix& values = block.values;
    if (values.format == Format::Shorts) {
      // Their scales are for the whole depth.
      for (int64_t r = 0; r < tile.queries; ++r) {
        std::fill(scores[r], scores[r] + first, 0.0F);
        std::fill(scores[r] + last, scores[r] + size, 0.0F);
      }
      return multiply_floats(simd_, tile.queries, {scores.data, scores.stride}, values,
                             values.panels.all(), {{}, out, {}, adds}, working);
    }
    for (int64_t panel = 0; panel < values.panels.count(); ++panel) {
      simd_.scheme(Format::Floats)
          .multiply({.rows = tile.queries,
                     .depth = last - first,
                     .columns = values.panels.width(panel),
                     .left = {scores.data + first, scores.stride},
                     .panel = values.panel(panel) + (first * values.panels.padded_width(panel)),
                     .out = out.from(0, values.panels.begin(panel)),
                     .accumulate = adds});
    }
  }

  Stream& stream_;
  const simd::Routines& simd_;
  const Heads& heads_;
  const int64_t block_keys_;
  const Format key_format_;
  const Format value_format_;
  const int64_t tiles_;
  int64_t parts_;

  // In a thread's scratch memory, which starts with the keys.
  int64_t values_start_ = 0;
  int64_t scores_start_ = 0;
  int64_t working_start_ = 0;
};

}  // namespace

void attend_many(Stream& stream, const Heads& heads, bool allows_shorts) {
  ManyQueries(stream, heads, allows_shorts).run();
}

}  // namespace ferrule::cpu
