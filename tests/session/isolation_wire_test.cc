// What a dying worker leaves in shared memory is checked like any other input.
#include <gtest/gtest.h>

#include <algorithm>

#include "base/memory.h"
#include "session/isolation/wire.h"
#include "session/support/models.h"
#include "support/tensors.h"

namespace ferrule::isolation {
namespace {

/// Every kind of value, nested as deep as it can be.
std::vector<Tensor> assorted_tensors() {
  const Tensor words = Tensor::from<std::string>({2}, {"", std::string("a\0b", 3)});
  const Tensor map = Tensor::map(words, Tensor::from<float>({2}, {1, 2}));
  const Tensor maps = Tensor::sequence(map.type(), {map, map});
  return {Tensor::optional(maps.type(), maps), Tensor::optional(DataType::Int8, {}),
          Tensor::sequence(DataType::String, {}), Tensor(DataType::Float16, {3, 0}),
          Tensor::from<std::int64_t>({}, {-1})};
}

bool is_same_value(const Tensor& a, const Tensor& b) {
  if (a.type() != b.type() || a.shape() != b.shape()) return false;
  if (is_container(a.type())) return std::ranges::equal(a.items(), b.items(), is_same_value);
  if (a.type() != DataType::String) return testing::same_bits(a, b);
  return std::ranges::equal(a.data<std::string_view>(), b.data<std::string_view>());
}

/// A reply that lies in memory, from a worker that will write no more.
class LastWords {
 public:
  LastWords() {
    std::fill_n(memory_.get(), kCounterBytes, std::byte{0});
    std::ranges::fill(message(), std::byte{0});
    Channel worker(Link{memory_}, Channel::Role::Worker);
    Writer write(worker);
    write(StepProfile{"node"}, Failure{ErrorCode::Closed, "why"},
          Description{.info = {.inputs = {{"x", DataType::Bool, std::vector<Dimension>(2)}},
                               .metadata = {{"key", "value"}}}});
    for (const Tensor& tensor : tensors_) write(tensor);
    worker.flush();
  }

  std::span<std::byte> counters() const { return {memory_.get(), kCounterBytes}; }
  std::span<std::byte> message() const {
    return {memory_.get() + Channel::kLinkBytes - Channel::kStraightBytes - Channel::kRingBytes,
            1500};
  }

  /// Whether the tensors arrive as they were.
  bool read() const {
    Channel parent(Link{memory_}, Channel::Role::Parent);
    parent.set_patience([]() -> std::chrono::milliseconds { throw HungUp(); });
    runtime::Recycler recycler;
    Reader read(parent, recycler);
    read.next<StepProfile>();
    read.next<Failure>();
    read.next<Description>();
    return std::ranges::all_of(tensors_, [&](const Tensor& sent) {
      return is_same_value(read.tensor(sent.type()), sent);
    });
  }

 private:
  static constexpr std::size_t kCounterBytes = 256;
  const std::shared_ptr<std::byte> memory_ = allocate(Channel::kLinkBytes);
  const std::vector<Tensor> tensors_ = assorted_tensors();
};

TEST(Wire, ATensorInARoomCrossesAsAnOffsetThatIsChecked) {
  const std::shared_ptr<std::byte> memory = allocate(Channel::kLinkBytes);
  std::fill_n(memory.get(), Channel::kHeaderBytes, std::byte{0});
  const Tensor sent = testing::noise({300'001}, 1);
  Channel worker(Link{memory}, Channel::Role::Worker);
  Writer write(worker);
  EXPECT_EQ(write.room(Channel::kStraightBytes), nullptr);
  std::byte* const room = write.room(sent.bytes().size());
  ASSERT_NE(room, nullptr);
  std::ranges::copy(sent.bytes(), room);
  write(Tensor::view(sent.type(), sent.shape(), room));
  EXPECT_TRUE(worker.fits_in_place(Channel::kStraightBytes - sent.bytes().size() - 256));
  write(sent.type(), sent.shape(), sent.size(), std::optional<std::size_t>(4096));
  worker.flush();

  Channel parent(Link{memory}, Channel::Role::Parent);
  runtime::Recycler recycler;
  Reader read(parent, recycler);
  ASSERT_EQ(read.next<Reply>(), Reply::Room);
  read.pass_room();
  const Tensor received = read.tensor(sent.type());
  std::fill_n(room, sent.bytes().size(), std::byte{0});
  EXPECT_TRUE(testing::same_bits(received, sent));
  EXPECT_THROW(read.tensor(sent.type()), Damaged);
}

TEST(Wire, CarriesEveryKindOfValueAndSurvivesDamageToAnyByte) {
  const LastWords reply;
  ASSERT_TRUE(reply.read());
  int refused = 0;
  for (const std::span<std::byte> part : {reply.counters(), reply.message()}) {
    for (std::byte& byte : part) {
      for (const std::byte flip : {std::byte{0x01}, std::byte{0xFE}}) {
        byte ^= flip;
        try {
          reply.read();
        } catch (const Damaged&) {
          ++refused;
        } catch (const HungUp&) {
          ++refused;
        }
        byte ^= flip;
      }
    }
  }
  EXPECT_GT(refused, 500);
  EXPECT_TRUE(reply.read());
}

}  // namespace
}  // namespace ferrule::isolation
