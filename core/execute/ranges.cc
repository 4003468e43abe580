// The fallback of an op that reads or changes a few elements of a large tensor.
// Only those move, through the hooks read_range and write_range.

#include <algorithm>
#include <vector>

#include "core/device/registry.h"
#include "core/execute/activities.h"
#include "core/execute/execute.h"
#include "core/execute/indirect.h"
#include "core/execute/transfer.h"
#include "core/ops/merged_axes.h"

namespace tensorplug {
namespace {

// A call of a hook is reckoned to cost as much as moving this many bytes.
constexpr int64_t kBytesPerCall = 512;

// Contiguous stretches of a dense tensor, all of one length. The starts and the
// length count elements.
struct Runs {
  std::vector<int64_t> starts;
  int64_t length = 1;
};

bool BeatsWholeCopy(const Tensor& x, int64_t count, int64_t length) {
  const int64_t item = ItemSize(x.dtype);
  const int64_t rest = (tp_num_elements(&x) - count * length) * item;
  return count * length > 0 && rest / kBytesPerCall >= count - 1;
}

// The runs that a call of `slice` or `select` reads, in the result's order.
StatusOr<Runs> RunsOf(const Call& call) {
  const Tensor& x = call.input(0);
  TP_ASSIGN_OR_RETURN(const TensorRef held, call.op->def.view(call));
  const Tensor& view = *held;
  Runs runs;
  int32_t rank = view.rank;
  while (rank > 0 &&
         (view.shape[rank - 1] == 1 || view.strides[rank - 1] == runs.length)) {
    runs.length *= view.shape[--rank];
  }
  if (runs.length == 0) return Declined();
  const int64_t count = tp_num_elements(&view) / runs.length;
  if (!BeatsWholeCopy(x, count, runs.length)) return Declined();
  for (int64_t i = 0; i < count; ++i) {
    int64_t& start = runs.starts.emplace_back(view.offset / ItemSize(x.dtype));
    for (int64_t axis = rank - 1, left = i; axis >= 0; --axis) {
      start += left % view.shape[axis] * view.strides[axis];
      left /= view.shape[axis];
    }
  }
  return runs;
}

// Calls `hook` for each run, and the matching stretch of `part`, which is dense
// and on the CPU.
template <typename Hook>
Status MoveRuns(const Context& context, Hook hook, CopyHook about,
                const Tensor& x, const Runs& runs, const Tensor& part) {
  TP_ASSIGN_OR_RETURN(char* host, HostAddress(context, part));
  const size_t item = ItemSize(x.dtype);
  const size_t size = runs.length * item;
  const auto move = [&](const Context& inner) {
    for (const int64_t start : runs.starts) {
      TP_RETURN_IF_ERROR(x.home().Call(hook, &inner, &x, start * item, size,
                                       std::exchange(host, host + size)));
    }
    return OkStatus();
  };
  return MeasureCopy(context, about, &x, move,
                     static_cast<int64_t>(size * runs.starts.size()));
}

StatusOr<TensorRef> NewPart(const Context& context, const Tensor& x,
                            Ints shape) {
  TP_ASSIGN_OR_RETURN(Device * cpu, HostDevice());
  return Compute<"empty">(context, *cpu, {}, {shape, x.dtype});
}

StatusOr<TensorRef> ReadRuns(const Context& context, const Tensor& x,
                             const Runs& runs, Ints shape) {
  TP_ASSIGN_OR_RETURN(TensorRef part, NewPart(context, x, shape));
  TP_RETURN_IF_ERROR(MoveRuns(context, &TpHooks::read_range,
                              {"read_range", false}, x, runs, *part));
  return part;
}

// Writes `part` over the runs of input 0 in place, and makes that the call's
// result.
Status WriteRuns(const Context& context, Call& call, const Runs& runs,
                 const Tensor& part) {
  Tensor& x = call.input(0);
  TensorRef result = x.Alias();
  x.CountWrite();
  TP_RETURN_IF_ERROR(MoveRuns(context, &TpHooks::write_range,
                              {"write_range", true}, x, runs, part));
  return call.SetResult(std::move(result));
}

Status UpdateRanges(const Context& context, Call& call) {
  const Tensor& x = call.input(0);
  Call slice(BuiltIn<"slice">(), call.device, {call.inputs.data(), 1},
             call.attrs);
  TP_RETURN_IF_ERROR(slice.Bind());
  TP_ASSIGN_OR_RETURN(const Runs runs, RunsOf(slice));
  TP_ASSIGN_OR_RETURN(const TensorRef part, NewPart(context, x, slice.shape()));
  TP_ASSIGN_OR_RETURN(const TensorRef value, OnHost(context, call.input(1)));
  TP_RETURN_IF_ERROR(
      Compute<"assign">(context, part->home(), {part.get(), value.get()})
          .status());
  return WriteRuns(context, call, runs, *part);
}

// For `take`, `take_at`, `put` and `scatter_add`. The op runs on just the
// slices that its indices name.
Status IndexRanges(const Context& context, Call& call) {
  const Tensor& x = call.input(0);
  const int64_t axis = call.attrs[0].i;
  const bool merges = Is<"take_at">(call);
  Dims shape = MergedShape(x.dims(), axis, merges ? call.attrs[1].i : 1);
  const int64_t dim = shape[axis];
  if (tp_num_elements(&x) == 0) return Declined();
  TP_ASSIGN_OR_RETURN(Device * cpu, HostDevice());
  TP_ASSIGN_OR_RETURN(TensorRef indices, OnHost(context, call.input(1)));
  TP_ASSIGN_OR_RETURN(
      indices, Compute<"astype">(context, *cpu, {indices.get()}, {kInt64}));
  std::vector<int64_t> places(tp_num_elements(indices.get()));
  TP_RETURN_IF_ERROR(Download(context, *indices, places.data()));
  for (int64_t& index : places) {
    // The CPU's kernel says what is wrong with it.
    if (index < -dim || index >= dim) return Declined();
    if (index < 0) index += dim;
  }
  std::vector<int64_t> named = places;
  std::ranges::sort(named);
  named.erase(std::unique(named.begin(), named.end()), named.end());

  Runs runs = {.length = CountOf(Ints(shape).subspan(axis + 1))};
  const int64_t outer = tp_num_elements(&x) / dim / runs.length;
  if (!BeatsWholeCopy(x, outer * std::ssize(named), runs.length))
    return Declined();
  for (int64_t i = 0; i < outer; ++i) {
    for (const int64_t index : named) {
      runs.starts.push_back((i * dim + index) * runs.length);
    }
  }
  for (int64_t& index : places) {
    index = std::ranges::lower_bound(named, index) - named.begin();
  }
  shape[axis] = std::ssize(named);
  Tensors inputs(call.inputs.size());
  TP_ASSIGN_OR_RETURN(inputs[0], ReadRuns(context, x, runs, shape));
  TP_ASSIGN_OR_RETURN(
      inputs[1], Upload(context, *cpu, kInt64, indices->dims(), places.data()));
  if (inputs.size() > 2) {
    TP_ASSIGN_OR_RETURN(inputs[2], OnHost(context, call.input(2)));
  }
  Call there(merges ? BuiltIn<"take">() : *call.op, cpu, Borrow(inputs),
             {call.attrs.data(), 1});
  TP_RETURN_IF_ERROR(BindAndExecute(context, there));
  TensorRef& result = there.results[0].tensor;
  return Is<"take">(there) ? call.SetResult(std::move(result))
                           : WriteRuns(context, call, runs, *result);
}

}  // namespace

Status RunOnRanges(const Context& context, Call& call) {
  const Device& device = *call.device;
  if (device.hooks->read_range == nullptr || device.strided() ||
      call.inputs.empty() || call.inputs[0] == nullptr ||
      call.inputs[0]->device != &device || call.input(0).indirect()) {
    return Declined();
  }
  if (Is<"slice">(call) || Is<"select">(call)) {
    const Tensor& x = call.input(0);
    TP_ASSIGN_OR_RETURN(const Runs runs, RunsOf(call));
    return call.SetResult(ReadRuns(context, x, runs, call.shape()));
  }
  if (Is<"take">(call) || Is<"take_at">(call))
    return IndexRanges(context, call);
  if (device.hooks->write_range == nullptr || !call.MayOverwrite(0)) {
    return Declined();
  }
  if (Is<"update">(call)) return UpdateRanges(context, call);
  if (Is<"put">(call) || Is<"scatter_add">(call)) {
    return IndexRanges(context, call);
  }
  return Declined();
}

}  // namespace tensorplug
