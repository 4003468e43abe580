#include "support/accuracy.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <string_view>
#include <utility>

#include "support/call_text.h"
#include "support/error_bounds.h"

namespace tp::support {
namespace {

// An element that is not what the reference has.
struct Suspect {
  size_t index;
  double excess = std::numeric_limits<double>::infinity();
  double allowed = 0;
};

// One result of a call, and what a device gave for it.
struct Judged {
  const Device& reference;
  const TpOp& op;
  const std::vector<Tensor>& inputs;
  const std::vector<TpAttr>& attrs;
  size_t result;
  const Tensor& exact;
  const Tensor& found;
  uint32_t flags;
};

DLDataType OperandsOf(const std::vector<Tensor>& inputs) {
  return !inputs.empty() && inputs[0] ? inputs[0]->dtype : kDouble;
}

// The reference rounds an exact op correctly in any dtype, so such a call stays
// as it is. So does a seed.
WideCall Widened(const Device& reference, const TpOp& op,
                 std::vector<Tensor> inputs, std::vector<TpAttr> attrs) {
  const bool rounds = ToleranceOf(op, OperandsOf(inputs)) > 0 || !IsBuiltIn(op);
  const bool has_operands = HasOperands(op);
  if (rounds && !Has(op, TP_TRAIT_OWN_PRECISION)) {
    for (TpAttr& attr : attrs) {
      if (attr.kind != TP_DTYPE) continue;
      // A reduction converts its input first.
      if (has_operands && inputs.size() == 1 && inputs[0] && IsBuiltIn(op)) {
        inputs[0] = Cast(inputs[0], attr.dtype);
      }
      // Random values of 32 bits or fewer are all made of the same float32s.
      const bool is_random = !has_operands && !inputs.empty();
      attr.dtype = is_random && IsInexact(attr.dtype) && attr.dtype.bits <= 32
                       ? kDtypeOf<float>
                       : Widest(attr.dtype);
    }
    for (Tensor& input : inputs) {
      if (has_operands && input && input->device != nullptr) {
        input = Cast(input, Widest(input->dtype));
      }
    }
  }
  return {reference, op, std::move(inputs), std::move(attrs)};
}

template <typename Test>
bool AnyFloat(const std::vector<Tensor>& inputs, Test test) {
  return std::ranges::any_of(inputs, [&](const Tensor& input) {
    if (!input || input->device == nullptr || !IsInexact(input->dtype)) {
      return false;
    }
    const Elements values(Cast(input, Widest(input->dtype)));
    return std::ranges::any_of(
        values.doubles(), [&](double value) { return test(value, input); });
  });
}

// Whether the device may give or lose a NaN or an infinity. Kernels for such
// ops multiply by padding or by hidden keys.
bool LeavesSpecialsOpen(const Judged& j) {
  if (!Has(j.op, TP_TRAIT_FINITE_INPUTS)) return false;
  // After q, k, v and the mask comes a bias, in which -inf hides a key.
  const Tensor* bias = j.inputs.size() > 4 ? &j.inputs.back() : nullptr;
  return AnyFloat(j.inputs, [&](double value, const Tensor& input) {
    return !std::isfinite(value) && !(value < 0 && &input == bias);
  });
}

// Whether the reference's own partial products may have left the range of
// float64, so that its NaNs and infinities depend on its order.
bool ReferenceMayOverflow(const Judged& j) {
  const std::string_view name = j.op.name;
  return (name == "prod" || name == "cumulative_prod") &&
         !AnyFloat(j.inputs, [](double value, const Tensor&) {
           return !std::isfinite(value);
         });
}

// Converting a float that the integer cannot hold may give anything.
void ExcuseOverflows(const Judged& j, std::vector<Suspect>& suspects) {
  if (j.op.name != std::string_view("astype") || !IsInteger(j.found->dtype) ||
      !IsInexact(j.inputs[0]->dtype)) {
    return;
  }
  const bool is_signed = j.found->dtype.code == kDLInt;
  const double end = std::ldexp(1, j.found->dtype.bits - (is_signed ? 1 : 0));
  const Elements values(Cast(Op("real")({j.inputs[0]}), kDouble));
  std::erase_if(suspects, [&](const Suspect& suspect) {
    const double value = std::trunc(values.doubles()[suspect.index]);
    return std::isnan(value) || value >= end || value < (is_signed ? -end : 0);
  });
}

// The array API lets floor_divide treat infinities as Python does, or not.
void ExcuseInfiniteQuotients(const Judged& j, std::vector<Suspect>& suspects) {
  if (j.op.name != std::string_view("floor_divide")) return;
  const Tensor zeros = Op("zeros_like")({j.exact}, {kDouble});
  for (const Tensor& input : j.inputs) {
    const Elements values(Op("add")({zeros, input}));
    std::erase_if(suspects, [&](const Suspect& suspect) {
      return std::isinf(values.doubles()[suspect.index]);
    });
  }
}

std::vector<Suspect> Differences(const Tensor& found, const Tensor& wanted) {
  const Elements a(found);
  const Elements b(wanted);
  std::vector<Suspect> suspects;
  if (std::ranges::equal(a.bytes(), b.bytes())) return suspects;
  const size_t size = found->dtype.bits / 8;
  for (size_t i = 0; i * size < a.bytes().size(); ++i) {
    if (std::memcmp(&a.bytes()[i * size], &b.bytes()[i * size], size) != 0) {
      suspects.push_back({i});
    }
  }
  return suspects;
}

// Compares the floats of one result.
class FloatJudge {
 public:
  FloatJudge(const Judged& j, const Tensor& exact, const Tensor& found)
      : arithmetic(j.op, OperandsOf(j.inputs), j.found->dtype, j.flags),
        parts_(found->dtype.code == kDLComplex ? 2 : 1),
        wide_(parts_ == 2 ? DLDataType{kDLComplex, 128, 1} : kDouble),
        exact_(Cast(exact, wide_)),
        found_(Cast(found, wide_)),
        limits_(LimitsOf(j.found->dtype)),
        rounds_again_(j.found->dtype.bits <= 16),
        flushes_((j.flags & TP_DEVICE_FLUSHES_SUBNORMALS) != 0),
        either_zero_(arithmetic.tolerance > 0 ||
                     Has(j.op, TP_TRAIT_EITHER_ZERO)) {}

