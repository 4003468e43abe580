#pragma once

#include "core/base/growable.h"
#include "tensorplug/types.h"

namespace tensorplug {

struct Detour;
struct DryRun;

// The settings of one call into the runtime. A caller's TpContext is a chain of
// links, each of which inherits from its parent. A Context is one link with all
// the inherited settings filled in, plus the runtime's own state. A hook is
// given a Context, and when the hook calls back into the runtime, `reserved`
// leads to that state again.
//
// Recorders are not inherited unless asked for, so `Context(&context)` is the
// same settings without traces and tapes.
struct Context : TpContext {
  explicit Context(const TpContext* given, bool with_recorders = false)
      : TpContext{.struct_size = sizeof(TpContext), .reserved = this} {
    while (given != nullptr) {
      const TpContext link = KnownFields(given);
      if (fallback == TP_FALLBACK_INHERIT) fallback = link.fallback;
      if (interrupted == nullptr) interrupted = link.interrupted;
      if (locate == nullptr) locate = link.locate;
      if (threads == 0 && link.threads > 0) threads = link.threads;
      if (profiled == 0) profiled = link.profiled;
      must_finish |= link.must_finish;
      with_recorders &= recording == nullptr;
      if (with_recorders && link.recorder != nullptr) recording = given;
      if (const auto* ours = static_cast<const Context*>(link.reserved)) {
        if (with_recorders && recording == nullptr) recording = ours->recording;
        op = ours->op;
        dry_run = ours->dry_run;
        break;
      }
      given = link.parent;
    }
    if (fallback == TP_FALLBACK_INHERIT) fallback = TP_FALLBACK_ALLOW;
    if (must_finish != 0) interrupted = nullptr;
  }
  explicit Context(const Context* ours)
      : TpContext(*ours),
        op(ours->op),
        dry_run(ours->dry_run),
        detour(ours->detour) {
    reserved = this;
  }
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  // Marks the call as one that must neither time out nor be interrupted.
  void RequireFinish() {
    must_finish = 1;
    interrupted = nullptr;
  }

  // The link with the innermost recorder. Null in what hooks are given.
  const TpContext* recording = nullptr;
  // The op whose kernel is running. If that kernel forwards the op, errors need
  // not name it twice.
  const TpOp* op = nullptr;
  // Set in a dry run, in which ops only check that they would stay on their
  // device, and give tensors that have no payload.
  DryRun* dry_run = nullptr;
  // The innermost alternative decomposition that the call is a part of. A hook
  // that calls back starts without one.
  const Detour* detour = nullptr;
};

inline constexpr bool kRecorded = true;  // For `with_recorders`.

}  // namespace tensorplug
