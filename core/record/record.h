// Dispatch under recorders: a trace takes the call instead of a device, and
// then each tape is told of it.

#ifndef TENSORPLUG_CORE_RECORD_RECORD_H_
#define TENSORPLUG_CORE_RECORD_RECORD_H_

#include <span>

#include "core/record/recorder.h"
#include "core/tensor/scalar.h"

namespace tensorplug {

class Trace;

// The recorders of a context.
class Recorders {
 public:
  explicit Recorders(const Context& context);

  Trace* trace() const { return trace_; }  // May be null.

  // Brings the inputs' ids up to date. Refuses a traced one with no trace, and
  // tapes that cannot record together.
  Status Admit(Args inputs) const;
  bool Track(Args inputs) const;

  Status Tell(const Call& call, std::span<const TensorRef> results) const;
  void TellWrite(Tensor& written) const;
  Status TellRead(Variable& variable, Tensor& value) const;

 private:
  template <typename Visit>
  Status ForEachTape(Visit visit) const;

  const Context& context_;
  Trace* trace_ = nullptr;
  absl::InlinedVector<const TpContext*, 4> tapes_;  // Innermost first.
};

// Null if calls with a caller's context are not being traced.
inline Trace* TraceOf(const TpContext* given) {
  if (Context::FirstRecording(given) == nullptr) return nullptr;
  return Recorders(Context(given, Context::Recorded())).trace();
}

// In place of Execute, PlaceScalar and Transfer.
StatusOr<TensorRef> Record(const Context& context, Call& call);
StatusOr<TensorRef> RecordScalar(const Context& context, const Tensor& scalar,
                                 Device& device, DLDataType dtype);
StatusOr<TensorRef> RecordTransfer(const Context& context, Tensor& tensor,
                                   Device& device,
                                   TpCopy copy = TP_COPY_IF_NEEDED);

// A 0-d tensor, or under a trace a literal.
StatusOr<TensorRef> RecordElement(const Context& context, Device& device,
                                  const Element& element);

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_RECORD_RECORD_H_