  bool IsExactFinite(size_t i) const { return std::isfinite(Size(exact_, i)); }
  bool IsFoundFinite(size_t i) const { return std::isfinite(Size(found_, i)); }
  bool IsFoundNan(size_t i) const { return std::isnan(Size(found_, i)); }
  // What every op may err by.
  double LeastBound(size_t i) const {
    return arithmetic.tolerance > 0 ? arithmetic.tolerance * Size(exact_, i)
                                    : 0;
  }

  // Sets how far the element is beyond `bound`, or returns true if it is not.
  bool Accepts(Suspect& suspect, double bound) const {
    const size_t i = suspect.index;
    // Which part of a complex number is infinite or NaN is open.
    if (parts_ == 2 && arithmetic.tolerance > 0 &&
        !(Size(exact_, i) <= limits_.greatest)) {
      return !(Size(found_, i) <= limits_.greatest / 2) ||
             (IsExactFinite(i) && std::isinf(bound));
    }
    for (size_t k = i * parts_; k < (i + 1) * parts_; ++k) {
      if (!AcceptsPart(found_.doubles()[k], exact_.doubles()[k], bound,
                       suspect)) {
        return false;
      }
    }
    return true;
  }

  const Arithmetic arithmetic;

 private:
  double Size(const Elements& values, size_t i) const {
    const double* number = &values.doubles()[i * parts_];
    return parts_ == 2 ? std::hypot(number[0], number[1]) : std::abs(*number);
  }

