#include "ops/loops.h"

#include "base/row_walk.h"

namespace ferrule::ops {

template <class T>
void zip_chunks(const Tensor& a, const Tensor& b, Tensor& y, const Combine<T>& combine) {
  const RowWalk walk({Strided::dense(y.shape()), Strided::dense(a.shape()).broadcast(y.shape()),
                      Strided::dense(b.shape()).broadcast(y.shape())});
  std::array<T, kChunk> left_buffer;
  std::array<T, kChunk> right_buffer;
  walk.for_each([&](RowWalk::Offsets offsets) {
    for (int64_t done = 0; done < walk.length(); done += kChunk) {
      const int64_t count = std::min(kChunk, walk.length() - done);
      const std::span<T> left(left_buffer.data(), count);
      const std::span<T> right(right_buffer.data(), count);
      load<T>(a, left, offsets[1] + (done * walk.step(1)), walk.step(1));
      load<T>(b, right, offsets[2] + (done * walk.step(2)), walk.step(2));
      combine(left, right);
      store<T>(left, y, offsets[0] + done);
    }
  });
}

template void zip_chunks(const Tensor&, const Tensor&, Tensor&, const Combine<double>&);
template void zip_chunks(const Tensor&, const Tensor&, Tensor&, const Combine<int64_t>&);
template void zip_chunks(const Tensor&, const Tensor&, Tensor&, const Combine<std::uint64_t>&);

}  // namespace ferrule::ops
