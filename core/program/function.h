// What callers hold of a program, and its calls.

#pragma once

#include <absl/functional/function_ref.h>

#include "core/program/captures.h"
#include "core/record/recorders.h"
#include "core/record/transaction.h"

// Opaque in the ABI. Its caller and any caches each hold a reference.
struct TpFunction : tensorplug::RefCounted {
  using Context = tensorplug::Context;

  virtual bool Accepts(tensorplug::Args args) const = 0;
  virtual absl::Status Call(const Context& context, tensorplug::Args args,
                            std::span<TpTensor*> results) = 0;
  virtual absl::StatusOr<std::string> Text(const Context& context,
                                           TpStage stage, TpFormat format) = 0;
  // As TpRuntime.function_plan.
  virtual absl::Status PlanPieces(const Context&, tensorplug::Args) {
    return absl::OkStatus();
  }
  // Whether these recorders must see each of its ops, rather than one step.
  virtual bool RunsOpByOp(const tensorplug::Recorders&) { return false; }
  // What it reads besides its arguments.
  virtual tensorplug::Args Captured() const { return {}; }
  virtual std::span<const tensorplug::Ref<tensorplug::Variable>> VariablesRead()
      const {
    return {};
  }
  // The first of its devices whose tensors span processes, or null.
  virtual TpDevice* SpanningDevice() const { return nullptr; }
  // As TpRuntime.function_run_body.
  virtual absl::Status RunBody(const Context& /*context*/,
                               absl::FunctionRef<absl::Status()> body) {
    return body();
  }

  // Whether RunBody does more than call the body.
  bool guards_body = false;
  // Whether it captures a tensor that a tape could watch.
  bool captures = false;
};

namespace tensorplug {

// A program for arguments of one type each, which any thread may call. Its
// first call compiles a plan.
//
// A call is one Transaction on its variables. If it involves other processes,
// they all agree that it has not failed before it writes to any variable.
class Function final : public TpFunction {
 public:
  explicit Function(Program traced);

  bool Accepts(Args args) const override;
  Status Call(const Context& context, Args args,
              std::span<TpTensor*> results) override;
  StatusOr<std::string> Text(const Context& context, TpStage stage,
                             TpFormat format) override;
  Status PlanPieces(const Context& context, Args args) override;
  bool RunsOpByOp(const Recorders& recorders) override;
  Args Captured() const override { return constants_; }
  std::span<const Ref<Variable>> VariablesRead() const override {
    return traced_.reads;
  }
  TpDevice* SpanningDevice() const override;
  Status RunBody(const Context& context,
                 absl::FunctionRef<Status()> body) override;

  // Gives the graph's outputs for its arguments, under the recorders of
  // `context`. It checks no type, and leaves the variables to the caller.
  StatusOr<Tensors> RunGraph(const Context& context, Args args);

 private:
  // For how many sets of tracked inputs the derivatives are kept.
  static constexpr size_t kMaxDerivatives = 16;

  Status Refuse(Args args) const;
  // `holder` keeps the plan alive if need be.
  StatusOr<const Plan*> PlanFor(const Context& context, Args args,
                                std::shared_ptr<const Plan>& holder);
  Status RunTogether(const Context& context,
                     absl::FunctionRef<Status()> body) const;
  // The arguments, and then the values of the variables that it reads.
  StatusOr<Tensors> ReadInputs(const Context& context, Args args);
  StatusOr<Tensors> ReadAndRun(const Context& context, Args args,
                               Transaction* transaction);
  Status CallRecorded(const Context& context, Args args,
                      std::span<TpTensor*> results);
  Status CallAlone(const Context& context, Plan::Run& run);
  Status CallInTransaction(const Context& context, Plan::Run& run);
  void Conclude(Transaction& transaction, Plan::Run& run,
                const Status& status) const;

  const Program traced_;
  std::vector<Transaction::Use> variables_;
  // For each variable that it reads: whether it also writes to that variable.
  std::vector<bool> rewrites_;
  // The device through which it involves other processes, or null.
  Device* const shared_device_;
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
