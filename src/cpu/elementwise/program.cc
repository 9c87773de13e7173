// Element-wise operators and their fused chains, in whatever layout the operands have.
#include <algorithm>
#include <array>
#include <atomic>
#include <utility>

#include "base/errors.h"
#include "cpu/elementwise/following_kernel.h"
#include "cpu/rows.h"
#include "cpu/simd/elementwise.h"
#include "cpu/simd/moves.h"
#include "ops/elementwise/fused.h"

namespace ferrule::cpu {
namespace {

/// The memory of one slot. Those of a long program still fit the first cache.
constexpr int64_t kSlotBytes = 4096;

/// Cuts the operands into blocks: pieces of a long row, or several short rows.
struct ProgramBlocks {
  ProgramBlocks(const RowWalk& walk, std::size_t operands, int64_t capacity)
      : length(walk.length()), starts(walk.row_starts()) {
    constexpr int64_t kLongRow = 256;
    constexpr int64_t kTransposedRows = 16;
    bool is_transposed = false;
    for (std::size_t i = 0; i < operands; ++i) {
      steps[i] = walk.step(i);
      is_transposed = is_transposed || (std::abs(steps[i]) > 1 && starts.step(i) == 1);
    }
    const int64_t least_rows = is_transposed ? std::min(kTransposedRows, starts.length()) : 1;
    columns = std::min(length, capacity / least_rows);
    rows = columns >= kLongRow ? least_rows : std::min(starts.length(), capacity / columns);
    across = ceil_divide(length, columns);
    down = ceil_divide(starts.length(), rows);
  }

  int64_t count() const { return starts.rows() * down * across; }

  /// Calls `visit(offsets, rows, columns)` for some of the blocks.
  template <class Visit>
  void for_each(Stretch blocks, const Visit& visit) const {
    int64_t left = blocks.size;
    int64_t row = blocks.begin / across % down * rows;
    int64_t column = blocks.begin % across * columns;
    starts.for_each(blocks.begin / (down * across), ceil_divide(blocks.end(), down * across),
                    [&](RowWalk::Offsets origins) {
                      for (; row < starts.length(); row += rows, column = 0) {
                        for (; column < length; column += columns) {
                          if (left-- <= 0) return;
                          visit(
                              [&](std::size_t i) {
                                return origins[i] + (row * starts.step(i)) + (column * steps[i]);
                              },
                              std::min(rows, starts.length() - row),
                              std::min(columns, length - column));
                        }
                      }
                      row = 0;
                    });
  }

  int64_t length;
  RowWalk starts;
  std::array<int64_t, RowWalk::kMaxOperands> steps{};
  int64_t rows;  ///< Of a whole block, like the columns.
  int64_t columns;
  int64_t across;
  int64_t down;
};

class ProgramKernel final : public FollowingKernel {
 public:
  ProgramKernel(const Node& node, ops::Translation translation)
      : program_(std::move(translation.program)) {
    sizes_.push_back(static_cast<int64_t>(element_size(program_.output_type())));
    for (const Value* input : translation.inputs) {
      places_.push_back(std::ranges::find(node.inputs, input) - node.inputs.begin());
      sizes_.push_back(static_cast<int64_t>(element_size(input->type)));
    }
    std::size_t widest = 1;
    for (const Program::Instruction& instruction : program_.instructions) {
      widest =
          std::max({widest, element_size(instruction.type), element_size(instruction.result_type)});
      const Function function = instruction.operation.function;
      const bool is_slow = (function > Function::LeakyRelu && function < Function::Not) ||
                           (function >= Function::Div && function <= Function::FMod);
      work_ += is_slow ? static_cast<int64_t>(element_size(instruction.type)) / 2 : 0;
    }
    capacity_ = kSlotBytes / static_cast<int64_t>(widest);
  }

  std::string_view name() const override { return "element-wise"; }

 private:
  RowWalk walk_of(const Call& call) const {
    const Operand& out = call.outputs[0];
    std::vector<Strided> views;
    views.reserve(sizes_.size());
    views.push_back(out);
    for (const std::size_t place : places_) {
      // One element may have a higher rank than the output, as Clip's bounds may.
      const Operand& in = call.inputs[place];
      views.push_back(in.rank() > out.rank() ? Strided{out.shape, Strides(out.rank()), in.offset}
                                             : in.broadcast(out.shape));
    }
    RowWalk walk(views);
    const bool is_fragmented = walk.length() < simd::kLeastElements &&
                               walk.rows() > simd::kLeastElements &&
                               walk.length() * walk.row_starts().length() < simd::kLeastElements;
    return is_fragmented ? long_rows(views, simd::kLeastElements) : walk;
  }

