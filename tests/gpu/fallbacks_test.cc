// When a load on a GPU warns of the work that it leaves to the host.
#include "ferrule/ferrule.h"
#include "support/model_builder.h"
#include "support/on_device.h"
#include "support/tensors.h"

namespace ferrule::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

/// Products of matrices of `side`, on the device. Then determinants of `rows` matrices of 16 by 16,
/// so many times, on the host.
std::vector<std::string> warnings_of(const std::string& device, int64_t side, int64_t rows,
                                     int determinants = 1) {
  ModelBuilder model;
  const std::string x = model.input("x", DataType::Float32, {side, side});
  model.output(model.node("MatMul", {x, x}));
  for (int i = 0; i < determinants; ++i) {
    const std::string name = "y" + std::to_string(i);
    model.output(model.node("Det", {model.input(name, DataType::Float32, {rows, 16, 16})}));
  }
  return Session(model.bytes(), {.device = Device::open(device)}).warnings();
}

TEST(GpuFallbacks, ALoadWarnsOnlyOfMuchWorkOnTheHost) {
  for (const std::string& name : test_devices("vulkan")) {
    EXPECT_THAT(warnings_of(name, 256, 4096),
                ElementsAre(AllOf(HasSubstr("runs on the CPU"), HasSubstr(": 1 Det."),
                                  HasSubstr("ferrule inspect MODEL --device " + name))));
    EXPECT_THAT(warnings_of(name, 4096, 256, 20), ElementsAre(HasSubstr(": 20 Det.")));
    EXPECT_THAT(warnings_of(name, 4096, 4096), IsEmpty());  // A small share.
    EXPECT_THAT(warnings_of(name, 2, 64, 3), IsEmpty());    // Little work.
    EXPECT_THAT(warnings_of(name, 2, 8, 300), IsEmpty());   // Cheap steps.
  }
  EXPECT_THAT(warnings_of("cpu", 256, 4096), IsEmpty());
}

}  // namespace
}  // namespace ferrule::testing