  bool AcceptsPart(double got, double exact, double bound,
                   Suspect& suspect) const {
    if (std::isnan(exact)) return std::isnan(got);
    if (got == exact) {
      return either_zero_ || std::signbit(got) == std::signbit(exact);
    }
    if (std::isinf(exact)) return false;
    if (flushes_ && got == 0 && std::abs(exact) < limits_.least_normal) {
      return true;
    }
    if (!std::isfinite(bound)) return true;
    if (arithmetic.tolerance > 0) {
      bound += arithmetic.limits.least_normal;
      if (std::isinf(got) && (got > 0) == (exact > 0)) {
        return std::abs(exact) + bound > limits_.greatest;
      }
      // Nearly all elements end here, before the costly part.
      if (std::abs(got - exact) <= bound) return true;
      if (rounds_again_) {
        const double size =
            std::max(std::abs(exact) + bound, limits_.least_normal);
        bound += std::ldexp(limits_.epsilon / 2, std::ilogb(size));
      }
    }
    const double error = std::abs(got - exact);
    if (error <= bound) return true;
    suspect.allowed = bound;
    if (std::isfinite(error))
      suspect.excess = bound > 0 ? error / bound : error;
    return false;
  }

  size_t parts_;
  DLDataType wide_;
  Elements exact_;
  Elements found_;
  FloatLimits limits_;  // Of the result's dtype.
  bool rounds_again_;
  bool flushes_;
  bool either_zero_;
};

// Each bound costs more than the last, and is computed only if that left any.
std::vector<Suspect> WrongElements(const Judged& j) {
  const Tensor found = Comparable(j.op, j.found);
  const Tensor exact = Comparable(j.op, j.exact);
  const Tensor rounded = Cast(exact, found->dtype);
  std::vector<Suspect> suspects = Differences(found, rounded);
  if (suspects.empty()) return suspects;
  if (IsInteger(found->dtype) || found->dtype.code == kDLBool) {
    ExcuseOverflows(j, suspects);
    return suspects;
  }
  // Its NaNs may be integers in disguise. Those of 16 bits may pass through
  // float32, and so lose their payload.
  if (j.op.name == std::string_view("bitcast") && found->dtype.bits > 16 &&
      IsInteger(j.inputs[0]->dtype)) {
    return suspects;
  }
  const bool approximate = ToleranceOf(j.op, OperandsOf(j.inputs)) > 0;
  const FloatJudge judge(j, approximate ? exact : rounded, found);
  const auto keep_beyond = [&](const auto& bound) {
    size_t kept = 0;
    for (Suspect& suspect : suspects) {
      if (!judge.Accepts(suspect, bound(suspect.index))) {
        suspects[kept++] = suspect;
      }
    }
    suspects.resize(kept);
  };
  keep_beyond([&](size_t i) { return judge.LeastBound(i); });
  if (suspects.empty() || !approximate) return suspects;
  ExcuseInfiniteQuotients(j, suspects);

  const WideCall call = Widened(j.reference, j.op, j.inputs, j.attrs);
  for (const bool whole : {false, true}) {
    const Elements bounds(
        ErrorBound(call, j.result, exact, judge.arithmetic, whole));
    keep_beyond([&](size_t i) { return bounds.doubles()[i]; });
    if (suspects.empty()) return suspects;
  }
  const bool open = LeavesSpecialsOpen(j);
  const bool unknown = open || ReferenceMayOverflow(j);
  // Splitting a factor into narrower ones makes a NaN of an infinity.
  const bool splits = judge.arithmetic.factor_error > 0;
  std::erase_if(suspects, [&](const Suspect& suspect) {
    const bool wants_special = !judge.IsExactFinite(suspect.index);
    return (unknown && wants_special) ||
           (open && !judge.IsFoundFinite(suspect.index)) ||
           (splits && wants_special && judge.IsFoundNan(suspect.index));
  });
  return suspects;
}

bool IsSubnormal(double value, const Tensor& tensor) {
  return value != 0 && std::abs(value) < LimitsOf(tensor->dtype).least_normal;
}

// With zeros of their signs in place of subnormal numbers.
Tensor Flushed(const Tensor& x) {
  if (!x || x->device == nullptr || !IsInexact(x->dtype)) return x;
  const Tensor subnormal =
      Op("less")({Magnitudes(x), LimitsOf(x->dtype).least_normal});
  return Op("where")({subnormal, Op("multiply")({x, 0}), x});
}

}  // namespace

Expectation::Expectation(const Device& reference, const TpOp& op,
                         std::vector<Tensor> inputs,
                         std::span<const TpAttr> attrs)
    : reference_(reference),
      op_(&op),
      inputs_(std::move(inputs)),
      attrs_(attrs.begin(), attrs.end()) {
  WideCall call = Widened(reference_, op, inputs_, attrs_);
  if ((op.flags & TP_OP_PURE) == 0 && !call.inputs.empty()) {
    call.inputs[0] = Op("copy")({call.inputs[0]});
  }
  exact_ = Apply(op, call.inputs, call.attrs, reference_);
}

std::optional<Mismatch> Expectation::Compare(size_t i, const Tensor& found,
                                             uint32_t flags) const {
  if (Has(*op_, TP_TRAIT_UNSPECIFIED) || tp_num_elements(found.get()) == 0) {
    return std::nullopt;
  }
  const auto judge = [&](const Expectation& expected) {
    return WrongElements({reference_, *op_, expected.inputs_, attrs_, i,
                          expected.exact_[i], found, flags});
  };
  std::vector<Suspect> wrong = judge(*this);
  if (!wrong.empty() && (flags & TP_DEVICE_FLUSHES_SUBNORMALS) != 0 &&
      AnyFloat(inputs_, IsSubnormal)) {
    std::vector<Tensor> flushed(inputs_.size());
    std::ranges::transform(inputs_, flushed.begin(), Flushed);
    const Expectation other(reference_, *op_, flushed, attrs_);
    if (std::ranges::equal(other.exact_[i].shape(), found.shape())) {
      const std::vector<Suspect> still = judge(other);
      std::erase_if(wrong, [&](const Suspect& suspect) {
        return !std::ranges::binary_search(still, suspect.index, {},
                                           &Suspect::index);
      });
    }
  }
  if (wrong.empty()) return std::nullopt;
  const Suspect& worst = *std::ranges::max_element(wrong, {}, &Suspect::excess);
  const auto index = static_cast<int64_t>(worst.index);
  const Tensor shown = Comparable(*op_, found);
  return Mismatch{
      index, ElementText(shown, index),
      ElementText(Cast(Comparable(*op_, exact_[i]), shown->dtype), index),
      worst.allowed, std::ssize(wrong)};
}

std::string ElementText(const Tensor& tensor, int64_t index) {
  const Tensor element =
      Op("select")({Op("reshape")({tensor}, {-1})}, {0, index});
  const DLDataType dtype = tensor->dtype;
  if (dtype.code == kDLBool) return Shortest<int>(Elements(element).bytes()[0]);
  if (dtype.code == kDLInt) {
    return Shortest(Cast(element, kDtypeOf<int64_t>).ToVector<int64_t>()[0]);
  }
  if (dtype.code == kDLUInt) {
    return Shortest(Cast(element, kDtypeOf<uint64_t>).ToVector<uint64_t>()[0]);
  }
  const auto text = [&](double part) {
    return PartOf(dtype) == kDouble ? Shortest(part)
                                    : Shortest(static_cast<float>(part));
  };
  if (dtype.code != kDLComplex) {
    return text(Elements(Cast(element, kDouble)).doubles()[0]);
  }
  const Elements parts(Cast(element, {kDLComplex, 128, 1}));
  return '(' + text(parts.doubles()[0]) + ", " + text(parts.doubles()[1]) + ')';
}

}  // namespace tp::support
