// The interface of traces and tapes, which see the calls that are made with a
// context that names them. It is all that the entry of a call knows of either.
//
// Recorders know a value by Tensor::id and never see a write. A write reaches
// them as pure ops, after which the tensor has the id of their result.

#pragma once

#include "core/execute/graph.h"
#include "core/record/variable.h"

// Opaque in the ABI.
struct TpRecorder {};

namespace tensorplug {

class Tape;

// What a trace comes to. The last arguments of the graph are the values of
// `reads`, and its last outputs are the new values of `writes`.
struct Program {
  size_t num_args() const { return graph.num_args() - reads.size(); }
  size_t num_results() const { return graph.outputs.size() - writes.size(); }

  Graph graph;
  std::vector<Ref<Variable>> reads;
  std::vector<Ref<Variable>> writes;
  // It reads a variable after writing it. To a tape that read is a new source,
  // but the graph has the written value there.
  bool rereads = false;
};

// Either a Tracer or a Tape, and it gives null for the other.
class Recorder : public TpRecorder {
 public:
  static Recorder* From(TpRecorder* recorder) {
    return static_cast<Recorder*>(recorder);
  }

  virtual ~Recorder() = default;

  virtual Tracer* tracer() { return nullptr; }
  virtual Tape* tape() { return nullptr; }
};

// A recorder that takes calls in place of the devices, and gives tensors that
// only stand for their results. It hides the recorders outside it.
class Tracer : public Recorder {
 public:
  Tracer* tracer() final { return this; }

  // The call is bound. Its inputs are converted, if its device can hold them.
  virtual Status AddCall(const Context& context, Call& call) = 0;
  virtual TensorRef AddLiteral(Device& device, const Element& element) = 0;
  // For a tensor that the function made from host data, and so may write to.
  virtual void AddOwn(Tensor& tensor) = 0;
  // Refuses a write to what the function was given, rather than made.
  virtual Status CheckOwns(const Tensor& tensor) = 0;
  virtual TensorRef Read(Variable& variable) = 0;
  virtual Status Write(Variable& variable, const Tensor& value) = 0;
  virtual StatusOr<Program> Finish(std::span<const TensorRef> results) = 0;

  // Names the op and the line of the user's code that is running.
  virtual Origin Locate(const Op& op) = 0;
  Origin origin;  // Of the nodes that are added now. OriginScope sets it.
};

// While the outermost of these lives, it gives new nodes their origin. So the
// parts of a decomposition name the op that the user called.
class OriginScope {
 public:
  // `tracer` may be null. Without an `origin`, the tracer locates the op.
  OriginScope(Tracer* tracer, const Op& op, const Origin& origin = nullptr)
      : tracer_(tracer != nullptr && !tracer->origin ? tracer : nullptr) {
    if (tracer_ != nullptr) {
      tracer->origin = origin ? origin : tracer->Locate(op);
    }
  }
  OriginScope(const OriginScope&) = delete;
  OriginScope& operator=(const OriginScope&) = delete;
  ~OriginScope() {
    if (tracer_ != nullptr) tracer_->origin = nullptr;
  }

 private:
  Tracer* const tracer_;
};

// A recorder that differentiates. It lets a call run, or be traced, and is told
// of it afterwards, outer tapes first. `outer` always has just the recorders
// outside the tape.
class Tape : public Recorder {
 public:
  Tape* tape() final { return this; }

  // Whether `tensor` depends on something that the tape watches.
  virtual bool Tracks(const Tensor& tensor) const = 0;

  // Told of each call that has an input that it tracks. The inputs are
  // converted as for a kernel. An op that has no derivative arrives as its
  // decomposition, unless that declines.
  virtual Status Record(const Context& outer, const Call& call) = 0;
  // Told of each tensor that has taken a new id in a recorded write.
  virtual void RecordWrite(Tensor& written) = 0;
  // Told of each read of a variable. Every read gives a tensor with a new id.
  virtual void RecordRead(Variable& /*variable*/, Tensor& /*value*/) {}

  // Runs a program's graph on all its inputs and records that as one step, or
  // declines and is then told of each op. The tape keeps what it derives from
  // the program in `derived`.
  virtual StatusOr<Tensors> RunAsOneStep(const Context& /*outer*/,
                                         const Program& /*program*/,
                                         SignatureCache& /*derived*/,
                                         Args /*inputs*/) {
    return Declined();
  }
};

}  // namespace tensorplug
