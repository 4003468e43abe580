// What a profile adds up: the calls and time of each op, and the time that each
// missing kernel costs.
//
// The totals are one block of a fixed size, with no pointers. So they do not
// grow with the number of calls, and the processes of `tensorplug profile` can
// all map one file, which keeps what a process did however that process ends.

#pragma once

#include <pthread.h>

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/status.h"

namespace tensorplug {

// How something ran.
enum class RanAs : uint8_t {
  kKernel,
  kCollective,
  kProgram,
  kStep,  // A part of a program, or an op that is a program by itself.
  kDecomposition,
  kFallback,
  kLibrary,  // A front end ran it with another library's CPU kernel.
  kCopy,
  kCompile,
  kWait,
};

// Text that ends in "..." if it did not fit.
template <size_t N>
struct FixedText {
  static constexpr size_t kRoom = N - 1;

  void Set(std::string_view text) {
    size_t size = text.copy(chars.data(), kRoom);
    if (size < text.size()) {
      size -= 3;
      while (size > 0 && (text[size] & 0xc0) == 0x80) --size;  // In UTF-8.
      size += std::string_view("...").copy(&chars[size], 3);
    }
    chars[size] = '\0';
  }
  std::string_view view() const { return chars.data(); }

  std::array<char, N> chars;
};

// The calls of one op that ran in one way on one device.
struct OpTotal {
  // One of the lists of input types that were seen most.
  struct Usual {
    uint64_t key;
    int64_t calls;  // Since these shapes took this entry.
    int64_t rank;   // `calls`, plus the rank of the entry's previous shapes.
    FixedText<96> shapes;
  };

  uint64_t key;
  FixedText<160> device;
  FixedText<48> op;
  RanAs how;
  int64_t calls;
  int64_t time;   // In nanoseconds.
  int64_t moved;  // In bytes.
  std::array<Usual, 8> usual;
};

// The time that is lost because a device lacks a kernel. A kernel is named by
// its op and dtype, as "exp float32".
struct LossTotal {
  uint64_t key;
  FixedText<160> device;
  FixedText<80> kernel;
  // Of a fallback: other kernels that together would end it, joined by ", ".
  FixedText<400> primitives;
  // Of a decomposition inside another: the kernel for the outermost.
  FixedText<80> outer;
  RanAs how;
  int64_t time;
};

// Any thread of any process may call its methods.
class Totals {
 public:
  struct Op {
    std::string device;
    std::string name;
    RanAs how;
  };
  struct Loss {
    std::string kernel;
    std::string primitives;
    std::string outer;
  };
  struct Snapshot {
    std::vector<OpTotal> ops;
    std::vector<LossTotal> losses;
    int64_t dropped = 0;     // Calls of ops for which there was no room.
    int64_t unreported = 0;  // Calls whose device has yet to give their time.
  };
  struct Unmap {
    void operator()(Totals* totals) const;
  };
  using Owner = std::unique_ptr<Totals, Unmap>;

  // For this process alone.
  static StatusOr<Owner> New();
  // Maps the totals in a file, and sets them up if the file is empty.
  static StatusOr<Owner> Open(const char* path);

  void AddCall(const Op& op, std::string_view shapes, int64_t moved);
  // These times may be negative, to correct what was added before.
  void AddTime(const Op& op, int64_t time);
  void AddLoss(const Op& op, const Loss& loss, int64_t time);
  void AddUnreported(int64_t calls);

  Snapshot Read();

 private:
  // A hash table, in which a key of 0 marks a free place.
  template <typename Total, size_t N>
  struct Places {
    // Adds the key if it is new, with all else zero. Null if there is no room.
    Total* Find(uint64_t key);

    size_t used;
    std::array<Total, N> all;
  };
  class Guard;

  void SetUp();
  OpTotal* Find(const Op& op);

  uint64_t format_;
  pthread_mutex_t mutex_;
  int64_t dropped_;
  int64_t unreported_;
  Places<OpTotal, 4096> ops_;
  Places<LossTotal, 2048> losses_;
};

}  // namespace tensorplug
