#include "plugins/verify/spread.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

namespace tp::verify {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// The noise of an op, in epsilons of the dtype that it computes in.
constexpr double kNoiseEpsilons = 8;
// How many times as far off as the trials a result may be.
constexpr double kSpreads = 4;

struct Precision {
  double stored;    // The epsilon of the dtype.
  double computed;  // That of float32 or float64, in which kernels work.
  double least_normal;
};

Precision PrecisionOf(DLDataType dtype) {
  if (!IsInexact(dtype)) return {};
  const support::FloatLimits limits = support::LimitsOf(dtype);
  return {limits.epsilon, std::min(limits.epsilon, 0x1p-23),
          limits.least_normal};
}

// The relative error of a factor that the device rounds.
double FactorError(const TpOp& op, uint32_t flags) {
  if ((op.traits & TP_TRAIT_MULTIPLIES_MATRICES) == 0) return 0;
  if ((flags & TP_DEVICE_BFLOAT16_PRODUCTS) != 0) return 0x1p-8;
  return (flags & TP_DEVICE_TF32_PRODUCTS) != 0 ? 0x1p-11 : 0;
}

// Of those that are finite.
double MeanMagnitude(const std::vector<double>& numbers) {
  double mean = 0;
  for (const double x : numbers) {
    if (std::isfinite(x)) mean += std::abs(x) / std::ssize(numbers);
  }
  return mean;
}

// Infinite if just one of the two is NaN.
double Distance(double a, double b) {
  if (a == b || (std::isnan(a) && std::isnan(b))) return 0;
  return std::isnan(a - b) ? kInfinity : std::abs(a - b);
}

// Of one result.
class Spread {
 public:
  Spread(Tensor wanted, Tensor found)
      : wanted_(std::move(wanted)),
        found_(std::move(found)),
        center_(Numbers(wanted_)),
        errors_(Numbers(found_)),
        spread_(center_.size()) {
    const Precision precision = PrecisionOf(found_->dtype);
    for (size_t i = 0; i < center_.size(); ++i) {
      errors_[i] = Distance(errors_[i], center_[i]);
      if (!std::isfinite(center_[i])) continue;
      spread_[i] = precision.stored / 2 *
                   std::max(std::abs(center_[i]), precision.least_normal);
    }
    if (IsInexact(found_->dtype)) return;
    // Doubles may not tell two integers apart.
    const Array a = Array::Of(*Cast(wanted_, found_->dtype).get());
    const Array b = Array::Of(*found_.get());
    const size_t size = a.item_size();
    for (size_t i = 0; i < errors_.size(); ++i) {
      if (a.bytes.compare(i * size, size, b.bytes, i * size, size) != 0) {
        errors_[i] = std::max(errors_[i], 1.0);
      }
    }
  }

  void Add(const Tensor& trial, bool overflowed) {
    std::vector<double> distances = Numbers(trial);
    if (distances.size() != center_.size()) {
      distances.assign(center_.size(), kInfinity);
    }
    for (size_t i = 0; i < center_.size(); ++i) {
      distances[i] = Distance(distances[i], center_[i]);
    }
    // Noise may cancel in one element where the device's errors do not, so each
    // is allowed at least what is usual.
    double usual = 0;
    if (IsInexact(found_->dtype) && !distances.empty()) {
      std::vector<double> ranked = distances;
      const auto middle = ranked.begin() + std::ssize(ranked) / 2;
      std::ranges::nth_element(ranked, middle);
      usual = std::isfinite(*middle) ? *middle : 0;
    }
    for (size_t i = 0; i < center_.size(); ++i) {
      spread_[i] = std::max({spread_[i], distances[i], usual});
      // A fused op may not overflow where its parts do.
      if (overflowed && !std::isfinite(center_[i])) spread_[i] = kInfinity;
    }
  }

  std::optional<support::Mismatch> Worst() const {
    const size_t parts = found_->dtype.code == kDLComplex ? 2 : 1;
    size_t worst = 0;
    double greatest = 0;
    int64_t count = 0;
    for (size_t i = 0, counted = SIZE_MAX; i < errors_.size(); ++i) {
      if (errors_[i] <= kSpreads * spread_[i]) continue;
      if (std::exchange(counted, i / parts) != i / parts) ++count;
      if (const double excess = errors_[i] / spread_[i]; excess > greatest) {
        greatest = excess;
        worst = i;
      }
    }
    if (count == 0) return std::nullopt;
    const auto index = static_cast<int64_t>(worst / parts);
    return support::Mismatch{index, support::ElementText(found_, index),
                             support::ElementText(wanted_, index),
                             kSpreads * spread_[worst], count};
  }

