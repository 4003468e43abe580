// The device under test, and the checks around each of its copies and ops.
//
// Every tensor on it is read as soon as it is made, and that copy is kept. An
// op is judged on the copies of its inputs, so no error of an earlier op counts
// against it, and a tensor that no longer equals its copy has been overwritten.

#pragma once

#include <exception>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "plugins/verify/array.h"
#include "support/data_loss.h"

namespace tp::verify {

// The payload of a tensor of verify.
struct Value {
  Tensor tensor;  // On the component.
  Array host;
  const char* maker = nullptr;  // The op or the hook.
};
using Values = std::span<Value* const>;  // Null where an input is absent.

// Those of `inputs` that `donated` names, as in TpCall.
std::vector<Value*> Donated(Values inputs, uint64_t donated);

// Throws the error of a difference.
[[noreturn]] void Stop(const std::string& report);

// Its functions work under tp::current_context, and throw what they find.
class Component {
 public:
  explicit Component(const TpDevice& wrapper);

  const Device& device() const { return device_; }

  // Checks that `tensor`, which was copied from `host`, reads back as that.
  Value Uploaded(Tensor tensor, Array host) const;
  Value Upload(const Array& host) const {
    return Uploaded(host.On(device_), host);
  }
  // Checks that the component still has the value's elements.
  void ExpectIntact(const Value& value) const;

  // Runs a call on the component, and returns false if that declines.
  using Runner = std::function<bool(const TpCall&)>;
  // Has `runner` compute the step on `inputs`, and checks it. Gives no results
  // if it declines. `donated` is as in TpCall, but a failure leaves every input
  // as it was.
  std::vector<Value> Run(Step step, Values inputs, uint64_t donated,
                         const Runner& runner) const;
  // Computes the step on the CPU instead.
  std::vector<Value> RunOnCpu(Step step, Values inputs) const;

  // Gives the component the elements again, which a failed call may have
  // overwritten. If that fails too, the error is TP_DATA_LOSS.
  void Restore(Values values) const;
  // Gives `body()`, and restores the values if that throws.
  template <typename Body>
  auto RestoringOnFailure(Values values, Body body) const {
    try {
      return body();
    } catch (const std::exception&) {
      Restore(values);
      throw;
    }
  }

  // The last lines of a report, with the options of the kit that look further.
  std::string Ending(std::string_view options) const;

 private:
  void CheckResults(const Step& step, Values inputs, uint64_t donated,
                    const std::vector<Value>& results) const;

  const TpDevice& wrapper_;
  Device device_;
  const support::DataLoss data_loss_;
};

}  // namespace tp::verify
