// What a trace and a tape have in common: both see the calls that are made with
// a context that names them.
//
// Recorders know values by Tensor::id and never see a write. A write reaches
// them as pure ops, after which the tensor has the id of their result.

#ifndef TENSORPLUG_CORE_RECORD_RECORDER_H_
#define TENSORPLUG_CORE_RECORD_RECORDER_H_

#include <span>
#include <vector>

#include "core/base/context.h"
#include "core/ops/op.h"

// Opaque in the ABI.
struct TpRecorder {};

namespace tensorplug {

class Variable;

class Recorder : public TpRecorder {
 public:
  static Recorder* From(TpRecorder* recorder) {
    return static_cast<Recorder*>(recorder);
  }

  explicit Recorder(bool is_trace) : is_trace(is_trace) {}
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  virtual ~Recorder() = default;

  const bool is_trace;
};

// A recorder that differentiates. It lets calls run, or be traced, and is told
// of them afterwards, outer tapes first.
class Tape : public Recorder {
 public:
  Tape() : Recorder(false) {}

  // Whether it is differentiating with respect to something that `tensor`
  // depends on.
  virtual bool Tracks(const Tensor& tensor) const = 0;

  // Told of each call, an op's or an action's, that has an input that it
  // tracks. The inputs are converted as for a kernel. An op that has no
  // derivative arrives as its decomposition, unless that declines. `outer` has
  // only the recorders outside this one.
  virtual Status Record(const Context& outer, const Call& call,
                        std::span<const TensorRef> results) = 0;

  // Told of each tensor that has taken a new id in a recorded write.
  virtual void RecordWrite(Tensor& written) = 0;

  // Told of each read of a variable. Every read gives a tensor with a new id.
  virtual Status RecordRead(const Context& outer, Variable& variable,
                            Tensor& value) = 0;
};

// Gives `tensor` its current id under the recorders of `context`, if it is a
// view whose parent has been written to. Calls do this for their inputs.
Status Refresh(const Context& context, Tensor& tensor);

// `parent`, with one more recorder inside its own.
class ContextWith {
 public:
  ContextWith(const Context& parent, Recorder& recorder)
      : link_{.struct_size = sizeof link_,
              .parent = &parent,
              .recorder = &recorder},
        context_(&link_, Context::Recorded()) {}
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

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_RECORD_RECORDER_H_
