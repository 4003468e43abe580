// sort, argsort and searchsorted.
//
// They compare unsigned keys that have the elements' order, so that one sort
// serves all real dtypes. NaN is greatest, and the two zeros are equal.

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <complex>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>

#include "plugins/cpu/arithmetic.h"
#include "plugins/cpu/complex_loops.h"
#include "plugins/cpu/lines.h"
#include "plugins/cpu/staging.h"

namespace tp::cpu {
namespace {

constexpr uint64_t kSignBit = uint64_t{1} << 63;

// How many cheap elements cost as much as placing one in the order.
constexpr int64_t kComparisons = 32;

template <typename T>
uint64_t KeyOf(T x) {
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(x)) return UINT64_MAX;
    const auto bits = std::bit_cast<uint64_t>(x == 0 ? 0.0 : x);
    return bits ^ (kSignBit | -(bits >> 63));  // Negatives run backwards.
  } else {
    return static_cast<uint64_t>(x) ^ (std::is_signed_v<T> ? kSignBit : 0);
  }
}

struct LongKey {
  auto operator<=>(const LongKey&) const = default;
  LongKey operator~() const { return {~first, ~second, ~third}; }

  uint64_t first;
  uint64_t second;
  uint64_t third;
};

LongKey KeyOf(Int128 x) {
  return {0, KeyOf(static_cast<int64_t>(x >> 64)), static_cast<uint64_t>(x)};
}

// NumPy's order: by the real part and then the imaginary, with NaNs last.
template <typename T>
LongKey KeyOf(std::complex<T> z) {
  const uint64_t nans = 2 * std::isnan(z.real()) + std::isnan(z.imag());
  return {nans, KeyOf(z.real()), KeyOf(z.imag())};
}

// The index breaks ties, which makes any sort stable. With a key of 64 bits it
// is laid out as one integer of 128.
template <typename Key>
struct alignas(16) Entry {
  bool operator<(const Entry& other) const {
    return key != other.key ? key < other.key : index < other.index;
  }

  int64_t index;
  Key key;
};

template <typename Key>
void SortEntries(const hwy::Sorter& vector_sort,
                 std::span<Entry<Key>> entries) {
  // Starting the vector sort costs as much as sorting so many without it.
  constexpr size_t kFew = 64;
  if (sizeof(Entry<Key>) != sizeof(hwy::uint128_t) || entries.size() < kFew) {
    return std::sort(entries.begin(), entries.end());
  }
  vector_sort(reinterpret_cast<hwy::uint128_t*>(entries.data()), entries.size(),
              hwy::SortAscending());
}

template <typename T>
void ReadKeys(std::span<Entry<decltype(KeyOf(T()))>> entries, const void* line,
              int64_t stride, bool descending) {
  for (int64_t i = 0; i < std::ssize(entries); ++i) {
    const auto key = KeyOf(Element<T>(line, i * stride));
    entries[i] = {i, descending ? ~key : key};
  }
}

template <typename Key>
struct Sorter {
  void operator()(const Launch& launch, const TpCall& call) const {
    if (launch.Allocate(*call.results[0]) == nullptr) return;
    const int64_t axis = call.attrs[0].i;
    const StagedInput staged(launch, *call.inputs[0]);
    const Lines keys(*staged, axis);
    const Lines from(*call.inputs[0], axis);
    const Lines to(*call.results[0], axis);
    const int64_t size = to.starts.size();
    const auto sort = [&](int64_t line, int64_t end) {
      const hwy::Sorter vector_sort;
      const Scratch room(launch.allocator, to.length, sizeof(Entry<Key>));
      const std::span entries(room.data<Entry<Key>>(), to.length);
      for (; line < end; ++line) {
        read_keys(entries, keys.starts.Address(line), keys.stride,
                  call.attrs[1].i != 0);
        SortEntries(vector_sort, entries);
        const std::byte* in = from.starts.Address(line);
        std::byte* out = to.starts.Address(line);
        for (int64_t i = 0; i < to.length; ++i) {
          const int64_t& index = entries[i].index;
          const void* value = &index;
          if (!gives_indices) value = in + index * from.stride * size;
          std::memcpy(out + i * to.stride * size, value, size);
        }
      }
    };
    launch.For(to.starts.count(), GrainFor(kComparisons * to.length), sort);
  }

  void (*read_keys)(std::span<Entry<Key>>, const void*, int64_t, bool);
  bool gives_indices;
};

template <typename T>
int64_t Bisect(const Lines& sorted, const void* element, bool right) {
  const auto wanted = KeyOf(Element<T>(element, 0));
  int64_t low = 0;
  // Written without a branch, since none could be predicted.
  for (int64_t count = sorted.length; count > 0; count /= 2) {
    const auto key = KeyOf(
        Element<T>(sorted.starts.data(), (low + count / 2) * sorted.stride));
    const bool before = right ? key <= wanted : key < wanted;
    low += before * (count - count / 2);
  }
  return low;
}

struct Searcher {
  void operator()(const Launch& launch, const TpCall& call) const {
    if (call.inputs[2] != nullptr) throw Error(TP_DECLINED, "has a sorter");
    auto* out = reinterpret_cast<int64_t*>(launch.Allocate(*call.results[0]));
    const StagedInput x1(launch, *call.inputs[0]);
    const StagedInput x2(launch, *call.inputs[1]);
    const Lines sorted(*x1, 0);
    const View wanted(*x2);
    const bool right = std::string_view(call.attrs[0].string) == "right";
    launch.For(wanted.count(), GrainFor(kComparisons),
               [&](int64_t begin, int64_t end) {
                 for (int64_t i = begin; i < end; ++i) {
                   out[i] = bisect(sorted, wanted.Address(i), right);
                 }
               });
  }

  int64_t (*bisect)(const Lines&, const void*, bool);
};

template <typename T>
Kernel KernelOf(std::string_view op) {
  if (op == "searchsorted") return Searcher{Bisect<T>};
  return Sorter<decltype(KeyOf(T()))>{ReadKeys<T>, op == "argsort"};
}

template <typename... T>
Kernel KernelAmong(std::string_view op, DLDataType dtype, Types<T...>) {
  for (const auto& [known, make] :
       {std::pair(kComplex64, &KernelOf<std::complex<float>>),
        std::pair(kComplex128, &KernelOf<std::complex<double>>),
        std::pair(kInt128, &KernelOf<Int128>),
        std::pair(kDtypeOf<T>, &KernelOf<T>)...}) {
    if (known == dtype) return make(op);
  }
  return nullptr;
}

}  // namespace

Kernel FindSorting(const KernelQuery& query) {
  const std::string_view op = query.op;
  if (op != "sort" && op != "argsort" && op != "searchsorted") return nullptr;
  return KernelAmong(op, ComputeDtype(query.operands), kReals);
}

}  // namespace tp::cpu
