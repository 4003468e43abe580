// A tiny model, tanh(x @ w), run in each way that the runtime offers and
// checked against plain loops.

#ifndef TENSORPLUG_TESTS_HARDENING_MODEL_H_
#define TENSORPLUG_TESTS_HARDENING_MODEL_H_

#include <array>
#include <cstdint>
#include <exception>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tensorplug/gradient.hpp"

namespace tp::hardening {

// Needs no memory, so that running out of it cannot hide a wrong result.
struct WrongValues : std::exception {
  const char* what() const noexcept override { return "wrong values"; }
};

// Each public method is one workload. It may throw WrongValues or the runtime's
// error, and can then be run again. The first one to run opens the device.
class Model {
 public:
  explicit Model(std::string spec) : spec_(std::move(spec)) {}

  void Eager();      // DLPack in and out, and printing.
  void Jitted();     // A step that writes a variable.
  void Gradients();  // In both modes.
  void Training();   // A jitted gradient step, with callbacks.
  void Writes();     // Through views, under a tape and to a captured tensor.
  void Parts();      // Of a composite device, and its collectives.
  void FrontEnd();   // The guards of imports and gradients that one uses.
  void Layers();     // The kernels of tp.nn that take memory of their own.
  void Large();      // Enough data for mapped memory and for threads.
  void Profiled();   // Only one thread at a time may run this.
  // These two are for a sharded device. Between them they change a layout in
  // each way that it has.
  void SplitOps();
  void SplitStep();  // A jitted step that updates a split variable.

  int64_t rows = 4;  // Of x.

 private:
  using Values = std::vector<float>;

  const Device& device();
  Values Inputs() const;
  Tensor OnDevice(const Values& values, int64_t columns);
  // The variable, which must hold `weights_` unless it says that it lost them.
  Variable& CheckedVariable();

  const std::string spec_;
  Device device_;
  Values weights_ = {0.5F, -0.25F, 0.125F, 0.75F, -0.5F, 0.25F};
  std::optional<Variable> variable_;
  std::optional<Jit> step_;
  std::optional<Jit> training_;
};

struct Workload {
  const char* name;
  void (Model::*run)();
};

// Those that suit every device, and any number of threads.
inline constexpr std::array kWorkloads = {
    Workload{"eager", &Model::Eager},
    Workload{"jitted", &Model::Jitted},
    Workload{"gradients", &Model::Gradients},
    Workload{"training", &Model::Training},
    Workload{"writes", &Model::Writes},
    Workload{"parts", &Model::Parts},
    Workload{"front_end", &Model::FrontEnd},
    Workload{"large", &Model::Large}};

inline constexpr std::array kSplitWorkloads = {
    Workload{"split_ops", &Model::SplitOps},
    Workload{"split_step", &Model::SplitStep}};

// Makes the fixtures' kinds known, and silences the warnings about fallbacks.
void AddFixtures();

}  // namespace tp::hardening

#endif  // TENSORPLUG_TESTS_HARDENING_MODEL_H_