 private:
  Tensor wanted_;
  Tensor found_;
  std::vector<double> center_;
  std::vector<double> errors_;
  std::vector<double> spread_;
};

// What the errors of an op's result `i` are relative to.
std::vector<double> ErrorScales(const Step& step, std::vector<Tensor> inputs,
                                size_t i, std::vector<double> exact) {
  const uint32_t traits = step.op->traits;
  if ((traits & TP_TRAIT_SUMS_TERMS) != 0) {
    for (Tensor& input : inputs) {
      if (input && IsInexact(input->dtype)) {
        input = Cast(Op("abs")({input}), input->dtype);
      }
    }
    const support::Expectation sums(Cpu(), *step.op, inputs, step.attrs);
    std::vector<double> scales = Numbers(sums.exact(i));
    if (scales.size() == exact.size()) return scales;
  }
  const bool is_absolute =
      (traits & (TP_TRAIT_NORMWISE | TP_TRAIT_ABSOLUTE_BELOW_ONE)) != 0;
  const double least = is_absolute ? MeanMagnitude(exact) : 0;
  for (double& x : exact) x = std::max(std::abs(x), least);
  return exact;
}

}  // namespace

std::vector<Tensor> Noise::Run(const Step& step,
                               const std::vector<Tensor>& inputs) {
  const TpOp& op = *step.op;
  const support::Expectation expected(Cpu(), op, inputs, step.attrs);
  std::vector<Tensor> results;
  for (const DLDataType dtype : step.dtypes) {
    const size_t place = results.size();
    const Tensor& exact = expected.exact(place);
    Tensor& result = results.emplace_back(Cast(exact, dtype));
    if ((op.traits & TP_TRAIT_UNSPECIFIED) != 0) {
      // Whatever the memory held, one trial of each pair is far from it.
      const double number = Next();
      const bool is_float = !support::IsInteger(dtype) && dtype.code != kDLBool;
      const double wild = is_float
                              ? (sign_ > 0 ? std::nan("") : number)
                              : (sign_ > 0 ? std::ldexp(1, dtype.bits - 2) : 0);
      result = FromNumbers(std::vector(Numbers(exact).size(), wild), dtype,
                           exact.shape());
      continue;
    }
    if (!IsInexact(dtype) || (op.flags & TP_OP_VIEW) != 0) continue;

    if (!IsFinite(result) && std::ranges::all_of(inputs, IsFinite)) {
      overflowed_ = true;
    }

    const Precision precision = PrecisionOf(dtype);
    const double error =
        kNoiseEpsilons * precision.computed + FactorError(op, flags_);
    std::vector<double> numbers = Numbers(exact);
    const std::vector<double> rounded = Numbers(result);
    const std::vector<double> scales =
        ErrorScales(step, inputs, place, numbers);
    const bool flushes = (flags_ & TP_DEVICE_FLUSHES_SUBNORMALS) != 0;
    for (size_t i = 0; i < numbers.size(); ++i) {
      double& x = numbers[i];
      // What is merely moved or picked stays equal to its source. Nothing wider
      // tells that of a float64, unless it is a round number.
      const bool is_exact =
          op.tolerance == 0 && x == rounded[i] && x == static_cast<float>(x);
      const double noise = Next();
      if (is_exact || !std::isfinite(x) || !std::isfinite(scales[i])) continue;
      const double tiny = x == 0 ? 0 : precision.least_normal;
      x += noise * (precision.stored * std::max(std::abs(x), tiny) +
                    error * scales[i] + (flushes ? tiny : 0));
    }
    result = FromNumbers(numbers, dtype, exact.shape());
  }
  return results;
}

bool IsRefusal(const Error& error) {
  return error.code() == TP_INVALID_ARGUMENT ||
         error.code() == TP_OUT_OF_RANGE || error.code() == TP_UNIMPLEMENTED;
}

std::optional<WrongResult> BeyondSpread(
    std::span<const Tensor> wanted, std::span<const Tensor> found,
    uint32_t flags, int trials,
    const std::function<std::vector<Tensor>(Noise&)>& trial) {
  struct Open {
    size_t result;
    Spread spread;
  };
  std::vector<Open> open;
  for (size_t i = 0; i < found.size(); ++i) {
    if (Array::Of(*wanted[i].get()) == Array::Of(*found[i].get())) continue;
    open.push_back({i, {wanted[i], found[i]}});
  }
  for (int done = 0;; ++done) {
    std::erase_if(open, [](const Open& x) { return !x.spread.Worst(); });
    if (open.empty()) return std::nullopt;
    if (done == trials) break;
    Noise noise(done, flags);
    try {
      const std::vector<Tensor> results = trial(noise);
      for (Open& x : open) x.spread.Add(results[x.result], noise.overflowed());
    } catch (const Error& error) {
      if (!IsRefusal(error)) throw;
      return std::nullopt;
    }
  }
  return WrongResult{open[0].result,
                     open[0].spread.Worst().value_or(support::Mismatch{})};
}

}  // namespace tp::verify
