// sort, argsort, top_k and searchsorted.
//
// They compare unsigned keys that have the elements' order, so that one sort
// serves all real dtypes. NaN is greatest, and the two zeros are equal.

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <complex>
#include <cstdint>
#include <cstring>
#include <limits>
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
// Up to this many positions are found by insertion.
constexpr int64_t kFewest = 16;

template <typename T>
using ShortKey = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
template <typename T>
constexpr ShortKey<T> kSignBit = ~(~ShortKey<T>{0} >> 1);

template <typename T>
ShortKey<T> KeyOf(T x) {
  using Key = ShortKey<T>;
  if constexpr (std::is_floating_point_v<T>) {
    // In integers and without a branch, so that loops over it are vectorised.
    const auto bits = std::bit_cast<Key>(x);
    const Key size = bits & ~kSignBit<T>;
    const Key sign = -(bits >> (8 * sizeof(Key) - 1));
    const Key nan =
        -Key{size > std::bit_cast<Key>(std::numeric_limits<T>::infinity())};
    return (kSignBit<T> + ((size ^ sign) - sign)) | nan;
  } else {
    return static_cast<Key>(x) ^ (std::is_signed_v<T> ? kSignBit<T> : 0);
  }
}

// The inverse of KeyOf, for all but NaN and -0.
template <typename T>
T ValueOf(ShortKey<T> key) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::bit_cast<T>(key < kSignBit<T> ? -key : key ^ kSignBit<T>);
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
  // Only the first `wanted` positions of a line will be asked for.
  LineSorter(const Launch& launch, int64_t length, int64_t wanted,
             int64_t entry_size, bool descending)
      : room_(launch.allocator, RoomFor(wanted, length), entry_size),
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

  // Calls place(i, index) if element `index` belongs at position i, for the
  // first `wanted` positions.
  template <typename T, typename Key, typename Index, typename Place>
  void SortIndices(const void* in, int64_t stride, int64_t wanted,
                   const Place& place) const {
    auto* entries = room_.data<Entry<Key, Index>>();
    const auto key_at = [&](int64_t i) {
      const Key key = KeyOf(Element<T>(in, i * stride));
      return descending_ ? ~key : key;
    };
    if (wanted <= kFewest) {
      KeepFirst(entries, wanted, key_at);
      for (int64_t i = 0; i < wanted; ++i) place(i, entries[i].index);
      return;
    }
    const int64_t most = RoomFor(wanted, length_);
    int64_t i = 0;
    for (; i < most; ++i) entries[i] = {static_cast<Index>(i), key_at(i)};
    int64_t count = most;
    // Each time that the room is full, only the first entries stay, and the
    // last of those keeps most later elements out.
    while (i < length_) {
      std::nth_element(entries, entries + wanted - 1, entries + count);
      const Key bar = entries[wanted - 1].key;
      for (count = wanted; i < length_ && count < most; ++i) {
        const Key key = key_at(i);
        if (key < bar) entries[count++] = {static_cast<Index>(i), key};
      }
    }
    Sort(std::span(entries, count));
    for (i = 0; i < wanted; ++i) place(i, entries[i].index);
  }

 private:
  static int64_t RoomFor(int64_t wanted, int64_t length) {
    return std::min(2 * wanted + 16, length);
  }

  // Finds the first `wanted` entries, at least one, by insertion.
  template <typename Item, typename KeyAt>
  void KeepFirst(Item* entries, int64_t wanted, const KeyAt& key_at) const {
    const auto insert = [&](int64_t place, int64_t i, auto key) {
      for (; place > 0 && key < entries[place - 1].key; --place) {
        entries[place] = entries[place - 1];
      }
      entries[place] = {static_cast<decltype(Item::index)>(i), key};
    };
    for (int64_t i = 0; i < wanted; ++i) insert(i, i, key_at(i));
    auto bar = entries[wanted - 1].key;
    for (int64_t i = wanted; i < length_; ++i) {
      if (const auto key = key_at(i); key < bar) [[unlikely]] {
        insert(wanted - 1, i, key);
        bar = entries[wanted - 1].key;
      }
    }
  }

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

// What sort, argsort or top_k asks for. Either result may be null.
struct Ordering {
  Ordering(std::string_view op, const TpCall& call)
      : values(op != "argsort" ? call.results[0] : nullptr),
        indices(op != "sort" ? call.results[call.num_results - 1] : nullptr),
        axis(call.attrs[op == "top_k" ? 1 : 0].i),
        descending(op == "top_k"
                       ? std::string_view(call.attrs[2].string) == "largest"
                       : call.attrs[1].i != 0) {}

