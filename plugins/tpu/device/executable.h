// Runs a compiled piece of a program on one chip.

#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "plugins/tpu/device/storage.h"
#include "plugins/tpu/lowering/padding.h"

namespace tp::tpu {

// Run queues the piece and returns, so most failures appear later, in its
// results. A piece that replaces arguments is different. It first waits until
// its inputs are known to be good, and if it has checks of its own, it also
// waits for their report. It then throws a bad input's error with the arguments
// unchanged. Any other failure after the library has consumed an argument is
// TP_DATA_LOSS.
//
// A piece of one op, as each eager op is, has a form for each way in which its
// arguments are padded (lowering/padding.h). Those are compiled as they are
// needed. Any other piece has one form, for exact arguments.
class Executable {
 public:
  // All three outlive the executable.
  Executable(Chip& chip, const TpProgram& program, const Target& target);

  void Run(const TpContext* context, const TpCall* call);
  void Text(const TpContext* context, TpSink sink);

 private:
  struct Form {
    std::vector<AxisSet> padded_arguments;
    AxisSet padded_result;
    // Null if the op cannot take such arguments.
    std::shared_ptr<const Module> module;
    Loaded loaded;
    // Module::numbers, uploaded to the chip.
    std::vector<Owned<pjrt::Buffer>> numbers;
  };

  const Form& FormFor(const std::vector<AxisSet>& padded_arguments);
  void Compile(Form& form, const Target& target);
  const Form& ExactForm();
  void Launch(const TpContext* context, const TpCall& call);
  void GiveBack(const TpCall& call, std::span<Owned<pjrt::Buffer>> results,
                Ints kept) const;
  bool LostArguments(const TpCall& call) const;

  Chip& chip_;
  const TpProgram& program_;
  const Target& target_;
  const bool is_one_op_;
  AxisSet growing_;
  std::vector<int64_t> donated_;  // The arguments that results replace.
  std::mutex mutex_;
  std::vector<std::unique_ptr<const Form>> forms_;  // Guarded by mutex_.
};

}  // namespace tp::tpu
