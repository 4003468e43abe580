// sort, argsort and top_k.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <ranges>
#include <span>
#include <string_view>
#include <type_traits>

#include "plugins/cpu/device/lines.h"
#include "plugins/cpu/kernels/kernel.h"
#include "plugins/cpu/kernels/order.h"
#include "plugins/cpu/simd/arithmetic.h"
#include "plugins/cpu/simd/loops.h"

namespace tp::cpu {
namespace {

// Up to this many positions are found by insertion.
constexpr int64_t kFewest = 16;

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
      : sorter_(launch),
        room_(launch.allocator, RoomFor(wanted, length), entry_size),
        length_(length),
        descending_(descending) {}

  // Sorts the keys alone, which is much faster. Returns false, having written
  // nothing, if the line has a NaN or -0, whose bits a key does not keep.
  template <typename T>
  bool SortValues(T* out, int64_t out_stride, const void* in) const {
    const std::span keys(room_.data<ShortKey<T>>(), length_);
    const ShortKey<T> flip = descending_ ? -1 : 0;
    int lossy = 0;
    for (int64_t i = 0; i < std::ssize(keys); ++i) {
      const T x = Element<T>(in, i);
      keys[i] = KeyOf(x) ^ flip;
      if constexpr (std::is_floating_point_v<T>) {
        lossy |= std::isnan(x);
        lossy |= std::bit_cast<ShortKey<T>>(x) == kTopBit<T>;
      }
    }
    if (lossy != 0) return false;
    sorter_.Sort(keys);
    for (int64_t i = 0; i < std::ssize(keys); ++i) {
      out[i * out_stride] = ValueOf<T>(keys[i] ^ flip);
    }
    return true;
  }

