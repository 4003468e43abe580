// The arithmetic, bitwise and comparison operators of a Tensor.

#include <algorithm>
#include <array>
#include <iterator>
#include <string>
#include <string_view>
#include <utility>

#include "interop/python/base/device.h"
#include "interop/python/base/dtype.h"
#include "interop/python/base/invoke.h"
#include "interop/python/base/open_tapes.h"
#include "interop/python/base/tensor.h"
#include "interop/python/base/type_parts.h"
#include "interop/python/module.h"
#include "interop/python/ops/operand.h"
#include "interop/python/ops/run.h"

namespace tp::python {
namespace {

struct Operator {
  const char* op;
  int slot;
  int in_place_slot;  // 0 for a unary operator.
};

constexpr Operator kOperators[] = {
    {"add", Py_nb_add, Py_nb_inplace_add},
    {"subtract", Py_nb_subtract, Py_nb_inplace_subtract},
    {"multiply", Py_nb_multiply, Py_nb_inplace_multiply},
    {"divide", Py_nb_true_divide, Py_nb_inplace_true_divide},
    {"floor_divide", Py_nb_floor_divide, Py_nb_inplace_floor_divide},
    {"remainder", Py_nb_remainder, Py_nb_inplace_remainder},
    {"pow", Py_nb_power, Py_nb_inplace_power},
    {"matmul", Py_nb_matrix_multiply, Py_nb_inplace_matrix_multiply},
    {"bitwise_and", Py_nb_and, Py_nb_inplace_and},
    {"bitwise_or", Py_nb_or, Py_nb_inplace_or},
    {"bitwise_xor", Py_nb_xor, Py_nb_inplace_xor},
    {"bitwise_left_shift", Py_nb_lshift, Py_nb_inplace_lshift},
    {"bitwise_right_shift", Py_nb_rshift, Py_nb_inplace_rshift},
    {"negative", Py_nb_negative},
    {"positive", Py_nb_positive},
    {"abs", Py_nb_absolute},
    {"bitwise_invert", Py_nb_invert},
};

template <size_t I>
const Runner& RunnerOf() {
  static const Runner kRunner(kOperators[I].op);
  return kRunner;
}

nb::object NotImplemented() { return nb::borrow(Py_NotImplemented); }

// One side is a Tensor. The result is empty if the other is no operand.
Tensor Apply(const Runner& run, PyObject* left, PyObject* right) {
  const bool reflected = !IsTensor(left);
  if (!reflected && IsTensor(right)) return run({Peek(left), Peek(right)});
  const Tensor self(Peek(reflected ? right : left));
  const Tensor other =
      TryOperand(reflected ? left : right, self.get(), run.op().name);
  if (!other) return {};
  return reflected ? run({other.get(), self.get()})
                   : run({self.get(), other.get()});
}

nb::object Binary(const Runner& run, PyObject* left, PyObject* right) {
  Tensor result = Apply(run, left, right);
  return result ? Wrap(std::move(result)) : NotImplemented();
}

// Unknown dimensions are left to the components.
bool MayHaveSameShape(const TpTensor& a, const TpTensor& b) {
  return std::ranges::equal(ShapeOf(a), ShapeOf(b), [](int64_t x, int64_t y) {
    return x == y || x == TP_UNKNOWN_DIM || y == TP_UNKNOWN_DIM;
  });
}

// Whether the op's result surely has the type of `x`, and the op cannot fail
// after it has begun to write.
bool MayOverwrite(const TpOp& op, const TpTensor& x, const TpTensor& other) {
  const Kind kind = KindOf(x.dtype);
  const std::string_view name = op.name;
  if (name != "add" && name != "subtract" && name != "multiply" &&
      (name != "divide" || kind < Kind::kFloat)) {
    return false;
  }
  if (other.device == nullptr) {
    return kind != Kind::kBool &&
           KindOf(other.dtype) <= std::max(kind, Kind::kSigned);
  }
  return other.dtype == x.dtype && other.device == x.device &&
         other.rank <= x.rank &&
         std::equal(other.shape, other.shape + other.rank,
                    x.shape + x.rank - other.rank,
                    [](int64_t a, int64_t b) { return a == b || a == 1; });
}

// Applies the op, and donates the memory of `self` to it. The op overwrites
// that only if nothing else holds it.
Tensor ApplyOver(const Runner& run, PyObject* self, PyObject* operand) {
  const Tensor other =
      TryOperand(operand, Tensor(Peek(self)).get(), run.op().name);
  if (!other) return {};
  const Loan x(self);
  if (x.get()->flags != 0 || !IsHostDevice(x.get()->device) ||
      num_open_tapes != 0 || !MayOverwrite(run.op(), *x.get(), *other.get())) {
    return run({x.get(), other.get()});
  }
  const TpTensor* inputs[] = {x.get(), other.get()};
  Tensor result;
  const TpCall call = {.struct_size = sizeof call,
                       .op = &run.op(),
                       .inputs = inputs,
                       .num_inputs = 2,
                       .results = result.out(),
                       .num_results = 1,
                       .donated = 1};
  Invoke(IsBrief(inputs), [&] { return api->run(Context(), &call); });
  return result;
}

nb::object InPlace(const Runner& run, PyObject* self, PyObject* other) {
  const Tensor result = ApplyOver(run, self, other);
  if (!result) return NotImplemented();
  const Tensor target(Peek(self));
  if (result->payload != nullptr && result->payload == target->payload &&
      IsHostDevice(result->device)) {
    return nb::borrow(self);
  }
  if (!MayHaveSameShape(*result.get(), *target.get())) {
    Raise(PyExc_ValueError,
          std::string(run.op().name) + " in place: a result of shape " +
              ShapeText(*result.get()) + " does not fit a tensor of shape " +
              ShapeText(*target.get()));
  }
  if (result->dtype != target->dtype &&
      KindOf(result->dtype) != KindOf(target->dtype)) {
    Raise(PyExc_TypeError,
          std::string(run.op().name) + " in place: a result of " +
              NameOf(result->dtype) + " does not fit a tensor of " +
              NameOf(target->dtype));
  }
  Rebind(self, Run<"assign">({target.get(), result.get()}));
  return nb::borrow(self);
}

template <size_t I>
PyObject* UnarySlot(PyObject* self) {
  return Slot([&] { return Wrap(RunnerOf<I>()({Peek(self)})); });
}

template <size_t I, auto Body>
PyObject* BinarySlot(PyObject* left, PyObject* right) {
  return Slot(Peek(IsTensor(left) ? left : right)->device,
              [&] { return Body(RunnerOf<I>(), left, right); });
}

template <size_t I, auto Body>
PyObject* PowerSlot(PyObject* left, PyObject* right, PyObject* modulus) {
  if (modulus != Py_None) Py_RETURN_NOTIMPLEMENTED;
  return BinarySlot<I, Body>(left, right);
}

template <size_t I>
void AddOperator(TypeParts& parts) {
  constexpr Operator kRow = kOperators[I];
  if constexpr (kRow.in_place_slot == 0) {
    parts.AddSlot(kRow.slot, UnarySlot<I>);
  } else if constexpr (kRow.slot == Py_nb_power) {
    parts.AddSlot(kRow.slot, PowerSlot<I, Binary>);
    parts.AddSlot(kRow.in_place_slot, PowerSlot<I, InPlace>);
  } else {
    parts.AddSlot(kRow.slot, BinarySlot<I, Binary>);
    parts.AddSlot(kRow.in_place_slot, BinarySlot<I, InPlace>);
  }
}

PyObject* Compare(PyObject* self, PyObject* other, int comparison) {
  return Slot(Peek(self)->device, [&] {
    // In the order of Py_LT to Py_GE.
    static const std::array kRunners = {
        Runner("less"),      Runner("less_equal"), Runner("equal"),
        Runner("not_equal"), Runner("greater"),    Runner("greater_equal")};
    return Binary(kRunners[comparison], self, other);
  });
}

}  // namespace

void AddOperators(TypeParts& parts) {
  [&]<size_t... I>(std::index_sequence<I...>) {
    (AddOperator<I>(parts), ...);
  }(std::make_index_sequence<std::size(kOperators)>());
  parts.AddSlot(Py_tp_richcompare, Compare);
}

}  // namespace tp::python
