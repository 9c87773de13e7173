#include "runtime/resident_slots.h"

#include <algorithm>
#include <utility>

namespace ferrule::runtime {
namespace {

bool is_read_on_host(const Plan& plan, std::size_t slot) {
  for (const Segment& segment : plan.segments) {
    for (const Segment::Input& input : segment.inputs) {
      if (input.slot == slot && input.decides_shapes) return true;
    }
    for (const EagerStep& step : segment.eager_steps) {
      if (std::ranges::count(step.inputs, slot) > 0) return true;
    }
  }
  return std::ranges::count(plan.outputs, slot, &Plan::Output::slot) > 0;
}

}  // namespace

bool is_only_read_remotely(const Plan& plan, std::size_t input) {
  if (is_read_on_host(plan, input)) return false;
  bool is_read = false;
  for (const Segment& segment : plan.segments) {
    const auto found = std::ranges::find(segment.inputs, input, &Segment::Input::slot);
    if (found == segment.inputs.end()) continue;
    std::vector<bool> views_it(segment.readers.size());
    views_it[found->value] = true;
    const auto is_view = [&](ValueId id) { return id != kOmitted && views_it[id]; };
    for (const Step& step : segment.steps) {
      if (step.kind == Step::Kind::Host || std::ranges::none_of(step.inputs, is_view)) continue;
      if (step.kind == Step::Kind::View) {
        for (const ValueId id : step.outputs) views_it[id] = true;
      } else if (step.kernel && !step.kernel->is_remote()) {
        return false;
      } else {
        is_read = true;
      }
    }
  }
  return is_read;
}

ResidentSlots::ResidentSlots(const Plan& plan, const Residents& residents, RemoteStream& stream)
    : plan_(plan),
      residents_(residents),
      stream_(stream),
      slots_(residents.inputs),
      asked_(plan.outputs.size(), residents.place_output == nullptr) {
  slots_.resize(plan.slot_count);
}

void ResidentSlots::fetch_inputs(std::span<Tensor> slots) {
  for (std::size_t slot = 0; slot < residents_.inputs.size(); ++slot) {
    if (!slots_[slot] || !is_read_on_host(plan_, slot)) continue;
    slots[slot] = Tensor::uninitialized(slots[slot].type(), slots[slot].shape());
    stream_.download(std::exchange(slots_[slot], {}), slots[slot]);
  }
}

bool ResidentSlots::place(std::size_t slot, DataType type, const Shape& shape,
                          std::span<Tensor> slots) {
  const auto index = static_cast<std::size_t>(
      std::ranges::find(plan_.outputs, slot, &Plan::Output::slot) - plan_.outputs.begin());
  if (index == asked_.size() || asked_[index]) return false;
  asked_[index] = true;
  slots_[slot] = residents_.place_output(index, type, shape);
  if (!slots_[slot]) return false;
  alignas(16) static constexpr std::byte kNoElements{};
  slots[slot] = Tensor::view(type, shape, &kNoElements);
  return true;
}

void ResidentSlots::deliver(std::span<const Tensor> outputs) {
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    const Tensor& output = outputs[index];
    if (asked_[index] || is_container(output.type()) || output.type() == DataType::String) continue;
    if (const Resident place = residents_.place_output(index, output.type(), output.shape())) {
      stream_.upload(output, place);
    }
  }
}

}  // namespace ferrule::runtime
