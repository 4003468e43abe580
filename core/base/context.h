#pragma once

#include "core/base/growable.h"
#include "tensorplug/types.h"

namespace tensorplug {

// The settings of one call into the runtime. A caller's TpContext is a chain of
// links; this is one link with all that it inherits filled in, and the
// runtime's own state. A hook is given a Context, and when the hook calls back,
// `reserved` leads to that state again.
//
// Recorders are not inherited unless asked for, so `Context(&context)` is the
// same settings without traces and tapes.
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
        dry_run = ours->dry_run;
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
  // Set in a dry run, in which ops only check that they would stay on their
  // device, and give tensors that have no payload.
  // An op that would fall back sets the flag that it points at.
  bool* dry_run = nullptr;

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
