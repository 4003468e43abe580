#include "core/execute/checked_cast.h"

#include <cmath>

#include "core/device/registry.h"
#include "core/execute/composite.h"
#include "core/execute/execute.h"
#include "core/execute/print.h"
#include "core/execute/transfer.h"
#include "core/ops/expr.h"

namespace tensorplug {
namespace {

// A mask of the elements whose value in `x` was lost in `cast`. NaN and
// infinity do not count: models cast them to integers and then mask them out.
Expr Misfits(const Scope& s, const Expr& x, const Expr& cast) {
  const DLDataType to = cast.dtype();
  if (CategoryOf(x.dtype()) == kIntegers) {
    const Expr changed = s.Cast(cast, x.dtype()) != x;
    return to.code == x.dtype().code ? changed
                                     : changed | ((cast < 0) != (x < 0));
  }
  const Expr finite = s.Run<"isfinite">({x});
  if (CategoryOf(to) != kIntegers) return finite != s.Run<"isfinite">({cast});
  const double half = std::ldexp(1, to.bits - 1);
  return finite & (to.code == kDLInt ? (x < -half) | (x >= half)
                                     : (x <= -1) | (x >= 2 * half));
}

Status CheckFits(const Context& context, const Call& call, Tensor& x,
                 Tensor& cast) {
  if (x.home().composite()) {
    TP_ASSIGN_OR_RETURN(const Tensors parts, Unpack(context, x));
    TP_ASSIGN_OR_RETURN(const Tensors cast_parts, Unpack(context, cast));
    for (size_t i = 0; i < parts.size(); ++i) {
      TP_RETURN_IF_ERROR(CheckFits(context, call, *parts[i], *cast_parts[i]));
    }
    return OkStatus();
  }
  const Scope s(context, call, BindAndExecute, &x.home());
  const Expr misfits = Misfits(s, s.Of(&x), s.Of(&cast));
  TP_ASSIGN_OR_RETURN(const TensorRef any, s.Run<"any">({misfits}).value());
  bool found = false;
  TP_RETURN_IF_ERROR(Download(context, *any, &found));
  if (!found) return OkStatus();
  TP_ASSIGN_OR_RETURN(
      const TensorRef first,
      s.Run<"take">({s.Flat(s.Of(&x)), s.Run<"argmax">({misfits})}).value());
  return Fail(TP_OUT_OF_RANGE,
              "the value {} does not fit in {}, which stands in for the 64-bit "
              "dtype that the device lacks",
              Print(context, *first, TP_PRINT_VALUES), DtypeName(cast.dtype));
}

}  // namespace

Status RunCheckedCast(const Context& context, Call& call) {
  Tensor& x = call.input(0);
  TP_ASSIGN_OR_RETURN(TensorRef cast, Compute<"astype">(context, x.home(), {&x},
                                                        {call.dtype()}));
  if (context.dry_run == nullptr) {
    TP_RETURN_IF_ERROR(CheckFits(context, call, x, *cast));
  }
  return call.SetResult(std::move(cast));
}

StatusOr<TensorRef> NarrowFor(const Context& context, Tensor& tensor,
                              const Device& device) {
  const DLDataType dtype = device.Narrowed(tensor.dtype);
  TP_RETURN_IF_ERROR(device.CheckHolds(dtype));
  if (dtype == tensor.dtype) return TensorRef(&tensor);
  TP_ASSIGN_OR_RETURN(Device * cpu, HostDevice());
  TP_ASSIGN_OR_RETURN(const TensorRef wide, Transfer(context, tensor, *cpu));
  return Compute<"checked_cast">(context, *cpu, {wide.get()}, {dtype});
}

}  // namespace tensorplug
