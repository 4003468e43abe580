// How far rounding can move the results of a whole program, which the model of
// error does not bound.
//
// The program is repeated on the CPU with noise of the size of rounding
// errors, and a result may be a few times as far off as any of those trials.
// Trials come in pairs with opposite noise, so that a comparison whose sides
// nearly tie goes both ways.

#pragma once

#include <functional>
#include <optional>
#include <random>
#include <span>
#include <vector>

#include "plugins/verify/array.h"
#include "support/accuracy.h"

namespace tp::verify {

// The noise of one trial.
class Noise {
 public:
  // `flags` are those of the device, whose arithmetic it stands for.
  Noise(int trial, uint32_t flags)
      : random_(1 + trial / 2), sign_(trial % 2 == 0 ? 1 : -1), flags_(flags) {}

  // Runs the op of `step` on `inputs`, which are on Cpu(), with rounding errors
  // in its results.
  std::vector<Tensor> Run(const Step& step, const std::vector<Tensor>& inputs);

  // Whether an op has made an infinity or a NaN of finite inputs.
  bool overflowed() const { return overflowed_; }

 private:
  // From -1 to 1.
  double Next() { return sign_ * uniform_(random_); }

  std::minstd_rand random_;
  std::uniform_real_distribution<double> uniform_{-1, 1};
  double sign_;
  uint32_t flags_;
  bool overflowed_ = false;
};

struct WrongResult {
  size_t result;
  support::Mismatch worst;
};

// Enough that an honest result is not refused by chance.
inline constexpr int kTrials = 32;

// Runs `trial` until the spread of its results around `wanted` takes in all of
// `found`, but at most `trials` times. If a trial fails, nothing is wrong.
std::optional<WrongResult> BeyondSpread(
    std::span<const Tensor> wanted, std::span<const Tensor> found,
    uint32_t flags, int trials,
    const std::function<std::vector<Tensor>(Noise&)>& trial);

// Whether the reference has refused a call, rather than been unable to finish.
bool IsRefusal(const Error& error);

}  // namespace tp::verify
