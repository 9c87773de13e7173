// The table itself, and the values and descriptions that pass through it.
#include <array>
#include <cstdlib>
#include <cstring>

#include "client.h"

namespace ferrule::ort {
namespace {

using testing::Proto;

template <class Result, class... Parameters>
Result call_with_zeros(Result (*call)(Parameters...)) {
  return call(Parameters{}...);
}

void expect_failure(const std::string& name, const std::string& code, OrtStatus* status) {
  // The one call with a status that needs nothing.
  if (name == "ReleaseAvailableProviders") return ok(status);
  EXPECT_THAT(outcome(status), ::testing::StartsWith(code + " " + name + ": "));
}

template <class Result, class... Parameters>
void survive_zeros(Result (*call)(Parameters...)) {
  if constexpr (std::is_same_v<Result, OrtStatus*>) {
    outcome(call_with_zeros(call));
  } else {
    call_with_zeros(call);
  }
}

TEST(Table, ServesEveryVersionUpToItsOwn) {
  const OrtApiBase& base = *OrtGetApiBase();
  for (uint32_t version = 1; version <= kApiVersion; ++version) {
    EXPECT_EQ(base.GetApi(version), &api());
  }
  ::testing::internal::CaptureStderr();
  EXPECT_EQ(base.GetApi(kApiVersion + 1), nullptr);
  EXPECT_THAT(::testing::internal::GetCapturedStderr(), HasSubstr("serves versions 1 to"));
  EXPECT_EQ(base.GetVersionString(), "1." + std::to_string(kApiVersion) + ".0");
  EXPECT_THAT(api().GetBuildInfoString(), HasSubstr("ferrule "));
}

TEST(Table, EverySlotTakesNullsAndFailsUnderItsOwnName) {
  const OrtApi& table = api();
#define CALL(name, ...) expect_failure(#name, "2", call_with_zeros(table.name));
#define IGNORED(name, ...) CALL(name)
#define DIRECT(name, ...) survive_zeros(table.name);
#define RELEASE(name, type) table.name(nullptr);
#define REFUSED(name) expect_failure(#name, "9", table.name());
#define ABSENT(name) ASSERT_EQ(table.name(), 0U);
#include "ort/slots.inc"
}

TEST(Table, KeepsPairs) {
  OrtKeyValuePairs* pairs = nullptr;
  api().CreateKeyValuePairs(&pairs);
  for (const char* key : {"a", "b", "b"}) api().AddKeyValuePair(pairs, key, "old");
  api().AddKeyValuePair(pairs, "b", "new");
  api().RemoveKeyValuePair(pairs, "a");
  Names keys = nullptr;
  Names values = nullptr;
  size_t count = 0;
  api().GetKeyValuePairs(pairs, &keys, &values, &count);
  ASSERT_EQ(count, 1U);
  EXPECT_EQ(std::string(keys[0]) + values[0], "bnew");
  EXPECT_EQ(api().GetKeyValue(pairs, "a"), nullptr);
  api().ReleaseKeyValuePairs(pairs);
}

Held<OrtValue> tensor_over(void* data, size_t size, ElementType type, const Shape& shape) {
  return make(api().ReleaseValue, api().CreateTensorWithDataAsOrtValue, memory_named("Cpu"), data,
              size, shape.data(), shape.size(), type);
}

TEST(Tensors, UseTheCallersMemoryEvenUnaligned) {
  const Held<OrtSession> session = load(doubling().bytes());
  alignas(4) std::array<char, 12> room{};
  for (const int offset : {0, 1}) {
    const Held<OrtValue> x = tensor_over(&room[offset], 8, element(DataType::Float32), {2});
    std::memcpy(&room[offset], Floats{1, 2}.data(), 8);
    EXPECT_THAT(elements(run(session, x)), ElementsAre(2, 4));
  }
  EXPECT_TRUE(
      elements(run(session, tensor_over(nullptr, 0, element(DataType::Float32), {0}))).empty());
}

TEST(Tensors, RefuseWhatCannotBe) {
  std::array<float, 4> room{};
  const auto attempt = [&](const Shape& shape, int type = 1, const char* memory = "Cpu") {
    OrtValue* value = nullptr;
    return outcome(api().CreateTensorWithDataAsOrtValue(memory_named(memory), room.data(), 16,
                                                        shape.data(), shape.size(),
                                                        ElementType{type}, &value));
  };
  EXPECT_THAT(attempt({5}), HasSubstr("float32 [5] needs 20 bytes, got 16"));
  EXPECT_THAT(attempt({0, -1}), HasSubstr("the shape [0, -1] has a negative size"));
  EXPECT_THAT(attempt({1LL << 32, 1LL << 32}), HasSubstr("too many elements"));
  EXPECT_THAT(attempt({1}, 0), HasSubstr("undefined"));
  EXPECT_THAT(attempt({1}, 8), HasSubstr("strings"));
  EXPECT_THAT(attempt({1}, 1000), HasSubstr("no element type 1000"));
  EXPECT_THAT(attempt({1}, 1, "Hip"), HasSubstr("no \"Hip\" memory"));
}

TEST(Tensors, HaveAnAddressForEachElement) {
  const Held<OrtValue> value = new_tensor(element(DataType::Int16), {2, 3});
  EXPECT_EQ(get<void*>(api().TensorAt, value, Shape{1, 2}.data(), 2), data_of<int16_t>(value) + 5);
  void* out = nullptr;
  EXPECT_THAT(outcome(api().TensorAt(value, Shape{1, 3}.data(), 2, &out)),
              HasSubstr("axis 1: expected an index below 3, got 3"));
}

Bytes cast_between(DataType from, DataType to) {
  ModelBuilder model(25, 12);
  model.named_node("Cast", {model.input("x", from, {"n"})}, {"y"}, {{"to", static_cast<int>(to)}});
  model.output("y", to);
  return model.bytes();
}

TEST(Tensors, PackSmallElements) {
  const Held<OrtValue> nibbles =
      run(load(cast_between(DataType::Float32, DataType::Int4)), list_of({1, -2, 7}));
  EXPECT_THAT(elements<uint8_t>(nibbles), ElementsAre(0xE1, 0x07));
  EXPECT_THAT(elements(run(load(cast_between(DataType::Int4, DataType::Float32)), nibbles)),
              ElementsAre(1, -2, 7));

  uint8_t pairs = 0b00'11'10'01;
  EXPECT_THAT(elements(run(load(cast_between(DataType::UInt2, DataType::Float32)),
                           tensor_over(&pairs, 1, ElementType::UInt2, {3}))),
              ElementsAre(1, 2, 3));
}

Held<OrtValue> texts(const std::vector<const char*>& strings) {
  Held<OrtValue> value = new_tensor(element(DataType::String), {std::ssize(strings)});
  ok(api().FillStringTensor(value, strings.data(), strings.size()));
  return value;
}

std::string text_at(OrtValue* value, size_t index) {
  std::string text(get<size_t>(api().GetStringTensorElementLength, value, index), '?');
  ok(api().GetStringTensorElement(value, text.size(), index, text.data()));
  return text;
}

TEST(Strings, PassThroughARun) {
  ModelBuilder model;
  model.named_node("Concat", {model.input("x", DataType::String, {"n"}), "x"}, {"y"},
                   {{"axis", 0}});
  model.output("y", DataType::String);
  const Held<OrtValue> x = texts({"", "old", "old"});
  ok(api().FillStringTensorElement(x, "né", 1));
  std::memcpy(get<char*>(api().GetResizedStringTensorElementBuffer, x, 2, 3), "a\0b", 3);

  const Held<OrtValue> y = run(load(model.bytes()), x);
  std::string all(get<size_t>(api().GetStringTensorDataLength, y), '?');
  std::array<size_t, 6> offsets{};
  ok(api().GetStringTensorContent(y, all.data(), all.size(), offsets.data(), 6));
  EXPECT_EQ(all, std::string("néa\0bnéa\0b", 12));
  EXPECT_THAT(offsets, ElementsAre(0, 0, 3, 6, 6, 9));
  EXPECT_EQ(text_at(y, 4), "né");

  EXPECT_THAT(outcome(api().GetStringTensorContent(y, all.data(), 11, offsets.data(), 6)),
              HasSubstr("expected room for 12 bytes, got 11"));
  EXPECT_THAT(outcome(api().FillStringTensorElement(y, "", 6)), HasSubstr("below 6, got 6"));
  EXPECT_THAT(outcome(api().FillStringTensorElement(list_of({1}), "", 0)), HasSubstr("float32"));
}

Held<OrtValue> container(ValueKind kind, const std::vector<const OrtValue*>& items) {
  return make(api().ReleaseValue, api().CreateValue, items.data(), items.size(), kind);
}

Held<OrtValue> item_at(OrtValue* value, int index) {
  return make(api().ReleaseValue, api().GetValue, value, index, allocator());
}

/// One node from "x" to "y", which are of these TypeProtos.
Bytes typed_node(const std::string& op, const Proto& input, const Proto& output) {
  ModelBuilder model;
  model.named_node(op, {"x"}, {"y"});
  model.graph.add(11, Proto().add(1, "x").add(2, input))
      .add(12, Proto().add(1, "y").add(2, output));
  return model.bytes();
}

Proto floats_type() { return Proto().add(1, Proto().add(1, 1)); }

Held<OrtTypeInfo> input_info(OrtSession* session) {
  return make(api().ReleaseTypeInfo, api().SessionGetInputTypeInfo, session, 0);
}

TEST(Containers, SequencesPassThroughARun) {
  const Proto type = Proto().add(4, Proto().add(1, floats_type()));
  const Held<OrtSession> session = load(typed_node("Identity", type, type));
  const Held<OrtValue> y =
      run(session, container(ValueKind::Sequence, {list_of({1}), list_of({2, 3})}));
  EXPECT_EQ(get<ValueKind>(api().GetValueType, y), ValueKind::Sequence);
  EXPECT_EQ(get<size_t>(api().GetValueCount, y), 2U);
  EXPECT_THAT(elements(item_at(y, 1)), ElementsAre(2, 3));
  EXPECT_THROW(item_at(y, 2), std::runtime_error);
  EXPECT_THROW(container(ValueKind::Sequence, {list_of({1}), texts({"a"})}), std::runtime_error);

  const Held<OrtTypeInfo> info = input_info(session);
  using Tensors = const OrtTensorTypeAndShapeInfo*;
  EXPECT_EQ(get<Tensors>(api().CastTypeInfoToTensorInfo, info), nullptr);
  const auto item = make(api().ReleaseTypeInfo, api().GetSequenceElementType,
                         get<const OrtTypeInfo*>(api().CastTypeInfoToSequenceTypeInfo, info));
  const auto tensor = get<Tensors>(api().CastTypeInfoToTensorInfo, item);
  EXPECT_EQ(get<ElementType>(api().GetTensorElementType, tensor), element(DataType::Float32));
  EXPECT_FALSE(api().TensorTypeAndShape_HasShape(tensor));
}

TEST(Containers, MapsAreInTheOrderOfTheirKeys) {
  const Held<OrtValue> maps =
      container(ValueKind::Sequence,
                {container(ValueKind::Map, {texts({"pear", "fig", "lime"}), list_of({1, 2, 3})})});
  EXPECT_THROW(container(ValueKind::Map, {list_of({1}), list_of({1})}), std::runtime_error);
  const Held<OrtValue> map = item_at(maps, 0);
  EXPECT_EQ(text_at(item_at(map, 0), 0), "fig");
  EXPECT_THAT(elements(item_at(map, 1)), ElementsAre(2, 3, 1));

  const auto info = make(api().ReleaseTypeInfo, api().GetTypeInfo, map);
  const auto* const as_map = get<const OrtTypeInfo*>(api().CastTypeInfoToMapTypeInfo, info);
  EXPECT_EQ(get<ElementType>(api().GetMapKeyType, as_map), element(DataType::String));
  const auto values = make(api().ReleaseTypeInfo, api().GetMapValueType, as_map);
  EXPECT_EQ(get<ValueKind>(api().GetOnnxTypeFromTypeInfo, values), ValueKind::Tensor);
}

TEST(Containers, AnOptionalIsWhatItHoldsOrNothing) {
  const Proto type = Proto().add(9, Proto().add(1, floats_type()));
  const Held<OrtSession> session = load(typed_node("Identity", type, type));
  EXPECT_EQ(get<ValueKind>(api().GetOnnxTypeFromTypeInfo, input_info(session)),
            ValueKind::Optional);
  EXPECT_THAT(elements(run(session, list_of({5}))), ElementsAre(5));

  const auto none =
      make(api().ReleaseValue, api().Run, session, nullptr, nullptr, nullptr, 0, &kY, 1);
  EXPECT_EQ(get<int>(api().HasValue, none), 0);
  EXPECT_EQ(get<int>(api().HasValue, run(session, none)), 0);
}

TEST(Descriptions, GiveSizesAndNamesAndOutliveTheSession) {
  ModelBuilder model;
  model.named_node("Relu", {model.input("x", DataType::Float32, {"batch", 3, "side"})}, {"y"});
  model.output("y");
  const Held<OrtSessionOptions> options = new_options();
  ok(api().AddFreeDimensionOverrideByName(options, "side", 7));
  const Held<OrtTypeInfo> info = input_info(load(model.bytes(), options));

  const auto* tensor = get<const OrtTensorTypeAndShapeInfo*>(api().CastTypeInfoToTensorInfo, info);
  ASSERT_EQ(get<size_t>(api().GetDimensionsCount, tensor), 3U);
  Shape sizes(4, 99);
  std::array<const char*, 3> names{};
  ok(api().GetDimensions(tensor, sizes.data(), 4));
  ok(api().GetSymbolicDimensions(tensor, names.data(), 3));
  EXPECT_THAT(sizes, ElementsAre(-1, 3, 7, 99));
  EXPECT_THAT(std::vector<std::string>(names.begin(), names.end()), ElementsAre("batch", "", ""));
  EXPECT_EQ(get<size_t>(api().GetTensorShapeElementCount, tensor), SIZE_MAX);
}

struct CountingAllocator : OrtAllocator {
  CountingAllocator() : OrtAllocator{1} {
    Alloc = [](OrtAllocator* self, size_t size) {
      ++static_cast<CountingAllocator*>(self)->live;
      return std::malloc(size);
    };
    Free = [](OrtAllocator* self, void* block) {
      --static_cast<CountingAllocator*>(self)->live;
      std::free(block);
    };
    Info = [](const OrtAllocator*) { return allocator()->Info(allocator()); };
  }
  int live = 0;
};

TEST(Allocators, TheClientsOwnIsUsed) {
  CountingAllocator counting;
  Held<OrtValue> value = new_tensor(element(DataType::Float32), {3}, &counting);
  char* const name = get<char*>(api().SessionGetInputName, load(doubling().bytes()), 0, &counting);
  EXPECT_EQ(counting.live, 2);
  ok(api().AllocatorFree(&counting, name));
  value.reset();
  EXPECT_EQ(counting.live, 0);
}

TEST(Allocators, MayGoBeforeTheirTensors) {
  const Held<OrtSession> session = load(doubling().bytes());
  auto own = make(api().ReleaseAllocator, api().CreateAllocator, session, memory_named("Cpu"));
  const Held<OrtValue> made = new_tensor(element(DataType::Float32), {1}, own);
  const auto adopted = make(api().ReleaseValue, api().CreateTensorWithDataAndDeleterAsOrtValue, own,
                            get<void*>(api().AllocatorAlloc, own, 4), 4, Shape{1}.data(), 1,
                            element(DataType::Float32));
  own.reset();
  api().ReleaseAllocator(allocator());
  *data_of<float>(made) = 4;
  const OrtValue* const source = made;
  OrtValue* const target = adopted;
  ok(api().CopyTensors(new_env(), &source, &target, nullptr, 1));
  EXPECT_THAT(elements(run(session, adopted)), ElementsAre(8));

  OrtAllocator* out = nullptr;
  EXPECT_THAT(outcome(api().CreateAllocator(session, memory_named("Cuda"), &out)),
              HasSubstr("a session on cpu has no \"Cuda\" memory"));
}

}  // namespace
}  // namespace ferrule::ort
