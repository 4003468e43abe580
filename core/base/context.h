#ifndef TENSORPLUG_CORE_BASE_CONTEXT_H_
#define TENSORPLUG_CORE_BASE_CONTEXT_H_

#include "tensorplug/types.h"

namespace tensorplug {

// A TpContext with its inherited settings filled in, and our own state. Hooks
// get one of these; `reserved` finds it again when they call back.
struct Context : TpContext {
  explicit Context(const TpContext* given)
      : TpContext{.struct_size = sizeof(TpContext), .reserved = this} {
    for (const TpContext* link = given; link != nullptr; link = link->parent) {
      if (threads <= 0) threads = link->threads;
      if (fallback == TP_FALLBACK_INHERIT) fallback = link->fallback;
      if (interrupted == nullptr) interrupted = link->interrupted;
      if (const auto* ours = static_cast<const Context*>(link->reserved)) {
        op = ours->op;
        rehearsing = ours->rehearsing;
        break;
      }
    }
    if (threads < 0) threads = 0;
    if (fallback == TP_FALLBACK_INHERIT) fallback = TP_FALLBACK_ALLOW;
  }
  // Unlike the other constructor, keeps the recorders of `given`.
  struct Recorded {};
  Context(const TpContext* given, Recorded) : Context(given) {
    recording = FirstRecording(given);
  }
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  // The first link from `link` up that names a recorder, or null.
  static const TpContext* FirstRecording(const TpContext* link) {
    for (; link != nullptr && link->recorder == nullptr; link = link->parent) {
      if (link->reserved != nullptr) {
        return static_cast<const Context*>(link->reserved)->recording;
      }
    }
    return link;
  }

  // The link with the innermost recorder. Null in what hooks are given.
  const TpContext* recording = nullptr;
  // The op whose kernel is running. If that kernel forwards the op, errors need
  // not name it twice.
  const TpOp* op = nullptr;
  // Ops only check that they would stay on their device, and give tensors that
  // have no payload.
  bool rehearsing = false;
};

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_BASE_CONTEXT_H_