  TpTensor* values;
  TpTensor* indices;
  int64_t axis;
  bool descending;
};

// For elements whose compute dtype is T.
template <typename T, typename Key = decltype(KeyOf(T()))>
void Sort(const Launch& launch, const TpCall& call, const Ordering& order) {
  using Index = std::conditional_t<sizeof(Key) == 4, uint32_t, uint64_t>;
  const TpTensor& x = *call.inputs[0];
  if constexpr (sizeof(Key) == 4) {
    if (x.shape[order.axis] > UINT32_MAX) {
      return Sort<T, uint64_t>(launch, call, order);
    }
  }
  for (TpTensor* result : std::span(call.results, call.num_results)) {
    if (launch.Allocate(*result) == nullptr) return;
  }
  const StagedInput staged(launch, x);
  const Lines keys(*staged, order.axis);
  const Lines from(x, order.axis);
  const Lines values(*call.results[0], order.axis);
  const Lines indices(*call.results[call.num_results - 1], order.axis);
  const int64_t size = from.starts.size();
  const auto sort = [&](int64_t line, int64_t end) {
    const LineSorter sorter(launch, from.length, values.length,
                            sizeof(Entry<Key, Index>), order.descending);
    for (; line < end; ++line) {
      const std::byte* in = from.starts.Address(line);
      std::byte* out = values.starts.Address(line);
      auto* places = reinterpret_cast<int64_t*>(indices.starts.Address(line));
      if constexpr (std::is_arithmetic_v<T> && sizeof(T) <= 8) {
        if (order.indices == nullptr && x.dtype == kDtypeOf<T> &&
            sorter.SortValues(reinterpret_cast<T*>(out), values.stride,
                              keys.starts.Address(line), keys.stride)) {
          continue;
        }
      }
      const auto place = [&](int64_t i, int64_t index) {
        if (order.indices != nullptr) places[i * indices.stride] = index;
        if (order.values != nullptr) {
          std::memcpy(out + i * values.stride * size,
                      in + index * from.stride * size, size);
        }
      };
      sorter.SortIndices<T, Key, Index>(keys.starts.Address(line), keys.stride,
                                        values.length, place);
    }
  };
  launch.For(from.starts.count(),
             GrainFor(from.length + kComparisons * values.length), sort);
}

// Finds the places of wanted[begin, end). One search is a chain of dependent
// loads, so several advance together.
template <typename T>
void Bisect(const Lines& sorted, const View& wanted, int64_t begin, int64_t end,
            bool right, int64_t* out) {
  constexpr int64_t kAtOnce = 8;
  const std::byte* table = sorted.starts.data();
  const int64_t stride = sorted.stride;
  for (; begin < end; begin += kAtOnce) {
    std::array<decltype(KeyOf(T())), kAtOnce> keys;
    for (int64_t i = 0; i < kAtOnce; ++i) {
      keys[i] =
          KeyOf(Element<T>(wanted.Address(std::min(begin + i, end - 1)), 0));
    }
    std::array<int64_t, kAtOnce> low{};
    // Written without a branch, since none could be predicted.
    for (int64_t count = sorted.length; count > 0; count /= 2) {
#pragma GCC unroll 8
      for (int64_t i = 0; i < kAtOnce; ++i) {
        const auto key =
            KeyOf(Element<T>(table, (low[i] + count / 2) * stride));
        const bool before = right ? key <= keys[i] : key < keys[i];
        low[i] += before * (count - count / 2);
      }
    }
    std::copy_n(low.begin(), std::min(kAtOnce, end - begin), out + begin);
  }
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
                 bisect(sorted, wanted, begin, end, right, out);
               });
  }

  decltype(&Bisect<float>) bisect;
};

template <typename T>
Kernel KernelOf(std::string_view op) {
  if (op == "searchsorted") return SortedSearch{Bisect<T>};
  return [op](const Launch& launch, const TpCall& call) {
    Sort<T>(launch, call, Ordering(op, call));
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
  if (op != "sort" && op != "argsort" && op != "top_k" && op != "searchsorted")
    return nullptr;
  return KernelAmong(op, ComputeDtype(query.operands), kReals);
}

}  // namespace tp::cpu
