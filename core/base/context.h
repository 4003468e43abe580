#ifndef TENSORPLUG_CORE_BASE_CONTEXT_H_
#define TENSORPLUG_CORE_BASE_CONTEXT_H_

#include "core/base/growable.h"
#include "tensorplug/types.h"

namespace tensorplug {

// A TpContext with its inherited settings filled in, and our own state. Hooks
// get one of these; `reserved` finds it again when they call back.
struct Context : TpContext {
  explicit Context(const TpContext* given)
      : TpContext{.struct_size = sizeof(TpContext), .reserved = this} {
    for (const TpContext* link = given; link != nullptr;
         link = KnownField(*link, &TpContext::parent)) {
      Inherit(*link, &TpContext::fallback);
      Inherit(*link, &TpContext::interrupted);
      if (threads <= 0) threads = KnownField(*link, &TpContext::threads);
      if (const Context* ours = Behind(*link)) {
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
    for (;
         link != nullptr && KnownField(*link, &TpContext::recorder) == nullptr;
         link = KnownField(*link, &TpContext::parent)) {
      if (const Context* ours = Behind(*link)) return ours->recording;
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

 private:
  // Null for a caller's own link.
  static const Context* Behind(const TpContext& link) {
    return static_cast<const Context*>(KnownField(link, &TpContext::reserved));
  }

  template <typename Field>
  void Inherit(const TpContext& link, Field TpContext::* field) {
    if (this->*field == Field{}) this->*field = KnownField(link, field);
  }
};

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_BASE_CONTEXT_H_
