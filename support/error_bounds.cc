#include "support/error_bounds.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <string_view>
#include <utility>

namespace tp::support {
namespace {

constexpr double kOpen = std::numeric_limits<double>::infinity();

Tensor operator+(const Tensor& a, const Tensor& b) { return Op("add")({a, b}); }
Tensor operator-(const Tensor& a, const Tensor& b) {
  return Op("subtract")({a, b});
}
Tensor operator*(const Tensor& a, const Tensor& b) {
  return Op("multiply")({a, b});
}
Tensor operator/(const Tensor& a, const Tensor& b) {
  return Op("divide")({a, b});
}
Tensor Less(const Tensor& a, const Tensor& b) { return Op("less")({a, b}); }
Tensor Max(const Tensor& a, const Tensor& b) { return Op("maximum")({a, b}); }
Tensor Min(const Tensor& a, const Tensor& b) { return Op("minimum")({a, b}); }
Tensor Root(const Tensor& x) { return Op("sqrt")({x}); }
Tensor Where(const Tensor& mask, const Tensor& a, const Tensor& b) {
  return Op("where")({mask, a, b});
}

double Count(const Tensor& x) {
  return static_cast<double>(tp_num_elements(x.get()));
}

// Of the finite elements.
double GreatestMagnitude(const Tensor& x) {
  const Elements magnitudes(Magnitudes(x));
  double greatest = 0;
  for (const double value : magnitudes.doubles()) {
    if (std::isfinite(value)) greatest = std::max(greatest, value);
  }
  return greatest;
}

double LongestRow(const Tensor& x) {
  return std::sqrt(GreatestMagnitude(Op("sum")({x * x}, {-1})));
}

template <typename Test>
bool All(const Tensor& x, Test test) {
  const Elements values(IsInexact(x->dtype) ? x : Cast(x, kDouble));
  return std::ranges::all_of(values.doubles(), test);
}

// Whether keeping only the bits down to `epsilon` changes no element.
bool FitsIn(const Tensor& x, double epsilon) {
  const uint64_t dropped = static_cast<uint64_t>(epsilon * 0x1p52) - 1;
  return All(x, [&](double value) {
    return (std::bit_cast<uint64_t>(value) & dropped) == 0;
  });
}

// One result of a call, and the figures that the bounds share.
struct Result : WideCall, Arithmetic {
  // As given, or else its default.
  Attr AttrNamed(std::string_view name) const {
    for (const TpParam* param : std::span(op.params, op.num_params)) {
      if (param->kind >= TP_OPERAND || param->name != name) continue;
      const bool given = param->position < attrs.size() &&
                         attrs[param->position].kind != TP_NONE;
      return given ? attrs[param->position] : param->default_value;
    }
    return {};
  }
  double Number(std::string_view name) const {
    const Attr attr = AttrNamed(name);
    return attr.kind == TP_FLOAT ? attr.f : static_cast<double>(attr.i);
  }
  Tensor Input(size_t i) const {
    return i < inputs.size() ? inputs[i] : Tensor();
  }
  std::vector<size_t> Operands() const {
    std::vector<size_t> places;
    for (const TpParam* param : std::span(op.params, op.num_params)) {
      if (param->kind == TP_OPERAND && Input(param->position)) {
        places.push_back(param->position);
      }
    }
    return places;
  }
  // The magnitudes of the same result for operands that went through `change`.
  template <typename Change>
  Tensor With(Change change) const {
    std::vector<Tensor> changed = inputs;
    for (const size_t i : Operands()) changed[i] = change(inputs[i]);
    return Magnitudes(Apply(op, changed, attrs, device)[index]);
  }
  // The number of elements of input 0 behind each result of a reduction.
  double Reduced() const { return Count(inputs[0]) / Count(exact); }
  // The length of input 0 along the attribute `axis`.
  double LineLength() const {
    const Ints shape = inputs[0].shape();
    const Attr axis = AttrNamed("axis");
    if (axis.kind != TP_INT) return Count(inputs[0]);
    return static_cast<double>(
        shape[axis.i < 0 ? axis.i + std::ssize(shape) : axis.i]);
  }
  // Relative to the sum of the magnitudes of the terms, in any order.
  double SumError(double terms) const { return terms * limits.epsilon / 2; }

