// The context of a thread's calls: its settings, its traces and tapes, and the
// signals that interrupt it.

#ifndef TENSORPLUG_INTEROP_PYTHON_BASE_CONTEXT_H_
#define TENSORPLUG_INTEROP_PYTHON_BASE_CONTEXT_H_

#include <list>

#include "interop/python/base/errors.h"

namespace tp::python {

TpContext* Context();

// `recorder` records the thread's calls from OpenRecorder until CloseRecorder.
// Recorders may close in any order. CloseRecorder returns false if the recorder
// was not open on this thread.
void OpenRecorder(TpRecorder* recorder);
bool CloseRecorder(TpRecorder* recorder);
bool IsRecording();

// While a Scope lives, it supplies the thread's context. A callback needs its
// own, because the context that it is given descends from the thread's.
class Scope {
 public:
  explicit Scope(const TpContext* base);
  ~Scope();
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;

  TpContext* context() { return &context_; }
  void Open(TpRecorder* recorder);
  bool Close(TpRecorder* recorder);

 private:
  void Link();

  const TpContext* base_;
  Scope* outer_;
  TpContext context_;
  std::list<TpContext> links_;  // One for each recorder, outermost first.
};

// Throws what a signal's handler raised while the thread's last call waited, if
// anything. It then frees that call's `error`, which may be null.
void RethrowInterruption(TpError* error);

}  // namespace tp::python

#endif  // TENSORPLUG_INTEROP_PYTHON_BASE_CONTEXT_H_
