// What callers hold of a program, and its calls.

#pragma once

#include "core/program/captures.h"
#include "core/record/recorders.h"

// Opaque in the ABI. Its caller and any caches each hold a reference.
struct TpFunction : tensorplug::RefCounted {
  using Context = tensorplug::Context;

  virtual bool Accepts(tensorplug::Args args) const = 0;
  virtual absl::Status Call(const Context& context, tensorplug::Args args,
                            std::span<TpTensor*> results) = 0;
  virtual absl::StatusOr<std::string> Text(const Context& context,
                                           TpStage stage, TpFormat format) = 0;
  // Whether these recorders must see each of its ops, rather than one step.
  virtual bool RunsOpByOp(const tensorplug::Recorders&) { return false; }
  // What it reads besides its arguments.
  virtual tensorplug::Args Captured() const { return {}; }
  virtual std::span<const tensorplug::Ref<tensorplug::Variable>> VariablesRead()
      const {
    return {};
  }

  bool captures = false;  // A tensor that a tape could watch.
};

namespace tensorplug {

// A program for arguments of one type each, which any thread may call. Its
// first call compiles a plan.
//
// A call locks the variables that it writes from reading them until it has
// stored all their new values, so calls that share a variable take turns.
class Function final : public TpFunction {
 public:
  explicit Function(Program traced);

  bool Accepts(Args args) const override;
  Status Call(const Context& context, Args args,
              std::span<TpTensor*> results) override;
  StatusOr<std::string> Text(const Context& context, TpStage stage,
                             TpFormat format) override;
  bool RunsOpByOp(const Recorders& recorders) override;
  Args Captured() const override { return constants_; }
  std::span<const Ref<Variable>> VariablesRead() const override {
    return traced_.reads;
  }

  // Gives the graph's outputs for its arguments, under the recorders of
  // `context`. It checks no type, and leaves the variables to the caller.
  StatusOr<Tensors> RunGraph(const Context& context, Args args);

 private:
  using Locks = absl::InlinedVector<std::unique_lock<std::recursive_mutex>, 32>;

  // For how many sets of tracked inputs the derivatives are kept.
  static constexpr size_t kMaxDerivatives = 16;

  Status Refuse(Args args) const;
  Locks LockVariables() const;
  void UnlockUnwritten(Locks& locks) const;
  Status CallRecorded(const Context& context, Args args,
                      std::span<TpTensor*> results);
  Status CallWithVariables(const Context& context, const Plan& plan,
                           Plan::Run run) const;

  const Program traced_;
  // Those that it reads or writes, in the order in which they are locked, and
  // whether it writes to each.
  std::vector<std::pair<Variable*, bool>> variables_;
  std::vector<const TpTensor*> constants_;
  // The captured tensors that a write could make differ between components,
  // each with the `varies` that it was traced with.
  std::vector<std::pair<Tensor*, uint32_t>> composite_captures_;
  // Set by Program::rereads, or by a with_derivative, whose backward function
  // need not be traceable.
  bool op_by_op_ = false;
  SignatureCache derivatives_{kMaxDerivatives};
  PlanCache plans_{traced_.graph};
};

// As TpRuntime.function_of.
StatusOr<Ref<TpFunction>> FunctionOfPiece(const TpProgram& piece,
                                          Device& device);

}  // namespace tensorplug
