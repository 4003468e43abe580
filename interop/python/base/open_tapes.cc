#include "interop/python/base/open_tapes.h"

#include <pthread.h>

#include <algorithm>
#include <functional>
#include <string>
#include <thread>
#include <vector>

#include "interop/python/base/context.h"
#include "interop/python/base/tensor.h"

namespace tp::python {
namespace {

thread_local int host_call_depth = 0;

struct OpenTape {
  bool IsOfOtherThread() const { return thread != std::this_thread::get_id(); }
  // Whether it does not see the calls that this thread makes now.
  bool IsElsewhere() const {
    return IsOfOtherThread() || depth < host_call_depth;
  }

  TpRecorder* tape;
  nb::handle owner;
  bool private_sources;
  std::thread::id thread = std::this_thread::get_id();
  int depth = host_call_depth;
};

std::vector<OpenTape>& OpenTapes() {
  static auto* const tapes = [] {
    // A child has no other threads, and their tapes may have been left locked.
    pthread_atfork(nullptr, nullptr, [] {
      num_open_tapes -=
          std::erase_if(OpenTapes(), std::mem_fn(&OpenTape::IsOfOtherThread));
    });
    return new std::vector<OpenTape>;
  }();
  return *tapes;
}

}  // namespace

void AddOpenTape(TpRecorder* tape, nb::handle owner, bool private_sources) {
  OpenTapes().push_back({tape, owner, private_sources});
  ++num_open_tapes;
}

void RemoveOpenTape(const TpRecorder* tape) {
  num_open_tapes -= std::erase_if(
      OpenTapes(), [&](const OpenTape& open) { return open.tape == tape; });
}

HostCallScope::HostCallScope() { ++host_call_depth; }
HostCallScope::~HostCallScope() { --host_call_depth; }

bool IsTracked(const TpTensor* tensor) {
  if (api->tape_tracks(Context(), tensor) != TP_UNTRACKED) return true;
  return std::ranges::any_of(OpenTapes(), [&](const OpenTape& open) {
    const TpContext alone = {.struct_size = sizeof alone,
                             .recorder = open.tape};
    const bool may_infer = open.IsOfOtherThread() && !open.private_sources;
    return open.IsElsewhere() &&
           api->tape_tracks(&alone, tensor) >=
               (may_infer ? TP_TRACKED_RESULT : TP_TRACKED_SOURCE);
  });
}

void ReportToOtherTapes(TpMissedCall call, std::span<TpTensor*> results) {
  if (std::ranges::none_of(OpenTapes(), &OpenTape::IsElsewhere)) return;
  // A tape must hear of the tensor that the Python object will hold.
  for (TpTensor*& result : results) {
    if (result == nullptr) continue;
    Tensor made_mutable(result);
    MakeMutable(made_mutable);
    api->release(std::exchange(result, made_mutable.release()));
  }
  call.struct_size = sizeof call;
  call.results = {results.data(), results.size()};
  // The tapes are held, since the call may free a tensor whose deleter lets
  // another thread run.
  std::vector<std::pair<TpRecorder*, nb::object>> others;
  for (const OpenTape& open : OpenTapes()) {
    if (open.IsElsewhere())
      others.emplace_back(open.tape, nb::borrow(open.owner));
  }
  for (const auto& other : others) Check(api->tape_missed(other.first, &call));
}

void RefuseTracked(const char* caller, const char* becoming, PyObject* type) {
  Raise(type, std::string(caller) +
                  ": a tensor that is being differentiated cannot become " +
                  becoming +
                  ", since its gradient would be lost; compute with "
                  "tensorplug's functions, or make it a constant with "
                  "stop_gradient(x) or x.item()");
}

}  // namespace tp::python
