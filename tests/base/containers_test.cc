#include "base/shape.h"
#include "support/tensors.h"

namespace ferrule::testing {
namespace {

using ::testing::ElementsAre;

TEST(Strings, AreOwnedByTheirTensor) {
  const std::string long_text(100, 'x');
  const Tensor clone =
      Tensor::from<std::string>({3}, {"a", "", std::string(long_text)}).reshaped({1, 3}).clone();
  EXPECT_THAT(clone.data<std::string_view>(), ElementsAre("a", "", long_text));
  const Tensor blank(DataType::String, {2});
  EXPECT_THAT(blank.data<std::string_view>(), ElementsAre("", ""));
}

TEST(Containers, NestAsInOnnx) {
  const Tensor map =
      Tensor::map(Tensor::from<std::string>({1}, {"cat"}), Tensor::from<float>({1}, {2}));
  const Tensor maps = Tensor::sequence(map.type(), {map, map});
  const Tensor outer = Tensor::optional(maps.type(), maps);
  EXPECT_EQ(describe(outer), "optional(sequence(map(string, float32)))");
  EXPECT_EQ(item_type(item_type(item_type(outer.type()))), DataType::Float32);
  EXPECT_EQ(key_type(map.type()), DataType::String);
  EXPECT_EQ(Tensor::optional(DataType::Bool, {}).items().size(), 0);

  const Tensor copy = outer.clone();
  const Tensor& values = copy.items()[0].items()[1].items()[1];
  EXPECT_THAT(values.data<float>(), ElementsAre(2));
  EXPECT_NE(values.bytes().data(), map.items()[1].bytes().data());
}

TEST(Containers, RefuseWhatTheyCannotHold) {
  const Tensor one(DataType::Int32, {1});
  const auto is_refused = [](const std::string& text) {
    return fails_with(ErrorCode::InvalidArgument, text);
  };
  EXPECT_THAT([&] { Tensor::sequence(DataType::Float32, {one}); }, is_refused("got int32 [1]"));
  EXPECT_THAT([] { Tensor::sequence(sequence_of(DataType::Bool), {}); }, is_refused("cannot hold"));
  EXPECT_THAT([&] { Tensor::map(one, Tensor(DataType::Int32, {2})); },
              is_refused("as many values"));
  EXPECT_THAT([&] { one.items(); }, is_refused("expected a container"));
}

}  // namespace
}  // namespace ferrule::testing
