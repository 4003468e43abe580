// searchsorted and isin.

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <type_traits>

#include "plugins/cpu/device/staging.h"
#include "plugins/cpu/device/view.h"
#include "plugins/cpu/kernels/copy.h"
#include "plugins/cpu/kernels/kernel.h"
#include "plugins/cpu/kernels/order.h"
#include "plugins/cpu/simd/arithmetic.h"

namespace tp::cpu {
namespace {

// Calls visit(begin, count, elements) for each tile of `view`, on any thread.
// One element costs as much as `cost` cheap ones.
template <typename Visit>
void ForEachTile(const Launch& launch, const View& view, int64_t cost,
                 const Visit& visit) {
  launch.For(view.count(), GrainFor(cost), [&](int64_t begin, int64_t end) {
    Tile tile;
    const int64_t step = kTileBytes / view.size();
    for (; begin < end; begin += step) {
      const int64_t count = std::min(step, end - begin);
      visit(begin, count, view.Read(begin, count, tile.data()));
    }
  });
}

// Calls found(i, place) with the place of wanted[i] in the line `sorted`. One
// search is a chain of dependent loads, so several advance together.
template <typename T, typename Found>
void Bisect(const View& sorted, const void* wanted, int64_t total, bool right,
            const Found& found) {
  constexpr int64_t kAtOnce = 8;
  const std::byte* table = sorted.data();
  const int64_t stride = sorted.last().stride / sorted.size();
  for (int64_t begin = 0; begin < total; begin += kAtOnce) {
    std::array<decltype(KeyOf(T())), kAtOnce> keys;
    for (int64_t i = 0; i < kAtOnce; ++i) {
      keys[i] = KeyOf(Element<T>(wanted, std::min(begin + i, total - 1)));
    }
    std::array<int64_t, kAtOnce> low{};
    // Written without a branch, since none could be predicted.
    for (int64_t count = sorted.count(); count > 0; count /= 2) {
#pragma GCC unroll 8
      for (int64_t i = 0; i < kAtOnce; ++i) {
        const auto key =
            KeyOf(Element<T>(table, (low[i] + count / 2) * stride));
        const bool before = right ? key <= keys[i] : key < keys[i];
        low[i] += before * (count - count / 2);
      }
    }
    for (int64_t i = 0; i < std::min(kAtOnce, total - begin); ++i) {
      found(begin + i, low[i]);
    }
  }
}

template <typename T>
void SearchSorted(const Launch& launch, const TpCall& call) {
  if (call.inputs[2] != nullptr) throw Error(TP_DECLINED, "has a sorter");
  auto* out = reinterpret_cast<int64_t*>(launch.Allocate(*call.results[0]));
  const StagedInput x1(launch, *call.inputs[0]);
  const StagedInput x2(launch, *call.inputs[1]);
  const View sorted(*x1);
  const bool right = std::string_view(call.attrs[0].string) == "right";
  ForEachTile(launch, View(*x2), kComparisons,
              [&](int64_t begin, int64_t count, const void* wanted) {
                Bisect<T>(sorted, wanted, count, right,
                          [&](int64_t i, int64_t at) { out[begin + i] = at; });
              });
}

// Writes whether each element of `x` is a member, by a table with an entry for
// each number of their range, and one more for all other numbers.
template <typename T>
void LookUp(const Launch& launch, const View& x, std::span<const T> members,
            T least, T range, bool invert, bool* out) {
  const uint64_t beyond = uint64_t{range} + 1;
  const Scratch room(launch.allocator, beyond + 1, 1);
  auto* table = room.data<bool>();
  std::fill_n(table, beyond + 1, invert);
  for (const T member : members) table[T(member - least)] = !invert;
  ForEachTile(launch, x, 1, [=](int64_t begin, int64_t count, const void* in) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i) {
      const T offset = Element<T>(in, i) - least;
      out[begin + i] = table[std::min<uint64_t>(offset, beyond)];
    }
  });
}

// For all integers of the size of T, which is unsigned.
template <typename T>
void IsIn(const Launch& launch, const TpCall& call) {
  auto* out = reinterpret_cast<bool*>(launch.Allocate(*call.results[0]));
  const View x(*call.inputs[0]);
  const View given(*call.inputs[1]);
  const bool invert = call.attrs[0].i != 0;
  if (x.count() == 0 || given.count() == 0) {
    return void(std::fill_n(out, x.count(), invert));
  }
  const Scratch copy(launch.allocator, given.count(), sizeof(T));
  Copy(launch, given, copy.data());
  const std::span members(copy.data<T>(), given.count());
  // Small negative numbers lie close to small positive ones in this order.
  const auto [least, greatest] = std::ranges::minmax(
      members, {}, [](T member) { return std::make_signed_t<T>(member); });
  // The table may take 8 bytes for each element of the inputs.
  if (const T range = greatest - least;
      range / 8 < static_cast<uint64_t>(x.count() + given.count())) {
    return LookUp<T>(launch, x, members, least, range, invert, out);
  }
  KeySorter(launch).Sort(members);
  // The search leaves out the last member, so it always gives a valid index.
  const View sorted(copy.data(), sizeof(T), given.count() - 1);
  ForEachTile(launch, x, kComparisons,
              [&](int64_t begin, int64_t count, const void* in) {
                Bisect<T>(sorted, in, count, false, [&](int64_t i, int64_t at) {
                  out[begin + i] = (members[at] == Element<T>(in, i)) != invert;
                });
              });
}

}  // namespace

Kernel FindSearchSorted(const KernelQuery& query) {
  if (query.op == "searchsorted") {
    return KernelForOrdered(query.operands, []<typename T>(T) -> Kernel {
      return SearchSorted<T>;
    });
  }
  const DLDataType dtype = query.operands;
  if (query.op != "isin" || (dtype.code != kDLInt && dtype.code != kDLUInt)) {
    return nullptr;
  }
  if (dtype.bits == 8) return IsIn<uint8_t>;
  if (dtype.bits == 16) return IsIn<uint16_t>;
  if (dtype.bits == 32) return IsIn<uint32_t>;
  if (dtype.bits == 64) return IsIn<uint64_t>;
  return nullptr;
}

}  // namespace tp::cpu
