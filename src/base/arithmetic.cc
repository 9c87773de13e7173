#include "base/arithmetic.h"

#include <limits>

#include "base/errors.h"

namespace ferrule {
namespace {

constexpr int64_t kMin = std::numeric_limits<int64_t>::min();
constexpr int64_t kMax = std::numeric_limits<int64_t>::max();

bool product_overflows(int64_t a, int64_t b) {
  if (a == 0 || b == 0) return false;
  if (a > 0) return b > 0 ? a > kMax / b : b < kMin / a;
  return b > 0 ? a < kMin / b : b < kMax / a;
}

}  // namespace

int64_t checked_add(int64_t a, int64_t b) {
  if (b > 0 ? a > kMax - b : a < kMin - b) invalid("the size {} + {} overflows", a, b);
  return a + b;
}

int64_t checked_subtract(int64_t a, int64_t b) {
  if (b < 0 ? a > kMax + b : a < kMin + b) invalid("the size {} - {} overflows", a, b);
  return a - b;
}

int64_t checked_multiply(int64_t a, int64_t b) {
  if (product_overflows(a, b)) invalid("the size {} * {} overflows", a, b);
  return a * b;
}

}  // namespace ferrule