  /// False if an integer is divided by zero.
  bool compute_blocks(const Call& call, const simd::Routines& simd, const ProgramBlocks& blocks,
                      Stretch some, std::byte* scratch) const {
    simd::Slots slots;
    for (std::size_t i = 0; i < program_.slots; ++i) slots[i] = scratch + (i * kSlotBytes);
    simd.elementwise.fill_constants(
        program_, std::max(blocks.rows * blocks.columns, simd::kLeastElements), slots);

    // What each input's slot holds. One that repeats need not be copied for each block.
    struct Held {
      const std::byte* data;
      int64_t rows;
      int64_t columns;
    };
    std::array<Held, RowWalk::kMaxOperands> held{};
    bool is_sound = true;
    blocks.for_each(some, [&](const auto& offset_of, int64_t rows, int64_t columns) {
      const int64_t count = rows * columns;
      simd::Block<std::byte> out{};
      for (std::size_t i = 0; i < sizes_.size(); ++i) {
        const Operand& operand = i == 0 ? call.outputs[0] : call.inputs[places_[i - 1]];
        const simd::Block<std::byte> block{operand.buffer + (offset_of(i) * sizes_[i]),
                                           blocks.starts.step(i), blocks.steps[i]};
        const bool is_direct = count >= simd::kLeastElements && block.column_stride == 1 &&
                               (rows == 1 || block.row_stride == columns);
        slots[i] = is_direct ? block.data : scratch + (i * kSlotBytes);
        if (is_direct) continue;
        if (i == 0) {
          out = block;
          continue;
        }
        const bool is_held =
            held[i].data == block.data && held[i].rows >= rows &&
            (held[i].columns == columns || (rows == 1 && held[i].columns > columns));
        if (is_held) continue;
        held[i] = {block.data, rows, columns};
        simd.moves.copy(sizes_[i], rows, columns,
                        {block.data, block.row_stride, block.column_stride},
                        {slots[i], columns, 1});
        if (count < simd::kLeastElements) {  // Copies of a real element can cause no new fault.
          simd.moves.copy(sizes_[i], 1, simd::kLeastElements - count, {block.data, 0, 0},
                          {slots[i] + (count * sizes_[i]), 0, 1});
        }
      }
      is_sound =
          simd.elementwise.run(program_, std::max(count, simd::kLeastElements), slots) && is_sound;
      if (out.data != nullptr)
        simd.moves.copy(sizes_[0], rows, columns, {slots[0], columns, 1}, out);
    });
    return is_sound;
  }

  void compute(const Call& call, Stream& stream) const override {
    const RowWalk walk = walk_of(call);
    const ProgramBlocks blocks(walk, sizes_.size(), capacity_);
    const int64_t tasks =
        std::min(blocks.count(), stream.tasks_for(walk.rows() * walk.length() * work_));
    std::atomic<bool> is_sound = true;
    stream.for_each(tasks, static_cast<int64_t>(program_.slots * kSlotBytes / sizeof(float)),
                    [&](int64_t task, float* scratch) {
                      if (!compute_blocks(call, stream.simd, blocks, {blocks.count(), tasks, task},
                                          reinterpret_cast<std::byte*>(scratch))) {
                        is_sound = false;
                      }
                    });
    if (!is_sound) invalid("an integer is divided by zero");
  }

  Program program_;
  std::vector<std::size_t> places_;  ///< Of the program's inputs among the node's.
  std::vector<int64_t> sizes_;       ///< Of the output's elements, and then of the inputs'.
  int64_t capacity_;                 ///< The most elements in a block.
  int64_t work_ = 1;
};

}  // namespace

KernelPtr lower_elementwise(const Node& node, const Lowering& /*lowering*/) {
  std::optional<ops::Translation> translation = ops::translate(node);
  return translation ? std::make_unique<ProgramKernel>(node, *std::move(translation)) : nullptr;
}

}  // namespace ferrule::cpu