  size_t index;
  Tensor exact;
  Tensor size;  // Its magnitudes.
  bool whole;
};

Tensor SumBound(const Result& r) {
  const Tensor magnitudes = r.With(Magnitudes);
  const std::vector<size_t> operands = r.Operands();
  const bool packed = r.op.num_params > 1 && r.op.params[1]->kind == TP_BYTES;
  double error = r.tolerance;
  if (packed) error += r.weight_error;
  for (size_t i = 0; i < 2 && r.factor_error > 0; ++i) {
    if (packed || !FitsIn(r.inputs[operands[i]], r.factor_error)) {
      error += r.factor_error * (1 + r.factor_error);
    }
  }
  if (!r.whole) return magnitudes * error;

  // A term that is zero causes no rounding.
  const double divisor =
      r.op.name == std::string_view("mean") ? r.Reduced() : 1;
  Tensor terms = divisor * r.With([](const Tensor& x) {
    return Cast(Cast(x, kDtypeOf<bool>), kDouble);
  });
  if (packed) terms = Min(terms, r.inputs[0].shape().back());
  if (r.exact->dtype.code == kDLComplex) terms = terms * 2;
  // Nor do whole numbers, while the accumulator holds their sum.
  const Tensor total = magnitudes * divisor;
  if (std::ranges::all_of(operands, [&](size_t i) {
        return All(r.inputs[i], [](double x) { return x == std::trunc(x); });
      })) {
    terms = Where(Less(total, 1 / r.limits.epsilon), 0.0, terms);
  }
  return Where(Less(total, r.limits.greatest),
               magnitudes * (error + terms * r.SumError(1)) +
                   terms * r.limits.least_normal,
               kOpen);
}

// Some order may multiply all the large factors first, or all the small ones.
Tensor ProductBound(const Result& r) {
  const double factors =
      r.op.combiner != nullptr ? r.Reduced() : r.LineLength();
  const Tensor large =
      r.With([](const Tensor& x) { return Max(Magnitudes(x), 1.0); });
  const Tensor small = r.With([](const Tensor& x) {
    return Where(Cast(x, kDtypeOf<bool>), Min(Magnitudes(x), 1.0), 1.0);
  });
  const double roundings = r.exact->dtype.code == kDLComplex ? 3 : 1;
  const Tensor lost = Where(Less(small, r.limits.least_normal),
                            large * r.limits.least_normal, 0.0);
  return Where(Less(large, r.limits.greatest),
               r.size * (r.tolerance + r.SumError(roundings * factors)) + lost,
               kOpen);
}

// A kernel may scale each element, and the line's maximum, before it subtracts
// them. Past this size they are masks, which are equal or far apart.
Tensor ShiftError(const Result& r) {
  constexpr double kMostShift = 0x1p15;
  const Tensor greatest = Op("max")({r.inputs[0]}, {r.AttrNamed("axis"), true});
  return Min(Magnitudes(greatest), kMostShift) * (2 * r.limits.epsilon);
}

Tensor SoftmaxBound(const Result& r) {
  const Tensor exponent =
      Magnitudes(Op("log")({Max(r.size, r.limits.least_normal)}));
  return r.size * (r.tolerance + r.SumError(r.LineLength()) + ShiftError(r) +
                   exponent * (2 * r.limits.epsilon));
}

Tensor LogSoftmaxBound(const Result& r) {
  return Max(r.size, 1.0) * r.tolerance + r.SumError(r.LineLength()) +
         ShiftError(r);
}

Tensor LogSumExpBound(const Result& r) {
  return Max(r.size, 1.0) * r.tolerance + r.SumError(r.Reduced());
}

// The error of the variance of `count` elements whose mean magnitude is
// `level`. Its terms are those of the sum, of a stable method of one pass such
// as Welford's, and of an inexact mean. E[x * x] - E[x] * E[x] is beyond it.
Tensor VarianceError(const Result& r, const Tensor& variance,
                     const Tensor& level, double count) {
  const Tensor mean_error = level * r.SumError(count + 2);
  const Tensor error =
      variance * (r.tolerance + r.SumError(count)) +
      level * Root(variance) * (4 * std::sqrt(count) * r.limits.epsilon) +
      mean_error * mean_error * 2 + r.limits.least_normal;
  const Tensor squares = (variance + level * level) * count;
  return Where(Less(squares, r.limits.greatest), error, kOpen);
}

template <bool kRoot>
Tensor SpreadBound(const Result& r) {
  const Tensor level =
      Op("mean")({Magnitudes(r.inputs[0])},
                 {r.AttrNamed("axis"), r.AttrNamed("keepdims")});
  const Tensor variance = kRoot ? r.size * r.size : r.size;
  Tensor error = VarianceError(r, variance, level, r.Reduced());
  if (!kRoot) return error;
  return Max(Root(variance + error) - r.size,
             r.size - Root(Max(variance - error, 0.0))) +
         r.size * r.tolerance;
}

template <bool kCentered>
Tensor NormBound(const Result& r) {
  const Tensor& x = r.inputs[0];
  const auto count = static_cast<double>(x.shape().back());
  const auto mean = [](const Tensor& y) { return Op("mean")({y}, {-1, true}); };
  const Tensor level = mean(Magnitudes(x)) * (kCentered ? 1.0 : 0.0);
  const Tensor centered = kCentered ? x - mean(x) : x;
  const Tensor variance = mean(centered * centered);
  const Tensor divisor = variance + r.Number("eps");
  const Tensor relative =
      VarianceError(r, variance, level, count) / divisor + r.tolerance;
  Tensor error =
      (Magnitudes(centered) * relative + level * r.SumError(count + 8)) /
      Root(divisor);
  // A normalised element may underflow before the weight scales it up.
  if (r.Input(1)) {
    error = (error + r.limits.least_normal) * Magnitudes(r.inputs[1]);
  }
  if (r.Input(2)) error = error + Magnitudes(r.inputs[2]) * r.tolerance;
  // With a tiny `eps`, a kernel's divisor may underflow to zero.
  return Where(Less(divisor, r.limits.least_normal), kOpen,
               kCentered ? error + r.tolerance : error);
}

// A bias below this hides a key, unless it does so to all the keys of a query.
constexpr double kHidingBias = -1000;

// The error in the logarithm of a weight is cut off here. A relative error near
// that limit means that any key may get all the weight, however little it has.
constexpr double kMostWeightExponent = 64;
constexpr double kAnyWeight = 1e27;

double AttentionScale(const Result& r) {
  if (r.AttrNamed("scale").kind != TP_NONE) return std::abs(r.Number("scale"));
  return 1 / std::sqrt(std::max<int64_t>(r.inputs[0].shape().back(), 1));
}

// The relative error of attention's weights and of a sum over them, for each
// element of the result of `forward`, which has a bias as its input 4.
Tensor WeightError(const Result& r, const TpOp& forward,
                   std::vector<Tensor> inputs) {
  const Ints keys = inputs[1].shape().last(2);
  const double score =
      AttentionScale(r) * LongestRow(inputs[0]) * LongestRow(inputs[1]);
  const double score_error =
      score *
      ((2 + std::sqrt(keys[1])) * r.limits.epsilon + 2 * r.factor_error);
  const auto with_bias = [&](double bias) {
    return r.tolerance + r.SumError(static_cast<double>(keys[0])) +
           2 * r.factor_error + r.weight_error +
           std::expm1(std::min(2 * (score_error + bias * r.limits.epsilon),
                               kMostWeightExponent));
  };
  if (inputs.size() < 5 || !inputs[4]) return with_bias(0);
  const Tensor bias = inputs[4];
  const Tensor hidden = Less(bias, kHidingBias);
  const double usual = with_bias(GreatestMagnitude(Where(hidden, 0.0, bias)));
  inputs[2] = Op("ones_like")({inputs[2]});
  const Tensor sees_any = Apply(forward, inputs, r.attrs, r.device)[0];
  inputs[4] = Where(hidden, -kOpen, bias);
  const Tensor sees_plain = Apply(forward, inputs, r.attrs, r.device)[0];
  return Where(Less(sees_plain + 0.5, sees_any),
               with_bias(GreatestMagnitude(bias)), usual);
}

Tensor AttentionBound(const Result& r) {
  std::vector<Tensor> inputs = r.inputs;
  inputs[2] = Magnitudes(inputs[2]);
  const Tensor error =
      Op("copy")({WeightError(r, r.op, r.inputs)}, {}, r.device);
  return Apply(r.op, inputs, r.attrs, r.device)[0] * error + r.tolerance +
         Where(Less(error, kAnyWeight), 0.0, 2 * GreatestMagnitude(inputs[2]));
}

// FlashAttention takes each query's sum of weights times their cotangents from
// the result, which has been rounded to the operands' dtype. This is what that
// can do to the cotangents of q and k.
Tensor RoundedResultError(const Result& r) {
  if (r.weight_error == 0 || r.index == 2) return 0.0;
  const std::vector<Tensor>& in = r.inputs;
  const auto average = [&](const Tensor& values) {
    const Tensor inputs[] = {in[0], in[1], values, r.Input(4), r.Input(5)};
    return Magnitudes(
        Apply(*Op("nn.grouped_attention").get(), inputs, r.attrs, r.device)[0]);
  };
  const Tensor by_query =
      Op("sum")({average(in[2]) * Magnitudes(in[3])}, {-1, Attr(), true}) *
      (r.weight_error * AttentionScale(r));
  if (r.index == 0) return by_query * average(in[1]);
  // The cotangent of the values sums over the queries by their weights.
  std::vector<Tensor> inputs = in;
  inputs[2] = in[1];
  inputs[3] = by_query * Magnitudes(in[0]);
  return Apply(r.op, inputs, r.attrs, r.device)[2];
}

// The cotangent of a score is a difference, which may cancel to nothing.
Tensor AttentionBackwardBound(const Result& r) {
  const std::vector<Tensor>& in = r.inputs;
  const double error =
      r.SumError(static_cast<double>(in[0].shape().last(2)[0])) +
      GreatestMagnitude(Op("copy")(
          {WeightError(r, *Op("nn.grouped_attention").get(),
                       {in[0], in[1], in[2], r.Input(4), r.Input(5)})},
          {}, r.device));
  std::vector<Tensor> inputs = in;
  inputs[3] = Op("ones_like")({in[3]});
  const double weight_of_key =
      GreatestMagnitude(Apply(r.op, inputs, r.attrs, r.device)[2]);
  const double score =
      AttentionScale(r) * LongestRow(in[2]) * LongestRow(in[3]);
  const double terms[] = {score * GreatestMagnitude(in[1]),
                          score * GreatestMagnitude(in[0]) * weight_of_key,
                          GreatestMagnitude(in[3]) * weight_of_key};
  return RoundedResultError(r) + 4 * error * GreatestMagnitude(r.size) +
         terms[r.index] * (error < kAnyWeight
                               ? 8 * r.limits.epsilon + r.factor_error / 4
                               : error);
}

// start + i * step errs by the size of either term.
Tensor RangeBound(const Result& r) {
  return std::max(GreatestMagnitude(r.size), 1.0) *
         (r.tolerance + 2 * r.limits.epsilon);
}

// Matrices may be ill-conditioned, which rounding them another way shows.
Tensor FactorisationBound(const Result& r) {
  const auto side =
      static_cast<double>(std::ranges::max(r.inputs[0].shape().last(2)));
  const double plain =
      GreatestMagnitude(r.size) * r.tolerance * std::max(side / 64, 1.0);
  if (!r.whole) return plain;
  std::vector<Tensor> inputs = r.inputs;
  const Tensor noise =
      Op("random.uniform")({1}, {inputs[0].shape(), kDouble}, r.device);
  inputs[0] = inputs[0] * (1.0 + (noise - 0.5) * (4 * r.limits.epsilon));
  const Tensor other =
      Comparable(r.op, Apply(r.op, inputs, r.attrs, r.device)[r.index]);
  return plain + 16 * std::sqrt(side) * GreatestMagnitude(other - r.exact);
}

// The ops whose error depends on more than their traits say.
constexpr std::pair<std::string_view, Tensor (*)(const Result&)> kBounds[] = {
    {"arange", RangeBound},
    {"linspace", RangeBound},
    {"prod", ProductBound},
    {"cumulative_prod", ProductBound},
    {"var", SpreadBound<false>},
    {"std", SpreadBound<true>},
    {"logsumexp", LogSumExpBound},
    {"nn.softmax", SoftmaxBound},
    {"nn.log_softmax", LogSoftmaxBound},
    {"nn.layer_norm", NormBound<true>},
    {"nn.rms_norm", NormBound<false>},
    {"nn.attention", AttentionBound},
    {"nn.grouped_attention", AttentionBound},
    {"nn.attention_backward", AttentionBackwardBound},
};

Tensor BoundOf(const Result& r) {
  for (const auto& [name, bound] : kBounds) {
    if (name == r.op.name) return bound(r);
  }
  if (Has(r.op, TP_TRAIT_SUMS_TERMS)) return SumBound(r);
  if (Has(r.op, TP_TRAIT_CONDITIONED_INPUT)) return FactorisationBound(r);
  if (Has(r.op, TP_TRAIT_NORMWISE)) {
    return GreatestMagnitude(r.size) * r.tolerance;
  }
  return Max(r.size, Has(r.op, TP_TRAIT_ABSOLUTE_BELOW_ONE) ? 1.0 : 0.0) *
         r.tolerance;
}

}  // namespace

bool HasOperands(const TpOp& op) {
  return std::any_of(op.params, op.params + op.num_params, [](auto* param) {
    return param->kind == TP_OPERAND || param->kind == TP_OPERANDS;
  });
}

bool IsBuiltIn(const TpOp& op) {
  const std::string_view name = op.name;
  const std::string_view vendor = name.substr(0, name.find('.'));
  return vendor == name || vendor == "nn" || vendor == "linalg" ||
         vendor == "fft" || vendor == "random";
}

int ToleranceOf(const TpOp& op, DLDataType operands) {
  constexpr int kComplexProduct = 4;
  return Has(op, TP_TRAIT_ROUNDS_COMPLEX) && operands.code == kDLComplex
             ? std::max(op.tolerance, kComplexProduct)
             : op.tolerance;
}

Arithmetic::Arithmetic(const TpOp& op, DLDataType operands, DLDataType result,
                       uint32_t flags)
    : limits(LimitsOf(result.bits > 16 || !IsBuiltIn(op) ? result
                                                         : kDtypeOf<float>)) {
  const bool is_double = PartOf(result) == kDouble;
  // In the widest precision the reference may err as far as the device.
  if (is_double) limits.epsilon *= 2;
  tolerance = ToleranceOf(op, operands) * limits.epsilon;
  if (is_double || !Has(op, TP_TRAIT_MULTIPLIES_MATRICES)) return;
  if ((flags & TP_DEVICE_TF32_PRODUCTS) != 0) factor_error = 0x1p-10;
  if ((flags & TP_DEVICE_BFLOAT16_PRODUCTS) != 0) factor_error = 0x1p-7;
  if (operands.bits == 16) weight_error = LimitsOf(operands).epsilon / 2;
}

Tensor Comparable(const TpOp& op, const Tensor& result) {
  if (!Has(op, TP_TRAIT_EITHER_PHASE)) return result;
  Tensor magnitudes = Magnitudes(result);
  if (!Has(op, TP_TRAIT_ANY_ORDER)) return magnitudes;
  return Op("sort")({Op("reshape")({magnitudes}, {-1})});
}

Tensor ErrorBound(const WideCall& call, size_t i, const Tensor& exact,
                  const Arithmetic& arithmetic, bool whole) {
  const Result result = {call, arithmetic, i, exact, Magnitudes(exact), whole};
  return Op("zeros_like")({result.size}) + BoundOf(result);
}

}  // namespace tp::support
