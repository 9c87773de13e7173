#include "ops/products/block_sparse.h"

#include <algorithm>
#include <limits>

#include "ops/rules.h"

namespace ferrule::ops {
namespace {

class BlockSparseMask final : public Op {
 public:
  BlockSparseMask(int64_t heads, int64_t block) : heads_(heads), block_(block) {}

  std::string_view name() const override { return "BlockSparseMask"; }
  Arity arity() const override { return {4}; }
  bool shape_needs_data(std::size_t input) const override { return input == kTotal; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    expect_type(inputs[kRowStarts], Types::Index, "block_row_indices");
    expect_type(inputs[kColumns], Types::Index, "block_col_indices");
    return DataType::Float32;
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    expect_rank(inputs[kRowStarts], 2, "block_row_indices");
    const Dim layouts = inputs[kRowStarts]->dims()[0];
    if (layouts.is_constant() && (layouts == 0 || heads_ % layouts.value() != 0))
      invalid("block_row_indices: {} heads cannot share {} layouts", heads_, layouts.value());
    expect_shape(inputs[kColumns], {layouts, Dim::unknown()}, "block_col_indices");
    expect_scalar(inputs[kTotal], "total_sequence_length");
    const Dim total = inputs[kTotal]->elements().value_or(unknown_dims(1))[0];
    const Dim blocks = inputs[kRowStarts]->dims()[1] - 1;
    if (total.is_constant() && blocks.is_constant() &&
        (total.value() < 0 || total.value() > checked_multiply(blocks.value(), block_))) {
      invalid("total_sequence_length: {} lies outside the layout's {} blocks of {}", total.value(),
              blocks.value(), block_);
    }
    outputs[0].shape = {inputs[kPositions]->dims()[0], heads_, inputs[kPositions]->dims()[1],
                        total};
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override {
    const int64_t steps = outputs[0].shape()[2];
    const int64_t total = outputs[0].shape()[3];
    const int64_t layouts = inputs[kRowStarts].shape()[0];
    const int64_t blocks = inputs[kRowStarts].shape()[1] - 1;
    const int64_t width = inputs[kColumns].shape()[1];
    const std::vector<int64_t> starts = to_integers(inputs[kRowStarts]);
    const std::vector<int64_t> columns = to_integers(inputs[kColumns]);
    const auto seen_from = [&](int64_t layout, int64_t row) {
      const int64_t* bounds = &starts[(layout * (blocks + 1)) + row];
      if (bounds[0] < 0 || bounds[1] < bounds[0] || bounds[1] > width) {
        invalid("block_row_indices: expected a range within {} columns, got {} to {}", width,
                bounds[0], bounds[1]);
      }
      return std::span(columns).subspan((layout * width) + bounds[0], bounds[1] - bounds[0]);
    };
    for (int64_t at = 0; at < layouts * blocks; ++at) {
      for (const int64_t column : seen_from(at / blocks, at % blocks)) {
        if (column < 0 || column >= blocks)
          invalid("block_col_indices: expected 0 to {}, got {}", blocks - 1, column);
      }
    }
    // CacheLayout has kept the positions below the total.
    const std::span positions = inputs[kPositions].data<int64_t>();
    workers.share(std::ssize(positions) * heads_, total, [&](int64_t begin, int64_t end) {
      for (int64_t at = begin; at < end; ++at) {
        const std::span mask = outputs[0].data<float>().subspan(at * total, total);
        const int64_t position = positions[(at / steps / heads_ * steps) + (at % steps)];
        std::ranges::fill(mask, -std::numeric_limits<float>::infinity());
        for (const int64_t column : seen_from(at / steps % layouts, position / block_)) {
          const int64_t first = std::min(column * block_, total);
          std::ranges::fill(mask.subspan(first, std::min(block_, total - first)), 0.0F);
        }
      }
    });
  }

 private:
  enum Input : std::uint8_t { kRowStarts, kColumns, kPositions, kTotal };

  int64_t heads_;
  int64_t block_;
};

}  // namespace

OpPtr make_block_sparse_mask(int64_t heads, int64_t block) {
  return std::make_shared<BlockSparseMask>(heads, block);
}

}  // namespace ferrule::ops
