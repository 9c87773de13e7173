// Element-wise operators and their fused chains, in whatever layout the operands have.
#include <algorithm>
#include <array>
#include <atomic>
#include <string>
#include <utility>

#include "base/errors.h"
#include "cpu/elementwise/blocks.h"
#include "cpu/kernels.h"
#include "cpu/rows.h"
#include "cpu/simd/elementwise.h"
#include "cpu/simd/moves.h"
#include "ops/elementwise/fused.h"

namespace ferrule::cpu {
namespace {

/// The scratch memory of one slot. Those of a long program still fit the first cache.
constexpr int64_t kSlotBytes = 4096;

/// A load waits for an earlier store whose address is a multiple of 4,096 bytes away.
constexpr int64_t kSlotSpacing = kSlotBytes + (5 * simd::kVectorBytes);

int64_t size_of(DataType type) { return static_cast<int64_t>(element_size(type)); }

/// A program with what follows from it.
struct SizedProgram {
  explicit SizedProgram(Program given)
      : program(std::move(given)),
        least_columns(simd::least_columns(program)),
        sizes{size_of(program.output_type())} {
    for (const DataType type : program.inputs) sizes.push_back(size_of(type));
    for (const Program::Instruction& instruction : program.instructions) {
      widest = std::max({widest, size_of(instruction.type), size_of(instruction.result_type)});
      const Function function = instruction.operation.function;
      const bool is_slow = (function > Function::LeakyRelu && function < Function::Not) ||
                           (function >= Function::Div && function <= Function::FMod);
      work += is_slow ? size_of(instruction.type) / 2 : 0;
    }
  }

  Program program;
  int64_t least_columns;
  std::vector<int64_t> sizes;  ///< Of the output's elements, and then of the inputs'.
  int64_t widest = 1;          ///< The size of the largest elements.
  int64_t work = 1;            ///< For each element.
};

/// Runs a program on blocks, for one thread. An operand is copied to or from its slot's scratch
/// memory unless the loops can take it as it lies.
class BlockRunner {
 public:
  using Block = simd::Block<std::byte>;
  using Blocks = std::array<Block, RowWalk::kMaxOperands>;

  BlockRunner(const simd::Routines& simd, const SizedProgram& sized, int64_t pitch,
              std::byte* scratch)
      : simd_(simd), sized_(sized), pitch_(pitch), scratch_(scratch) {
    for (std::size_t i = 0; i < sized.program.slots; ++i)
      slots_[i] = {memory(i), pitch * sized.widest, 1};
    simd.elementwise.fill_constants(sized.program, slots_);
  }

  /// False if an integer is divided by zero.
  bool run(const Blocks& operands, int64_t rows, int64_t columns) {
    // Narrow rows are joined into one.
    const bool is_joined = columns < sized_.least_columns;
    const int64_t pitch = is_joined ? columns : pitch_;
    const int64_t length = is_joined ? rows * columns : columns;
    for (std::size_t i = 0; i < sized_.sizes.size(); ++i) {
      const Block& block = operands[i];
      const bool is_even = !is_joined || rows == 1 || block.row_stride == columns;
      if (block.column_stride == 1 && is_even && length >= sized_.least_columns) {
        slots_[i] = {block.data, block.row_stride * sized_.sizes[i], 1};
      } else if (i == 0) {
        slots_[0] = {memory(0), pitch * sized_.sizes[0], 1};
      } else if (block.column_stride == 0 && (!is_joined || block.row_stride == 0)) {
        stage(i, block, block.row_stride == 0 ? 1 : rows, sized_.least_columns,
              sized_.least_columns);
        slots_[i] = {memory(i), block.row_stride == 0 ? 0 : sized_.least_columns * sized_.sizes[i],
                     0};
      } else {
        stage(i, block, rows, columns, pitch);
        slots_[i] = {memory(i), pitch * sized_.sizes[i], 1};
      }
    }
    const bool is_sound = simd_.elementwise.run(sized_.program, is_joined ? 1 : rows,
                                                std::max(length, sized_.least_columns), slots_);
    if (slots_[0].data == memory(0))
      simd_.moves.copy(sized_.sizes[0], rows, columns, {memory(0), pitch, 1}, operands[0]);
    return is_sound;
  }

 private:
  /// What an input's scratch memory holds. One that repeats need not be copied for each block.
  struct Held {
    const std::byte* data;
    int64_t rows;
    int64_t columns;
  };

  std::byte* memory(std::size_t slot) const { return scratch_ + (slot * kSlotSpacing); }

  void stage(std::size_t slot, const Block& from, int64_t rows, int64_t columns, int64_t pitch) {
    Held& held = held_[slot];
    if (held.data == from.data && held.rows >= rows && held.columns == columns) return;
    held = {from.data, rows, columns};
    const int64_t size = sized_.sizes[slot];
    simd_.moves.copy(size, rows, columns, {from.data, from.row_stride, from.column_stride},
                     {memory(slot), pitch, 1});
    // Copies of a real element can cause no new fault.
    const int64_t missing = sized_.least_columns - (rows * columns);
    if (missing > 0)
      simd_.moves.copy(size, 1, missing, {from.data, 0, 0},
                       {memory(slot) + (rows * columns * size), 0, 1});
  }

