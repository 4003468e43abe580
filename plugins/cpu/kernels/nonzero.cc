// flatnonzero: the positions of the true elements of a mask.
#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

#include "plugins/cpu/device/view.h"
#include "plugins/cpu/kernels/kernel.h"

namespace tp::cpu {
namespace {

// The set bits of each byte.
struct SetBits {
  std::array<std::array<int64_t, 8>, 256> positions;
  std::array<uint8_t, 256> count;
};
constexpr SetBits kSetBits = [] {
  SetBits table{};
  for (int byte = 0; byte < 256; ++byte) {
    for (int bit = 0; bit < 8; ++bit) {
      if ((byte >> bit & 1) != 0)
        table.positions[byte][table.count[byte]++] = bit;
    }
  }
  return table;
}();

// Bit i says whether byte i of `word`, from the lowest, is not zero.
uint8_t NonzeroBytes(uint64_t word) {
  constexpr uint64_t kLow = 0x7f7f7f7f7f7f7f7f;
  const uint64_t tops = (((word & kLow) + kLow) | word) & ~kLow;
  return tops * 0x0002040810204081 >> 56;
}

void FlatNonzero(const Launch& launch, const TpCall& call) {
  // Another library could change the mask between counting and listing, so it
  // is read only once, into bits.
  const View x(*call.inputs[0]);
  const Scratch room(launch.allocator, DivideUp(x.count(), 8), 1);
  auto* bits = room.data<uint8_t>();
  int64_t total = 0;
  Tile tile;
  for (int64_t begin = 0; begin < x.count(); begin += kTileBytes) {
    const int64_t count = std::min(kTileBytes, x.count() - begin);
    const std::byte* mask = x.Read(begin, count, tile.data());
    uint8_t* packed = bits + begin / 8;
    const auto pack = [&](int64_t i, int64_t bytes) {
      uint64_t word = 0;
      std::memcpy(&word, mask + 8 * i, bytes);
      packed[i] = NonzeroBytes(word);
      total += kSetBits.count[packed[i]];
    };
    for (int64_t i = 0; i < count / 8; ++i) pack(i, 8);
    if (count % 8 != 0) pack(count / 8, count % 8);
  }

  TpTensor& result = *call.results[0];
  result.shape[0] = total;
  auto* out = reinterpret_cast<int64_t*>(launch.Allocate(result));
  for (int64_t i = 0, found = 0; found < total; ++i) {
    const uint8_t byte = bits[i];
    if (byte == 0) continue;
    const auto write = [&](int count) {
#pragma omp simd
      for (int k = 0; k < count; ++k) {
        out[found + k] = 8 * i + kSetBits.positions[byte][k];
      }
    };
    // To write all eight needs no branch, and the excess is overwritten.
    if (found + 8 <= total) {
      write(8);
    } else {
      write(kSetBits.count[byte]);
    }
    found += kSetBits.count[byte];
  }
}

}  // namespace

Kernel FindNonzero(const KernelQuery& query) {
  if (query.op == "flatnonzero") return FlatNonzero;
  return nullptr;
}

}  // namespace tp::cpu
