#include "vision/card_feeder.h"

#include <algorithm>
#include <chrono>
#include <initializer_list>
#include <protozero/pbf_writer.hpp>
#include <string>
#include <utility>

namespace ferrule::vision {
namespace {

using protozero::pbf_writer;

// The numbers of the fields are those of onnx.proto.

void add_port(pbf_writer& graph, int field, const char* name, DataType type) {
  pbf_writer port(graph, field);
  port.add_string(1, name);
  pbf_writer kind(port, 2);
  pbf_writer(kind, 1).add_int32(1, static_cast<int>(type));
}

void add_constant(pbf_writer& graph, const char* name, const Tensor& value) {
  pbf_writer tensor(graph, 5);
  for (const std::int64_t size : value.shape()) tensor.add_int64(1, size);
  tensor.add_int32(2, static_cast<int>(value.type()));
  tensor.add_string(8, name);
  tensor.add_bytes(9, reinterpret_cast<const char*>(value.bytes().data()), value.bytes().size());
}

/// It may have one attribute: an integer, or a list of several.
void add_node(pbf_writer& graph, const char* type, std::initializer_list<const char*> inputs,
              const char* output, const char* attribute = nullptr, const Shape& values = {}) {
  pbf_writer node(graph, 1);
  for (const char* input : inputs) node.add_string(1, input);
  node.add_string(2, output);
  node.add_string(3, output);
  node.add_string(4, type);
  if (attribute == nullptr) return;
  const bool is_list = values.size() > 1;
  pbf_writer field(node, 5);
  field.add_string(1, attribute);
  field.add_int32(20, is_list ? 7 : 2);
  for (const std::int64_t value : values) field.add_int64(is_list ? 8 : 3, value);
}

/// From "pixels" [batch, height, width, 3] to "planes" [batch, 3, height, width].
std::string lookup_model(const Tensor& levels) {
  std::string graph_bytes;
  pbf_writer graph(graph_bytes);
  add_port(graph, 11, "pixels", DataType::UInt8);
  add_port(graph, 12, "planes", levels.type());
  add_constant(graph, "levels", levels);
  add_constant(graph, "starts", Tensor::from<std::int32_t>({3}, {0, 256, 512}));
  add_node(graph, "Cast", {"pixels"}, "bytes", "to", {static_cast<int>(DataType::Int32)});
  add_node(graph, "Add", {"bytes", "starts"}, "places");
  add_node(graph, "Transpose", {"places"}, "indices", "perm", {0, 3, 1, 2});
  add_node(graph, "Gather", {"levels", "indices"}, "planes");

  std::string bytes;
  pbf_writer model(bytes);
  model.add_int64(1, 8);
  model.add_message(7, graph_bytes);
  pbf_writer(model, 8).add_int64(2, 17);
  return bytes;
}

}  // namespace

std::unique_ptr<CardFeeder> CardFeeder::make(const Session& detector, const Ports& ports,
                                             const Canvas& canvas) {
  if (std::ranges::count(detector.card_inputs(), ports.picture.name) == 0) return nullptr;
  const std::string model = lookup_model(all_levels(ports.picture.type, canvas.standardise));
  const Session lookup(std::as_bytes(std::span(model)),
                       {.device = detector.device(), .threads = 1});
  return std::make_unique<CardFeeder>(detector, ports, lookup);
}

CardFeeder::CardFeeder(const Session& detector, Ports ports, const Session& lookup)
    : detector_(detector), ports_(std::move(ports)), lookup_(lookup) {}

CardFeeder::~CardFeeder() {
  for (const std::atomic<Buffers*>& spare : spares_) delete spare.load();
}

std::vector<Tensor> CardFeeder::run(std::span<const Placed> batch, RunOptions options) const {
  const Size size = batch[0].placing.size();
  const std::int64_t count = std::ssize(batch);
  // Also if a run throws: it has let the card finish, and freeing would wait for others' work.
  const auto keep = [this](Buffers* used) { give_back(used); };
  const std::unique_ptr<Buffers, decltype(keep)> buffers(
      borrow(count * size.area() * kChannels).release(), keep);
  // First, because it throws in the child of a fork, which lacks the pinned memory.
  const DeviceTensor planes =
      DeviceTensor::view(detector_.device(), ports_.picture.type,
                         {count, 3, size.height, size.width}, buffers->planes.address());
  const Tensor pixels = Tensor::view(DataType::UInt8, {count, size.height, size.width, 3},
                                     buffers->pixels.bytes().data());
  for (std::size_t i = 0; i < batch.size(); ++i) {
    batch[i].placing.paint(*batch[i].picture, part_of(pixels, i).data<std::uint8_t>());
  }

  const auto start = std::chrono::steady_clock::now();
  RunOptions first = options;
  first.outputs.clear();
  lookup_.run_on_device({{"pixels", pixels}}, {.outputs = {{"planes", planes}}, .is_ready = true},
                        first);
  if (options.timeout) *options.timeout -= std::chrono::steady_clock::now() - start;

  std::vector<Tensor> outputs;
  for (AnyTensor& output : detector_.run_on_device(
           ports_.other_feeds(batch), {.inputs = {{ports_.picture.name, planes}}, .is_ready = true},
           options)) {
    outputs.push_back(std::get<Tensor>(std::move(output)));
  }
  return outputs;
}

std::unique_ptr<CardFeeder::Buffers> CardFeeder::borrow(std::size_t count) const {
  std::unique_ptr<Buffers> buffers;
  for (std::atomic<Buffers*>& spare : spares_) {
    buffers.reset(spare.exchange(nullptr));
    if (buffers) break;
  }
  if (buffers && buffers->pixels.size() >= count) return buffers;
  buffers.reset();
  const Shape shape = {static_cast<std::int64_t>(count)};
  return std::make_unique<Buffers>(
      Buffers{pinned_tensor(detector_.device(), DataType::UInt8, shape),
              DeviceTensor::uninitialized(detector_.device(), ports_.picture.type, shape)});
}

void CardFeeder::give_back(Buffers* owned) const noexcept {
  for (std::atomic<Buffers*>& spare : spares_) {
    Buffers* vacant = nullptr;
    if (spare.compare_exchange_strong(vacant, owned)) return;
  }
  delete owned;
}

}  // namespace ferrule::vision
