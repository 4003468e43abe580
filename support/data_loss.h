// For a plugin's run that fails after it has overwritten an argument. Its error
// must say so even if there is no memory left to make one.

#pragma once

#include <exception>
#include <new>
#include <string>
#include <utility>

#include "tensorplug/handles.hpp"

namespace tp::support {

// Whether the runtime assumes, from this code, that a run may have overwritten
// its arguments.
inline bool ImpliesOverwrite(TpCode code) {
  return code == TP_DATA_LOSS || code == TP_DEADLINE_EXCEEDED ||
         code == TP_CANCELLED;
}

// Makes errors with the code TP_DATA_LOSS. Construct it before the run.
class DataLoss {
 public:
  DataLoss() : DataLoss("") {}
  // Each message starts with `preface`.
  explicit DataLoss(std::string preface) : preface_(std::move(preface)) {}

  Error Because(const std::exception& cause) const noexcept {
    if (dynamic_cast<const std::bad_alloc*>(&cause) != nullptr) {
      return no_memory_;
    }
    try {
      return {TP_DATA_LOSS, preface_ + cause.what()};
    } catch (const std::bad_alloc&) {
      return no_memory_;
    }
  }

  // As tp::Check, for the error of such a run on a component.
  void Check(TpError* error) const {
    const bool overwrote = error != nullptr && ImpliesOverwrite(error->code);
    try {
      tp::Check(error);
    } catch (const std::bad_alloc& cause) {
      if (overwrote) throw Because(cause);
      throw;
    }
  }

 private:
  const std::string preface_;
  // Copying an error allocates nothing.
  const Error no_memory_{TP_DATA_LOSS, preface_ + "out of host memory"};
};

}  // namespace tp::support
