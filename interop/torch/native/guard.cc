// Keeps PyTorch's device guard from calling Python.
//
// The guard tells PyTorch the current device and stream. The one that Python
// can register takes the GIL for each answer. But autograd asks while it holds
// a tensor's mutex, for which another thread may wait with the GIL, and then
// both hang. It also asks in destructors, while an exception is pending.
//
// The answers never change, so we give the guard a copy of its virtual table in
// which those methods are ours. Nothing here is compiled against PyTorch, so
// each method is first checked to give the answer that will replace it.

#include <algorithm>
#include <array>
#include <cstdint>

#include "interop/torch/native/block.h"

namespace tp::python {
namespace {

// The places in c10::impl::DeviceGuardImplInterface of `type`, and then of
// `exchangeDevice`, `getDevice`, `getStream`, `getNewStream` and
// `exchangeStream`.
constexpr std::array kMethods = {0, 1, 2, 5, 8, 9};
// A virtual table has two words before its methods. The guard has about 30.
constexpr int kHeader = 2;
constexpr int kMostMethods = 64;

// A c10::Stream, in the two registers that pass and return it. With index 0,
// `device` is also a c10::Device and a c10::DeviceType.
struct Stream {
  uint64_t device;
  int64_t id;
};

// Serves for all those methods, since their arguments go in registers too.
using Method = Stream (*)(const void* guard, Stream argument);

Stream only_stream;
std::array<Method, kHeader + kMostMethods> table;

Stream Answer(const void* /*guard*/, Stream /*argument*/) {
  return only_stream;
}

// Returns false, and changes nothing, if the guard is not laid out as expected.
bool FixAnswers(uintptr_t guard_address, uint8_t device_type) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  auto* guard = reinterpret_cast<const Method**>(guard_address);
  const Method* methods = *guard;
  only_stream = {.device = device_type, .id = 0};
  for (const int place : kMethods) {
    const Stream answer = methods[place](guard, only_stream);
    if (static_cast<uint8_t>(answer.device) != device_type) return false;
  }
  std::copy_n(methods - kHeader, table.size(), table.begin());
  for (const int place : kMethods) table[kHeader + place] = Answer;
  *guard = &table[kHeader];
  return true;
}

}  // namespace

void BindGuard(nb::module_& module) {
  module.def("fix_guard_answers", FixAnswers);
}

}  // namespace tp::python