  const simd::Routines& simd_;
  const SizedProgram& sized_;
  int64_t pitch_;
  std::byte* scratch_;
  simd::Slots slots_;
  std::array<Held, RowWalk::kMaxOperands> held_{};
};

class ProgramKernel final : public Kernel {
 public:
  ProgramKernel(const Node& node, ops::Translation translation)
      : sized_(std::move(translation.program)),
        name_(node.as<ops::FusedElementwise>() != nullptr
                  ? format("chain of {}", sized_.program.instructions.size())
                  : format("element-wise {}", node.op->name())) {
    for (const Value* input : translation.inputs) {
      places_.push_back(std::ranges::find(node.inputs, input) - node.inputs.begin());
    }
  }

  std::string_view name() const override { return name_; }

  std::optional<AxisOrder> needs_copy(std::size_t /*input*/,
                                      const Strided& /*view*/) const override {
    return std::nullopt;
  }

  /// That of the largest input.
  AxisOrder output_order(InputViews inputs, const Shape& output) const override {
    const auto size = [&](const Strided* view) {
      return view != nullptr && view->rank() <= output.size() ? element_count(view->shape) : -1;
    };
    return std::ranges::max(inputs, {}, size)->broadcast(output).order();
  }

  bool can_write(const Strided& /*view*/) const override { return true; }

  bool takes_any_truth() const override {
    return std::ranges::none_of(sized_.program.instructions, [](const Program::Instruction& each) {
      const Function function = each.operation.function;
      return each.type == DataType::Bool && each.result_type == DataType::Bool &&
             (function == Function::Where || function == Function::Cast);
    });
  }

 private:
  /// A lone loop over consecutive rows leaves nothing in scratch memory but the values that
  /// it repeats, so its blocks can be larger.
  int64_t block_capacity(const RowWalk& walk) const {
    constexpr int64_t kMostRows = 8;  // A slot holds so many rows of repeated values.
    const int64_t capacity = kSlotBytes / sized_.widest;
    const simd::Instructions all = sized_.program.instructions;
    bool is_direct =
        simd::steps_in_one_loop(all) == all.size() && walk.length() >= sized_.least_columns;
    for (std::size_t i = 0; i < sized_.sizes.size(); ++i) {
      const bool repeats = i > 0 && walk.step(i) == 0 && walk.length() >= capacity;
      is_direct = is_direct && (walk.step(i) == 1 || repeats);
    }
    return is_direct ? kMostRows * capacity : capacity;
  }

  RowWalk walk_of(const Call& call) const {
    const Operand& out = call.outputs[0];
    std::vector<Strided> views;
    views.reserve(sized_.sizes.size());
    views.push_back(out);
    for (const std::size_t place : places_) {
      // One element may have a higher rank than the output, as Clip's bounds may.
      const Operand& in = call.inputs[place];
      views.push_back(in.rank() > out.rank() ? Strided{out.shape, Strides(out.rank()), in.offset}
                                             : in.broadcast(out.shape));
    }
    // Where the two innermost axes hold only a few elements, blocks follow a longer one.
    constexpr int64_t kFew = 64;
    RowWalk walk(views);
    const bool is_fragmented = walk.length() < kFew && walk.rows() > kFew &&
                               walk.length() * walk.row_starts().length() < kFew;
    return is_fragmented ? long_rows(views, kFew) : walk;
  }

  void compute(const Call& call, Stream& stream) const override {
    const RowWalk walk = walk_of(call);
    const WalkBlocks blocks(walk, sized_.sizes.size(), block_capacity(walk), sized_.least_columns);
    const int64_t tasks =
        std::min(blocks.count(), stream.tasks_for(walk.rows() * walk.length() * sized_.work));
    const auto scratch_floats =
        static_cast<int64_t>(sized_.program.slots * kSlotSpacing / sizeof(float));
    std::atomic<bool> is_sound = true;
    stream.for_each(tasks, scratch_floats, [&](int64_t task, float* scratch) {
      BlockRunner runner(stream.simd, sized_, blocks.pitch(),
                         reinterpret_cast<std::byte*>(scratch));
      blocks.for_each({blocks.count(), tasks, task}, [&](const auto& offset_of, int64_t rows,
                                                         int64_t columns) {
        BlockRunner::Blocks operands;
        for (std::size_t i = 0; i < sized_.sizes.size(); ++i) {
          std::byte* const buffer = (i == 0 ? call.outputs[0] : call.inputs[places_[i - 1]]).buffer;
          operands[i] = {buffer + (offset_of(i) * sized_.sizes[i]), blocks.row_stride(i),
                         blocks.column_stride(i)};
        }
        if (!runner.run(operands, rows, columns)) is_sound = false;
      });
    });
    if (!is_sound) invalid("an integer is divided by zero");
  }

  SizedProgram sized_;
  std::string name_;
  std::vector<std::size_t> places_;  ///< Of the program's inputs among the node's.
};

}  // namespace

KernelPtr lower_elementwise(const Node& node, const Lowering& /*lowering*/) {
  std::optional<ops::Translation> translation = ops::translate(node);
  return translation ? std::make_unique<ProgramKernel>(node, *std::move(translation)) : nullptr;
}

}  // namespace ferrule::cpu