  // Returns the entries that belong at the first `wanted` positions.
  template <typename T, typename Key, typename Index>
  const Entry<Key, Index>* SortIndices(const void* in, int64_t wanted) const {
    auto* entries = room_.data<Entry<Key, Index>>();
    const auto key_at = [&](int64_t i) {
      const Key key = KeyOf(Element<T>(in, i));
      return descending_ ? ~key : key;
    };
    if (wanted <= kFewest) {
      KeepFirst(entries, wanted, key_at);
      return entries;
    }
    const int64_t most = RoomFor(wanted, length_);
    int64_t i = 0;
    for (; i < most; ++i) entries[i] = {static_cast<Index>(i), key_at(i)};
    int64_t count = most;
    // Each time that the buffer is full, only the `wanted` smallest entries
    // stay. The largest of those is then a bar that few later elements pass.
    while (i < length_) {
      std::nth_element(entries, entries + wanted - 1, entries + count);
      const Key bar = entries[wanted - 1].key;
      for (count = wanted; i < length_ && count < most; ++i) {
        const Key key = key_at(i);
        if (key < bar) entries[count++] = {static_cast<Index>(i), key};
      }
    }
    sorter_.Sort(std::span(entries, count));
    return entries;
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

  KeySorter sorter_;
  Scratch room_;
  int64_t length_;
  bool descending_;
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

// Any of them may be null.
struct OrderingLoops {
  MapLoop widen;
  SortLoops values;
  SortLoops entries;
};

// One call, on elements whose compute dtype is T. Its results have elements.
template <typename T, typename Key = decltype(KeyOf(T()))>
class Sorting {
 public:
  Sorting(const Launch& launch, const TpCall& call, const Ordering& order,
          const OrderingLoops& loops)
      : launch_(launch),
        order_(order),
        loops_(loops),
        from_(*call.inputs[0], order.axis),
        values_(*call.results[0], order.axis),
        indices_(*call.results[call.num_results - 1], order.axis),
        in_place_(loops.widen == nullptr &&
                  from_.Line(0).IsRun(0, from_.length)) {}

  void Run() const {
    if (Suits(loops_.values)) {
      return ForEachPanel(loops_.values.lanes, from_.starts.size(),
                          &Sorting::SortValues);
    }
    if constexpr (std::is_integral_v<Key>) {
      if (Suits(loops_.entries) && 4 * values_.length > from_.length) {
        return ForEachPanel(loops_.entries.lanes, sizeof(uint64_t),
                            &Sorting::SortIndices);
      }
    }
    launch_.For(from_.starts.count(),
                GrainFor(from_.length + kComparisons * values_.length),
                [&](int64_t line, int64_t end) { OneByOne(line, end); });
  }

 private:
  // A panel of longer lines would leave the second-level cache, and one that is
  // mostly empty costs as much as a full one.
  bool Suits(const SortLoops& loops) const {
    constexpr int64_t kLongest = 4096;
    return loops.sort != nullptr && from_.length <= kLongest &&
           2 * from_.starts.count() > loops.lanes;
  }

  // Calls sort(first, count, panel) for each group of lines. The panel has room
  // for elements of `size` bytes, and its unused columns are zero.
  void ForEachPanel(int64_t lanes, int64_t size,
                    void (Sorting::*sort)(int64_t, int64_t, std::byte*)
                        const) const {
    const int64_t lines = from_.starts.count();
    const auto body = [&](int64_t i, int64_t end) {
      const Scratch panel(launch_.allocator, SortLoops::RowsFor(from_.length),
                          lanes * size);
      for (; i < end; ++i) {
        const int64_t count = std::min(lanes, lines - i * lanes);
        if (count < lanes)
          std::memset(panel.data(), 0, from_.length * lanes * size);
        (this->*sort)(i * lanes, count, panel.data());
      }
    };
    launch_.For(DivideUp(lines, lanes), GrainFor(kComparisons * from_.length),
                body);
  }

  void SortValues(int64_t first, int64_t count, std::byte* panel) const {
    const int64_t pitch = loops_.values.lanes * from_.starts.size();
    from_.ToPanel(launch_.loops, first, count, panel, pitch);
    if (!loops_.values.sort(panel, from_.length, order_.descending)) {
      return OneByOne(first, first + count);
    }
    values_.FromPanel(launch_.loops, first, count, panel, pitch);
  }

  // An entry of 64 bits holds a key, and below it the index. A key of 64 bits
  // has to lose some bits: the lowest of a float, or the highest of an integer.
  // Those seldom matter, and a line whose keys come out of order is sorted
  // again.
  void SortIndices(int64_t first, int64_t count, std::byte* panel) const {
    const int64_t lanes = loops_.entries.lanes;
    const int64_t length = from_.length;
    const int index_bits = std::bit_width<uint64_t>(length - 1);
    const uint64_t index_mask = (uint64_t{1} << index_bits) - 1;
    const Key flip = order_.descending ? -1 : 0;
    const auto upper_bits = [=](uint64_t key) {
      if constexpr (sizeof(Key) == 4) return key << index_bits;
      if constexpr (std::is_floating_point_v<T>) return key & ~index_mask;
      return key << index_bits ^ kTopBit<uint64_t>;
    };
    auto* entries = reinterpret_cast<uint64_t*>(panel);
    const Scratch room(launch_.allocator, in_place_ ? 0 : count * length,
                       sizeof(T));
    const auto copy = [&](int64_t j) {
      return room.data() + j * length * sizeof(T);
    };
    for (int64_t j = 0; j < count; ++j) {
      const void* in = Dense(first + j, in_place_ ? nullptr : copy(j));
      for (int64_t i = 0; i < length; ++i) {
        entries[i * lanes + j] =
            upper_bits(KeyOf(Element<T>(in, i)) ^ flip) | i;
      }
    }
    loops_.entries.sort(panel, length, false);
    for (int64_t j = 0; j < count; ++j) {
      const auto index = [=](int64_t i) {
        return entries[i * lanes + j] & index_mask;
      };
      const void* in = in_place_ ? from_.starts.Address(first + j) : copy(j);
      const auto key = [=](int64_t i) {
        return KeyOf(Element<T>(in, index(i))) ^ flip;
      };
      if (sizeof(Key) == 4 ||
          std::ranges::is_sorted(std::views::iota(int64_t{0}, length), {},
                                 key)) {
        Write(first + j, index);
      } else {
        OneByOne(first + j, first + j + 1);
      }
    }
  }

  void OneByOne(int64_t line, int64_t end) const {
    using Index = std::conditional_t<sizeof(Key) == 4, uint32_t, uint64_t>;
    const LineSorter sorter(launch_, from_.length, values_.length,
                            sizeof(Entry<Key, Index>), order_.descending);
    const Scratch room(launch_.allocator, in_place_ ? 0 : from_.length,
                       sizeof(T));
    for (; line < end; ++line) {
      const void* in = Dense(line, room.data());
      if constexpr (std::is_arithmetic_v<T> && sizeof(T) <= 8) {
        auto* out = reinterpret_cast<T*>(values_.starts.Address(line));
        if (order_.indices == nullptr && loops_.widen == nullptr &&
            sorter.SortValues(out, values_.stride, in)) {
          continue;
        }
      }
      const auto* entries =
          sorter.SortIndices<T, Key, Index>(in, values_.length);
      Write(line, [=](int64_t i) { return entries[i].index; });
    }
  }

  // A line of the input as a run of T: where it lies, or else in `room`.
  const void* Dense(int64_t line, std::byte* room) const {
    if (in_place_) return from_.starts.Address(line);
    return from_.Line(line).Read(0, from_.length, room, loops_.widen);
  }

  // Writes the results for a line whose element index(i) belongs at position i.
  template <typename IndexAt>
  void Write(int64_t line, IndexAt index) const {
    const int64_t wanted = values_.length;
    const int64_t stride = values_.stride;
    if (order_.indices != nullptr) {
      auto* out = reinterpret_cast<int64_t*>(indices_.starts.Address(line));
      for (int64_t i = 0; i < wanted; ++i) out[i * stride] = index(i);
    }
    if (order_.values == nullptr) return;
    const int64_t size = from_.starts.size();
    const std::byte* in = from_.starts.Address(line);
    std::byte* out = values_.starts.Address(line);
    for (int64_t i = 0; i < wanted; ++i) {
      std::memcpy(out + i * stride * size,
                  in + static_cast<int64_t>(index(i)) * from_.stride * size,
                  size);
    }
  }

  const Launch& launch_;
  const Ordering& order_;
  const OrderingLoops& loops_;
  Lines from_;
  Lines values_;  // If there is one result, both are of that.
  Lines indices_;
  bool in_place_;  // Whether the input's lines are runs of T.
};

template <typename T>
void Sort(const Launch& launch, const TpCall& call, const Ordering& order,
          const OrderingLoops& loops) {
  for (TpTensor* result : std::span(call.results, call.num_results)) {
    if (launch.Allocate(*result) == nullptr) return;
  }
  if constexpr (sizeof(KeyOf(T())) == 4) {
    if (call.inputs[0]->shape[order.axis] > UINT32_MAX) {
      return Sorting<T, uint64_t>(launch, call, order, loops).Run();
    }
  }
  Sorting<T>(launch, call, order, loops).Run();
}

}  // namespace

Kernel FindSorting(const KernelQuery& query) {
  const std::string_view op = query.op;
  if (op != "sort" && op != "argsort" && op != "top_k") return nullptr;
  const OrderingLoops loops = {
      query.loops.Widen(query.operands),
      query.loops.sort.Find(op, query.operands),
      query.loops.sort.Find("sort", kDtypeOf<uint64_t>)};
  return KernelForOrdered(query.operands, [&]<typename T>(T) -> Kernel {
    return [op, loops](const Launch& launch, const TpCall& call) {
      Sort<T>(launch, call, Ordering(op, call), loops);
    };
  });
}

}  // namespace tp::cpu
