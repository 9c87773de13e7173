#include "session/isolation/wire.h"

#include <algorithm>
#include <cstring>

#include "base/errors.h"
#include "base/limits.h"
#include "base/memory.h"
#include "base/shape.h"
#include "base/spans.h"
#include "ferrule/ferrule.h"

namespace ferrule::isolation {
namespace {

constexpr std::size_t kShareBytes = std::size_t{256} << 10;

/// Calls `make`, which reads nothing, and whose refusal is therefore of what has been read.
template <class Make>
auto checked(const Make& make) {
  try {
    return make();
  } catch (const Error& error) {
    if (error.code() == ErrorCode::OutOfMemory) throw;
    throw Damaged(error.what());
  }
}

}  // namespace

std::string release() {
  constexpr int kProtocol = 2;  // For a change to the messages between two releases.
  return format("{}/{}", version(), kProtocol);
}

bool Copier::shares_out(std::size_t bytes) const {
  return device != nullptr && bytes >= 4 * kShareBytes;
}

void Copier::copy(std::span<const std::byte> from, std::byte* to) const {
  if (!shares_out(from.size())) {
    copy_range(from, to);
    return;
  }
  constexpr int kMostThreads = 4;  // Memory keeps up with no more.
  const auto copy_share = [&](std::size_t share) {
    const std::size_t first = share * kShareBytes;
    std::memcpy(to + first, from.data() + first, std::min(kShareBytes, from.size() - first));
  };
  device->share_out((from.size() + kShareBytes - 1) / kShareBytes,
                    {.threads = threads == 0 ? kMostThreads : std::min(threads, kMostThreads)},
                    copy_share);
}

void Writer::put(std::string_view text) {
  put(text.size());
  channel_.write(std::as_bytes(std::span(text)));
}

void Writer::put(const Tensor& tensor) {
  put(tensor.type());
  if (is_container(tensor.type())) {
    put(tensor.items().size());
    for (const Tensor& item : tensor.items()) put(item);
    return;
  }
  (*this)(tensor.shape(), tensor.size());
  if (tensor.type() == DataType::String) {
    for (const std::string_view text : tensor.data<std::string_view>()) put(text);
  } else {
    put_elements(tensor.bytes());
  }
}

void Writer::put_elements(std::span<const std::byte> bytes) {
  const std::optional<std::size_t> in_room = channel_.offset_of(bytes);
  put(in_room);
  if (in_room) return;
  channel_.align_writing();
  if (copier_.shares_out(bytes.size()) && channel_.fits_in_place(bytes.size())) {
    copier_.copy(bytes, channel_.write_in_place(bytes.size()));
  } else {
    channel_.write(bytes);
  }
}

std::byte* Writer::room(std::size_t bytes) {
  constexpr std::size_t kLeastBytes = std::size_t{64} << 10;
  constexpr std::size_t kMostBefore = sizeof(Reply) + sizeof(bytes) + kAlignment;
  if (bytes < kLeastBytes || !channel_.fits_in_place(kMostBefore + bytes)) return nullptr;
  (*this)(Reply::Room, bytes);
  channel_.align_writing();
  return channel_.write_in_place(bytes);
}

void Reader::pass_room() {
  const auto bytes = next<std::size_t>();
  channel_.align_reading();
  if (channel_.read_in_place(bytes) == nullptr) throw Damaged(format("a room has {} bytes", bytes));
}

void Reader::get(bool& value) { value = next<std::uint8_t>() != 0; }

void Reader::get(DataType& type) {
  const auto bits = next<std::int32_t>();
  if (bits < 0 || bits >= 2 * type_bits::kOptional) throw Damaged(format("{} is no type", bits));
  type = DataType{bits};
}

void Reader::get(ErrorCode& code) {
  const int number = next<int>();
  code = ErrorCode{number};
  if (number < 0 || code > ErrorCode::WorkerCrashed) {
    throw Damaged(format("{} is no kind of error", number));
  }
}

void Reader::get(std::chrono::nanoseconds& time) {
  constexpr std::chrono::hours kLongest(24 * 365 * 30);  // Sums of these cannot overflow.
  time = std::chrono::nanoseconds(next<std::chrono::nanoseconds::rep>());
  if (time < -kLongest || time > kLongest) throw Damaged(format("{} ns is no time", time.count()));
}

void Reader::get(std::string& text) {
  for (const auto size = next<std::size_t>(); text.size() < size;) {
    const std::size_t have = text.size();
    text.resize(have + std::min(size - have, Channel::kRingBytes));
    channel_.read(std::as_writable_bytes(std::span(text).subspan(have)));
  }
}

Tensor Reader::tensor(DataType type) {
  if (const auto found = next<DataType>(); found != type) {
    throw Damaged(format("expected {}, got {}", describe(type), describe(found)));
  }
  if (is_container(type)) return container(type);

  const auto rank = next<std::size_t>();
  if (rank > kMaxRank) throw Damaged(format("a tensor has {} axes", rank));
  Shape shape(rank);
  channel_.read(std::as_writable_bytes(std::span(shape)));
  const auto count = static_cast<std::size_t>(checked([&] { return element_count(shape); }));
  // Said twice, so that a damaged axis is found before memory is taken for it.
  if (const auto said = next<std::size_t>(); said != count) {
    throw Damaged(format("a tensor of shape {} has {} elements", to_string(shape), said));
  }
  return type == DataType::String ? strings(std::move(shape), count)
                                  : numbers(type, std::move(shape), count);
}

// Each level takes a part off the type, so the recursion is at most three deep.
Tensor Reader::container(DataType type) {
  const auto count = next<std::size_t>();
  if (is_map(type) ? count != 2 : is_optional(type) && count > 1) {
    throw Damaged(format("{} has {} items", describe(type), count));
  }
  const DataType item = item_type(type);
  std::vector<Tensor> items;
  while (items.size() < count) {
    items.push_back(tensor(is_map(type) && items.empty() ? key_type(type) : item));
  }
  return checked([&] {
    if (is_map(type)) return Tensor::map(items[0], items[1]);
    if (is_sequence(type)) return Tensor::sequence(item, std::move(items));
    return Tensor::optional(item, items.empty() ? Tensor() : items[0]);
  });
}

Tensor Reader::strings(Shape shape, std::size_t count) {
  std::vector<std::string> texts;
  while (texts.size() < count) texts.push_back(next<std::string>());
  return Tensor::from(std::move(shape), texts);
}

Tensor Reader::numbers(DataType type, Shape shape, std::size_t count) {
  if (element_size(type) == 0) throw Damaged(format("a tensor is of {}", describe(type)));
  const std::size_t bytes = count * element_size(type);
  const auto make = [&] {
    return recycler_ != nullptr ? recycler_->make(type, shape) : Tensor::uninitialized(type, shape);
  };
  if (const auto in_room = next<std::optional<std::size_t>>()) {
    const std::span<const std::byte> elements = channel_.look_back(*in_room, bytes);
    Tensor tensor = make();
    copier_.copy(elements, tensor.bytes().data());
    return tensor;
  }
  channel_.align_reading();
  if (recycler_ == nullptr) {
    if (const std::byte* elements = channel_.read_in_place(bytes)) {
      return Tensor::view(type, std::move(shape), elements);
    }
  }
  Tensor tensor = make();
  channel_.read(tensor.bytes());
  return tensor;
}

}  // namespace ferrule::isolation
