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

#include "plugins/cpu/device/lines.h"
#include "plugins/cpu/device/staging.h"
#include "plugins/cpu/kernels/kernel.h"
#include "plugins/cpu/simd/arithmetic.h"
#include "plugins/cpu/simd/loops.h"

namespace tp::cpu {
namespace {

// How many cheap elements cost as much as placing one in the order.
constexpr int64_t kComparisons = 32;

// Below this many elements, starting the vector sort costs more than it saves.
constexpr size_t kFew = 32;

template <typename T>
using ShortKey = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
template <typename T>
constexpr ShortKey<T> kSignBit = ~(~ShortKey<T>{0} >> 1);

template <typename T>
ShortKey<T> KeyOf(T x) {
  using Key = ShortKey<T>;
  if constexpr (std::is_floating_point_v<T>) {
    const auto bits = std::bit_cast<Key>(x == 0 ? 0 : x);
    // Negatives run backwards.
    return std::isnan(x) ? ~Key{0} : x < 0 ? ~bits : bits | kSignBit<T>;
  } else {
    return static_cast<Key>(x) ^ (std::is_signed_v<T> ? kSignBit<T> : 0);
  }
}

// The inverse of KeyOf, for all but NaN and -0.
template <typename T>
T ValueOf(ShortKey<T> key) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::bit_cast<T>(key < kSignBit<T> ? ~key : key ^ kSignBit<T>);
  } else {
    return static_cast<T>(key ^ (std::is_signed_v<T> ? kSignBit<T> : 0));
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

// The index breaks ties, which makes any sort stable. With a short key it is
// laid out as one integer.
template <typename Key, typename Index>
struct alignas(2 * sizeof(Index)) Entry {
  bool operator<(const Entry& other) const {
    return key != other.key ? key < other.key : index < other.index;
  }

  Index index;
  Key key;
};

// Sorts lines of one length, with one thread's temporary memory.
class LineSorter {
 public:
  LineSorter(const Launch& launch, int64_t length, int64_t entry_size,
             bool descending)
      : room_(launch.allocator, length, entry_size),
        length_(length),
        descending_(descending),
        // Only `simd=none` has no stream loop, and it must use no vector code.
        scalar_(launch.loops.stream == nullptr) {}

  // Sorts the keys alone, which is much faster. It does nothing and returns
  // false if they do not tell all the elements apart.
  template <typename T>
  bool SortValues(T* out, int64_t out_stride, const void* in,
                  int64_t in_stride) const {
    const std::span keys(room_.data<ShortKey<T>>(), length_);
    const ShortKey<T> flip = descending_ ? -1 : 0;
    int lossy = 0;
    for (int64_t i = 0; i < std::ssize(keys); ++i) {
      const T x = Element<T>(in, i * in_stride);
      keys[i] = KeyOf(x) ^ flip;
      if constexpr (std::is_floating_point_v<T>) {
        lossy |= std::isnan(x);
        lossy |= std::bit_cast<ShortKey<T>>(x) == kSignBit<T>;
      }
    }
    if (lossy != 0) return false;
    Sort(keys);
    for (int64_t i = 0; i < std::ssize(keys); ++i) {
      out[i * out_stride] = ValueOf<T>(keys[i] ^ flip);
    }
    return true;
  }

  // Calls place(i, index) if element `index` belongs at position i.
  template <typename T, typename Key, typename Index, typename Place>
  void SortIndices(const void* in, int64_t stride, const Place& place) const {
    const std::span entries(room_.data<Entry<Key, Index>>(), length_);
    for (int64_t i = 0; i < length_; ++i) {
      const Key key = KeyOf(Element<T>(in, i * stride));
      entries[i] = {static_cast<Index>(i), descending_ ? ~key : key};
    }
    Sort(entries);
    for (int64_t i = 0; i < length_; ++i) place(i, entries[i].index);
  }

 private:
  template <typename Item>
  void Sort(std::span<Item> items) const {
    using Integer =
        std::conditional_t<sizeof(Item) == 16, hwy::uint128_t, ShortKey<Item>>;
    if (sizeof(Item) != sizeof(Integer) || items.size() < kFew || scalar_) {
      return std::sort(items.begin(), items.end());
    }
    vector_sort_(reinterpret_cast<Integer*>(items.data()), items.size(),
                 hwy::SortAscending());
  }

  hwy::Sorter vector_sort_;
  Scratch room_;
  int64_t length_;
  bool descending_;
  bool scalar_;
};

// sort or argsort, of elements whose compute dtype is T.
template <typename T, typename Key = decltype(KeyOf(T()))>
void Sort(const Launch& launch, const TpCall& call, bool gives_indices) {
  using Index = std::conditional_t<sizeof(Key) == 4, uint32_t, uint64_t>;
  const TpTensor& x = *call.inputs[0];
  const int64_t axis = call.attrs[0].i;
  if constexpr (sizeof(Key) == 4) {
    if (x.shape[axis] > UINT32_MAX) {
      return Sort<T, uint64_t>(launch, call, gives_indices);
    }
  }
  if (launch.Allocate(*call.results[0]) == nullptr) return;
  const StagedInput staged(launch, x);
  const Lines keys(*staged, axis);
  const Lines from(x, axis);
  const Lines to(*call.results[0], axis);
  const int64_t size = to.starts.size();
  const auto sort = [&](int64_t line, int64_t end) {
    const LineSorter sorter(launch, to.length, sizeof(Entry<Key, Index>),
                            call.attrs[1].i != 0);
    for (; line < end; ++line) {
      const std::byte* in = from.starts.Address(line);
      std::byte* out = to.starts.Address(line);
      if constexpr (std::is_arithmetic_v<T> && sizeof(T) <= 8) {
        if (!gives_indices && x.dtype == kDtypeOf<T> &&
            sorter.SortValues(reinterpret_cast<T*>(out), to.stride,
                              keys.starts.Address(line), keys.stride)) {
          continue;
        }
      }
      const auto place = [&](int64_t i, int64_t index) {
        std::byte* at = out + i * to.stride * size;
        if (gives_indices) {
          std::memcpy(at, &index, sizeof index);
        } else {
          std::memcpy(at, in + index * from.stride * size, size);
        }
      };
      sorter.SortIndices<T, Key, Index>(keys.starts.Address(line), keys.stride,
                                        place);
    }
  };
  launch.For(to.starts.count(), GrainFor(kComparisons * to.length), sort);
}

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

struct SortedSearch {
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
  if (op == "searchsorted") return SortedSearch{Bisect<T>};
  return [indices = op == "argsort"](const Launch& launch, const TpCall& call) {
    Sort<T>(launch, call, indices);
  };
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
