// What callers hold of a program, and its calls.

#ifndef TENSORPLUG_CORE_PROGRAM_FUNCTION_H_
#define TENSORPLUG_CORE_PROGRAM_FUNCTION_H_

#include <atomic>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "core/program/plan.h"

// Opaque in the ABI.
struct TpFunction {
  using Context = tensorplug::Context;

  TpFunction() = default;
  TpFunction(const TpFunction&) = delete;
  TpFunction& operator=(const TpFunction&) = delete;
  virtual ~TpFunction() = default;

  virtual bool Accepts(tensorplug::Args args) const = 0;
  virtual absl::Status Call(const Context& context, tensorplug::Args args,
                            std::span<TpTensor*> results) = 0;
  virtual absl::StatusOr<std::string> Text(const Context& context,
                                           TpStage stage, TpFormat format) = 0;
};

namespace tensorplug {

// A program for arguments of one type each.
class Function final : public TpFunction {
 public:
  explicit Function(Graph traced);

  bool Accepts(Args args) const override;
  Status Call(const Context& context, Args args,
              std::span<TpTensor*> results) override;
  StatusOr<std::string> Text(const Context& context, TpStage stage,
                             TpFormat format) override;

 private:
  StatusOr<std::shared_ptr<const Plan>> CurrentPlan(const Context& context);
  Status Refuse(Args args) const;
  Status Inline(const Context& context, Args args,
                std::span<TpTensor*> results) const;
  Status CallWithVariables(const Context& context, const Plan& plan,
                           Plan::Run run) const;

  const Graph traced_;
  // Those that it reads or writes, in the order in which they are locked, and
  // whether it writes to each.
  std::vector<std::pair<Variable*, bool>> variables_;
  std::mutex mutex_;
  std::shared_ptr<const Plan> plan_;
  // `plan_`, once it is known never to be replaced. It is read without the
  // lock.
  std::atomic<const Plan*> lasting_ = nullptr;
};

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_PROGRAM_FUNCTION_H_
