// The recorders that a context names, and contexts with one more or one less.

#pragma once

#include "core/record/recorder.h"

namespace tensorplug {

// The tapes of a context from the innermost out, up to the first tracer.
class Recorders {
 public:
  explicit Recorders(const Context& context);

  Tracer* tracer() const { return tracer_; }  // May be null.

  // Brings the ids of a call's inputs up to date. Refuses a traced input where
  // there is no tracer, and tapes that cannot record together.
  Status PrepareInputs(Args inputs) const;
  // Whether any tape tracks any of the inputs.
  bool Track(Args inputs) const;
  // Whether `recorder` is open outside the tracer.
  bool Hide(const TpRecorder* recorder) const;

  // These pass their arguments on to the tapes; see Tape.
  Status Notify(const Call& call) const;
  void NotifyWrite(Tensor& written) const;
  void NotifyRead(Variable& variable, Tensor& value) const;
  // To the innermost tape that tracks an input.
  StatusOr<Tensors> RunAsOneStep(const Program& program,
                                 SignatureCache& derived, Args inputs) const;

 private:
  struct Open {
    Tape* tape;
    const TpContext* outside;  // The link with the next recorder, or null.
  };

  const Context& context_;
  Tracer* tracer_ = nullptr;
  absl::InlinedVector<Open, 4> tapes_;
};

// Takes all the recorders out of `context`, and gives its tracer or null.
inline Tracer* TakeTracer(Context& context) {
  if (context.recording == nullptr) return nullptr;
  Tracer* tracer = Recorders(context).tracer();
  context.recording = nullptr;
  return tracer;
}

// `parent`, with one more recorder inside its own.
class ContextWith {
 public:
  ContextWith(const Context& parent, Recorder& recorder)
      : link_{.struct_size = sizeof link_,
              .parent = &parent,
              .recorder = &recorder},
        context_(&link_, kRecorded) {}
  const Context& get() const { return context_; }

 private:
  const TpContext link_;
  const Context context_;
};

// `context` without one of its recorders.
class ContextWithout {
 public:
  ContextWithout(const Context& context, const Recorder& recorder);
  const Context& get() const { return context_; }

 private:
  std::vector<TpContext> links_;
  Context context_;
};

// Notes how the call's result came from its input, if it is a view of that.
void RememberView(const Call& call);

// Gives `tensor` its current id under the recorders of `context`, if it is a
// view whose parent has been written to. Calls do this for their inputs.
Status Refresh(const Context& context, Tensor& tensor);

// As TpRuntime.make_mutable.
StatusOr<TensorRef> MakeMutable(const Context& context, Tensor& tensor);

// For a bound call that writes.
Status DispatchWrite(const Context& context, const Recorders& recorders,
                     Call& call);

}  // namespace tensorplug
