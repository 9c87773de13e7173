#include "vision/pictures/deflate.h"

#include <third_party/zlib.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <functional>
#include <queue>
#include <utility>

namespace ferrule::vision {
namespace {

// Symbols are the bytes, the end of a block, and the lengths of matches.
constexpr std::size_t kEndOfBlock = 256;
constexpr std::size_t kSymbols = 286;
constexpr int kLongestCode = 15;

using Counts = std::array<std::size_t, kSymbols>;

/// Its first bit is the lowest.
struct Bits {
  std::uint32_t value = 0;
  int count = 0;
};

/// Huffman codes are packed from their highest bit, unlike all else.
Bits huffman_bits(std::uint32_t code, int length) {
  Bits bits{.count = length};
  for (int i = 0; i < length; ++i) bits.value |= ((code >> i) & 1) << (length - 1 - i);
  return bits;
}

/// The depth of each symbol in Huffman's tree, or 0 if it does not occur.
std::array<int, kSymbols> tree_depths(const Counts& counts) {
  using Weighted = std::pair<std::size_t, std::size_t>;
  std::priority_queue<Weighted, std::vector<Weighted>, std::greater<>> roots;
  for (std::size_t symbol = 0; symbol < kSymbols; ++symbol) {
    if (counts[symbol] != 0) roots.emplace(counts[symbol], symbol);
  }
  std::array<std::size_t, 2 * kSymbols> parent{};
  for (std::size_t joint = kSymbols; roots.size() > 1; ++joint) {
    std::size_t weight = 0;
    for (int child = 0; child < 2; ++child, roots.pop()) {
      weight += roots.top().first;
      parent[roots.top().second] = joint;
    }
    roots.emplace(weight, joint);
  }
  std::array<int, kSymbols> depths{};
  for (std::size_t symbol = 0; symbol < kSymbols; ++symbol) {
    for (std::size_t node = parent[symbol]; node != 0; node = parent[node]) ++depths[symbol];
  }
  return depths;
}

std::array<Bits, kSymbols> huffman_codes(Counts counts) {
  std::array<int, kSymbols> lengths = tree_depths(counts);
  while (std::ranges::max(lengths) > kLongestCode) {
    // Counts that are more alike make a flatter tree.
    for (std::size_t& count : counts) count = (count + 1) / 2;
    lengths = tree_depths(counts);
  }
  std::array<Bits, kSymbols> codes{};
  std::uint32_t next = 0;
  for (int length = 1; length <= kLongestCode; ++length, next *= 2) {
    for (std::size_t symbol = 0; symbol < kSymbols; ++symbol) {
      if (lengths[symbol] == length) codes[symbol] = huffman_bits(next++, length);
    }
  }
  return codes;
}

/// Calls `take(symbol, bits that follow it)` for all of a block.
template <class Take>
void for_each_symbol(std::span<const std::uint8_t> data, const Take& take) {
  constexpr std::size_t kStep = 8;
  constexpr std::size_t kLongestRun = 256;
  const auto are_zeros = [&](std::size_t at) {
    std::uint64_t word = 1;
    if (at + kStep <= data.size()) std::memcpy(&word, &data[at], kStep);
    return word == 0;
  };
  for (std::size_t at = 0; at < data.size();) {
    std::size_t run = 0;
    while (run < kLongestRun && are_zeros(at + run) && at > 0 && data[at - 1] == 0) run += kStep;
    if (run == 0) {
      for (const std::size_t end = std::min(at + kStep, data.size()); at < end; ++at) {
        take(data[at], Bits());
      }
      continue;
    }
    // A length is coded by its three highest bits. The rest follow, and a 0 for the distance of 1.
    const auto length = static_cast<std::uint32_t>(run - 3);
    const int rest = static_cast<int>(std::bit_width(length)) - 3;
    take(kEndOfBlock + 1 + 4 * rest + (length >> rest), Bits{length % (1U << rest), rest + 1});
    at += run;
  }
  take(kEndOfBlock, Bits());
}

/// Writes to memory that has eight bytes to spare.
struct BitWriter {
  std::uint8_t* next;
  std::uint64_t pending = 0;
  int count = 0;

  void put(Bits bits) {
    static_assert(std::endian::native == std::endian::little);
    pending |= std::uint64_t{bits.value} << count;
    count += bits.count;
    std::memcpy(next, &pending, sizeof pending);
    next += count >> 3;
    pending >>= count & ~7;
    count &= 7;
  }
};

}  // namespace

std::vector<std::uint8_t> zlib_stream(std::span<const std::uint8_t> data) {
  Counts counts{};
  std::size_t bits = 0;
  for_each_symbol(data, [&](std::size_t symbol, Bits rest) {
    ++counts[symbol];
    bits += rest.count;
  });
  const std::array<Bits, kSymbols> codes = huffman_codes(counts);
  for (std::size_t i = 0; i < kSymbols; ++i) bits += counts[i] * codes[i].count;

  constexpr std::size_t kRoomForHeaders = 256;
  std::vector<std::uint8_t> stream(bits / 8 + kRoomForHeaders);
  BitWriter writer{stream.data()};
  writer.put({0x0178, 16});         // zlib's header.
  writer.put({0b101, 3});           // The last block, with codes of its own.
  writer.put({kSymbols - 257, 5});  // All the symbols,
  writer.put({2 - 1, 5});           // two distances,
  writer.put({19 - 4, 4});          // and all the codes for their lengths:
  writer.put({0, 3 * 3});           // none for the three that repeat one,
  for (int length = 0; length <= kLongestCode; ++length) writer.put({4, 3});  // and 4 bits each.
  for (const Bits& code : codes) writer.put(huffman_bits(code.count, 4));
  for (int distance = 1; distance <= 2; ++distance) writer.put(huffman_bits(1, 4));

  for_each_symbol(data, [&](std::size_t symbol, Bits rest) {
    const Bits code = codes[symbol];
    writer.put({code.value | (rest.value << code.count), code.count + rest.count});
  });
  writer.put({0, -writer.count & 7});
  const auto checksum = static_cast<std::uint32_t>(adler32_z(1, data.data(), data.size()));
  for (int shift = 24; shift >= 0; shift -= 8) writer.put({(checksum >> shift) & 0xFF, 8});
  stream.resize(writer.next - stream.data());
  return stream;
}

}  // namespace ferrule::vision
