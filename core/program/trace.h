// The recorder that builds a program instead of running it.

#ifndef TENSORPLUG_CORE_PROGRAM_TRACE_H_
#define TENSORPLUG_CORE_PROGRAM_TRACE_H_

#include <memory>
#include <span>
#include <string>
#include <unordered_map>

#include "core/program/graph.h"
#include "core/record/recorder.h"

namespace tensorplug {

class Trace : public Recorder {
 public:
  using Origin = std::shared_ptr<const std::string>;

  // While the outermost of these lives, it is the origin of new nodes: the op
  // that the user called, whatever that decomposes into.
  class Blaming {
   public:
    // `trace` may be null.
    Blaming(Trace* trace, const Op& op);
    Blaming(Trace* trace, const Origin& origin);
    Blaming(const Blaming&) = delete;
    Blaming& operator=(const Blaming&) = delete;
    ~Blaming() {
      if (trace_ != nullptr) trace_->origin_ = nullptr;
    }

   private:
    Trace* const trace_;
  };

  // A trace that `lowers` asks each op's device whether it compiles the op, and
  // decomposes the op where that makes it so.
  explicit Trace(TpLocator locator = {}, bool lowers = false)
      : Recorder(true), locator_(locator), lowers_(lowers) {}

  TensorRef AddArgument(const Type& type);
  // For a tensor that the function made from host data, and so may write to.
  void AddOwn(Tensor& tensor);
  TensorRef AddLiteral(Device& device, const Element& element);
  // The call is bound.
  StatusOr<Tensors> AddOp(const Context& context, const Call& call);
  StatusOr<Tensors> AddAction(const Call& call);

  TensorRef Read(Variable& variable);
  Status Write(Variable& variable, const Tensor& value);

  // Refuses a write to what the function was given, rather than made.
  Status CheckOwns(const Tensor& tensor);

  StatusOr<Graph> Finish(std::span<const TensorRef> results);

 private:
  struct Cell {
    Ref<Variable> variable;
    ValueId read = TP_NO_VALUE;
    ValueId written = TP_NO_VALUE;
  };

  Cell& CellOf(Variable& variable);
  ValueId AddValue(Value value);
  // Makes `tensor` stand for the value.
  TensorRef Name(ValueId id, TensorRef tensor);
  TensorRef Name(ValueId id);
  // Captures a tensor that is not traced.
  StatusOr<ValueId> ValueOf(const Tensor& tensor);
  StatusOr<Tensors> AddNode(const Call& call, std::vector<Type> types);
  // Declines unless the device compiles every part.
  StatusOr<TensorRef> AddDecomposed(const Context& context, const Call& call);
  Origin Locate(const Op& op);

  const TpLocator locator_;
  const bool lowers_;
  bool finished_ = false;
  Graph graph_;
  std::unordered_map<uint64_t, ValueId> by_id_;
  std::vector<Cell> cells_;
  std::unordered_map<const Variable*, size_t> cell_indices_;
  std::unordered_map<std::string, Origin> origins_;
  Origin origin_;
};

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_PROGRAM_TRACE_H_
