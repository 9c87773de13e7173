#pragma once

#include "graph/op.h"
#include "ops/attributes.h"

namespace ferrule::ops {

/// (x [N, C, ...], scale [C], bias [C], mean [C], variance [C]), outside training.
class BatchNormalization final : public Op {
 public:
  explicit BatchNormalization(float epsilon) : epsilon(epsilon) {}

  std::string_view name() const override { return "BatchNormalization"; }
  Arity arity() const override { return {5}; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;

  const float epsilon;
};

/// (x, scale, bias?) to (y, mean?, inverse deviation?), over the axes from `axis` on. The scale and
/// the bias broadcast to x.
class LayerNormalization final : public Op {
 public:
  LayerNormalization(int64_t axis, float epsilon, DataType stash_type = DataType::Float32)
      : axis(axis), epsilon(epsilon), stash_type(stash_type) {}

  std::string_view name() const override { return "LayerNormalization"; }
  Arity arity() const override { return {2, 3, 3}; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;

  const int64_t axis;
  const float epsilon;
  const DataType stash_type;  ///< The type of the second and third outputs.
};

/// (x, scale), over the axes from `axis` on. The scale broadcasts to x.
class RMSNormalization final : public Op {
 public:
  RMSNormalization(int64_t axis, float epsilon) : axis(axis), epsilon(epsilon) {}

  std::string_view name() const override { return "RMSNormalization"; }
  Arity arity() const override { return {2}; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;

  const int64_t axis;
  const float epsilon;
};

/// (x [N, C, ...], scale [C], bias [C]).
class InstanceNormalization final : public Op {
 public:
  explicit InstanceNormalization(float epsilon) : epsilon(epsilon) {}

  std::string_view name() const override { return "InstanceNormalization"; }
  Arity arity() const override { return {3}; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;

  const float epsilon;
};

/// (x [N, C, ...], scale, bias). Those are [C], or [groups] if `per_group`, as before opset 21.
class GroupNormalization final : public Op {
 public:
  GroupNormalization(int64_t groups, float epsilon, bool per_group = false)
      : groups(groups), epsilon(epsilon), per_group(per_group) {}

  std::string_view name() const override { return "GroupNormalization"; }
  Arity arity() const override { return {3}; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;

  const int64_t groups;
  const float epsilon;
  const bool per_group;
};

OpPtr make_batch_normalization(const Attributes& attributes);
OpPtr make_group_normalization(const Attributes& attributes);
OpPtr make_instance_normalization(const Attributes& attributes);
OpPtr make_layer_normalization(const Attributes& attributes);
OpPtr make_rms_normalization(const Attributes& attributes);

}  // namespace ferrule::ops
