// The runtime's own kernels, for the ops that no plugin sees.

#include "core/execute/checked_cast.h"
#include "core/execute/composite.h"
#include "core/execute/execute.h"
#include "core/execute/transfer.h"
#include "core/ops/movement.h"

namespace tensorplug {
namespace {

// The call's device is the host.
Status CallOnHost(const Context& context, Call& call) {
  Tensors copies;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    TP_ASSIGN_OR_RETURN(
        copies.emplace_back(),
        Transfer(context, call.input(i), *call.device, TP_COPY_ALWAYS));
  }
  TP_ASSIGN_OR_RETURN(
      const Tensors returned,
      (*call.callback)(context, Borrow(copies), call.results.size()));
  for (size_t i = 0; i < returned.size(); ++i) {
    const TensorRef& given = returned[i];
    Result& result = call.results[i];
    if (!given || result.device->Narrowed(given->dtype) != result.dtype ||
        ToDims(given->dims()) != result.shape) {
      return Invalid("result {} is {}, but was declared as {}", i,
                     given ? Type::Of(*given).Text() : "missing",
                     result.Text());
    }
    TP_RETURN_IF_ERROR(CheckNotTraced(*given));
    // The function may have kept it, and write to it later.
    const TpCopy copy = given->IsPrivate() && !given->indirect()
                            ? TP_COPY_IF_NEEDED
                            : TP_COPY_ALWAYS;
    TP_ASSIGN_OR_RETURN(result.tensor,
                        Transfer(context, *given, *result.device, copy));
  }
  return OkStatus();
}

}  // namespace

Status ExecuteInternal(const Context& context, Call& call) {
  if (Is<"host_call">(call)) return CallOnHost(context, call);
  if (Is<"checked_cast">(call)) return RunCheckedCast(context, call);
  Device& to = *call.device;
  Tensor& x = call.input(0);
  if (Is<"transfer">(call)) {
    return call.SetResult(Transfer(context, x, to, CopyOf(call.attrs[0])));
  }
  if (Is<"pack">(call)) return call.SetResult(Pack(context, to, call.inputs));
  if (Is<"unpack">(call)) return call.SetResults(Unpack(context, x));
  if (Is<"shard">(call)) return call.SetResult(Shard(context, call));
  if (Is<"unshard">(call)) {
    return call.SetResult(Unshard(context, x, call.attrs[0].i));
  }
  // What remains is with_derivative, which gives its last inputs again.
  size_t next = call.inputs.size() - call.results.size();
  for (Result& result : call.results) {
    result.tensor = call.input(next++).Alias(TP_TENSOR_COPY_ON_WRITE);
  }
  return OkStatus();
}

}  // namespace tensorplug
