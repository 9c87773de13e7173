#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "cpu/stream.h"

// The right operand of a product, as the tiles read it.
namespace ferrule::cpu {

using simd::Format;

/// How a matrix's columns are cut into panels, each as wide as a tile of registers.
class Panels {
 public:
  Panels(const simd::Routines& simd, int64_t columns, Format format = Format::Floats);

  int64_t count() const { return count_; }
  Stretch all() const { return {count_, 1, 0}; }
  int64_t columns() const { return columns_; }

  /// The panels that hold the columns from `first` up to `last`.
  Stretch covering(int64_t first, int64_t last) const;

  /// A panel's first column. That of the one past the last is the padded width of the matrix.
  int64_t begin(int64_t panel) const {
    return ((panel * vectors_each_) + std::min(panel, wider_count_)) * lanes_;
  }
  int64_t padded_width(int64_t panel) const { return begin(panel + 1) - begin(panel); }
  int64_t width(int64_t panel) const { return std::min(begin(panel + 1), columns_) - begin(panel); }
  int64_t padded_columns() const { return begin(count_); }

 private:
  int64_t lanes_;
  int64_t columns_;
  int64_t count_;
  int64_t vectors_each_;
  int64_t wider_count_;
};

/// Each panel as [words][padded width], one after the other. It owns no memory.
///
/// Shorts are cut along the depth into passes, each with its own scales. Each step of their depth
/// also has a gain, which its weights are divided by and its inputs multiplied by. So an input is
/// rounded by what it adds to the results, whatever its unit is.
struct PackedMatrix {
  /// One with no data yet.
  static PackedMatrix of(const simd::Routines& simd, Format format, int64_t depth, int64_t columns);

  Panels panels;
  int64_t depth;
  float* data = nullptr;
  const float* bias = nullptr;  ///< Padded, or null.
  Format format = Format::Floats;
  int64_t pass_depth = depth;
  int64_t gain_count = 0;  ///< Where it is less than the depth, the gains repeat.

  // For bytes.
  const float* scales = nullptr;  ///< Padded, like the bias.
  bool has_zero_points = false;   ///< Whether any that its panels hold is not zero.

  /// If set, `data` holds such strips, and a panel is made from them each time that it is needed.
  const simd::Strips* strips = nullptr;

  /// The words that so much of the depth takes as one pass.
  int64_t words_for(int64_t values) const {
    return ceil_divide(values, values_per_word(format)) + trailing_words(format);
  }
  int64_t words() const {
    const int64_t rest = depth % pass_depth;
    return (depth / pass_depth * words_for(pass_depth)) + (rest > 0 ? words_for(rest) : 0);
  }

  int64_t size() const { return (words() * panels.padded_columns()) + round_up(gain_count, 16); }
  float* panel(int64_t index) const { return data + (panels.begin(index) * words()); }
  float* gains() const { return panel(panels.count()); }

  PackedMatrix at(float* memory) const {
    PackedMatrix placed = *this;
    placed.data = memory;
    return placed;
  }

  /// The same panels, of floats, with no data yet.
  PackedMatrix in_floats() const {
    return {.panels = panels, .depth = depth, .pass_depth = pass_depth};
  }
};

/// How many groups of so many outputs to take as one, so that they fill a vector.
inline int64_t groups_per_vector(int64_t groups, int64_t outputs, int64_t lanes) {
  int64_t count = std::max<int64_t>(lanes / outputs, 1);
  while (groups % count != 0) --count;
  return count;
}

/// Aligned floats that a kernel owns.
class Floats {
 public:
  explicit Floats(int64_t count);

  /// `values`, or zeros if that is null, followed by zeros up to `padded_count`.
  static Floats padded(const float* values, int64_t count, int64_t padded_count);

  /// A constant in one form, read-only. `pack(floats)` writes every float of it, unless another
  /// node or an earlier load has had that done. Only `pack` may read the constant's elements.
  static Floats shared(runtime::PackedWeights& packed, const Value* constant, std::string form,
                       int64_t count, const std::function<void(float*)>& pack);

  float* data() const { return reinterpret_cast<float*>(memory_.get()); }

 private:
  explicit Floats(std::shared_ptr<std::byte> memory) : memory_(std::move(memory)) {}

  std::shared_ptr<std::byte> memory_;
};

/// While it lives, a plan keeps what is packed but counts no reader: it is a second form.
class SecondForm final : public runtime::PackedStore {
 public:
  explicit SecondForm(runtime::PackedWeights& packed) : packed_(packed), store_(packed.store) {
    if (store_ != nullptr) packed_.store = this;
  }
  SecondForm(const SecondForm&) = delete;
  SecondForm& operator=(const SecondForm&) = delete;
  ~SecondForm() override { packed_.store = store_; }

  std::shared_ptr<std::byte> next(std::size_t size, const Pack& pack) override {
    return store_->next(size, pack);
  }
  void count_use(const Value& /*constant*/) override {}

 private:
  runtime::PackedWeights& packed_;
  runtime::PackedStore* store_;
};

/// Copies `depth` rows of `width` from a matrix with any strides, and pads each with zeros up to
/// `padded_width`.
void pack_rows(const simd::Routines& simd, simd::Left source, int64_t depth, int64_t width,
               int64_t padded_width, simd::Sink out);

/// Fills one panel of floats from the whole matrix.
void pack_panel(const simd::Routines& simd, simd::Left source, const PackedMatrix& matrix,
                int64_t panel);

}  // namespace ferrule::cpu
