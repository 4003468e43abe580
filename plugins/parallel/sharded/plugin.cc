// The sharded device, which shows whole tensors and splits them over a mesh.

#include <array>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "plugins/parallel/sharded/copies.h"
#include "plugins/parallel/sharded/local_op.h"
#include "plugins/parallel/sharded/ops.h"
#include "plugins/parallel/sharded/program.h"
#include "plugins/parallel/sharded/relayout.h"

namespace tp::sharded {
namespace {

// To collectives this is a plain device, on which they change nothing.
bool IsCollective(const TpOp& op) { return (op.flags & TP_OP_COLLECTIVE) != 0; }

class Sharded {
 public:
  explicit Sharded(TpDevice& device)
      : device_(device), mesh_(*device.components[0]) {
    LocalOp();
    device.dtypes = mesh_.device()->dtypes;
    device.num_dtypes = mesh_.device()->num_dtypes;
    device.flags |=
        mesh_.device()->flags & (TP_DEVICE_INT32_INDICES | TP_DEVICE_FORK_SAFE);
  }

  void CopyToDevice(const TpContext* context, const void* host,
                    TpTensor* result) const {
    const Steps steps(mesh_, context, "a copy");
    FillSlot(result, steps.Replicated(result->dtype, ShapeOf(*result), host));
  }

  bool CopyFromPeer(const TpContext* context, const TpTensor* source,
                    TpTensor* result) const {
    if (source->varies != 0) return false;
    FillSlot(result, {result->dtype, ToShape(ShapeOf(*result)),
                      Tensor(source).To(Device(mesh_.device()), TP_COPY_ALWAYS,
                                        context)});
    return true;
  }

  void CopyFromDevice(const TpContext* context, const TpTensor* tensor,
                      void* host) const {
    const Tensor whole = Assemble({mesh_, context, "a copy"}, ValueOf(tensor));
    Check(api->to_host(context, whole.get(), host, tp_num_bytes(tensor)));
  }

  static void Deallocate(void* payload) { delete static_cast<Value*>(payload); }

  // It asks no other process, as often only one of them prints.
  void Summarize(const TpContext* context, const TpTensor* tensor,
                 TpSink sink) const {
    Value value = Current(ValueOf(tensor));
    // A total that only this process kept would change the order of later sums.
    if (value.sum) value.SumLater(value.summed(), value.sum->cause);
    const Steps steps(mesh_, context, "printing");
    const bool is_elsewhere =
        mesh_.spans_processes() &&
        ((LevelsOf(value.splits) | value.summed()) & 1) != 0;
    const std::string values =
        is_elsewhere
            ? value.part.ToString(TP_PRINT_SUMMARY, context)
            : Assemble(steps, value).ToString(TP_PRINT_VALUES, context);
    sink.write(sink.state, (values + ", " + LayoutText(mesh_, value)).c_str());
  }

  static TpKernel FindKernel(const TpOp* op, DLDataType /*operands*/,
                             DLDataType /*result*/, void** /*state*/) {
    if (IsCollective(*op)) return nullptr;
    if ((op->traits & TP_TRAIT_ELEMENTWISE) != 0)
      return Hook<&Sharded::RunElementwise>;
    return Hook<&Sharded::RunOp>;
  }

  void Wait(const TpContext* context, const TpTensor* tensor) const {
    Check(api->wait(context, mesh_.device(),
                    tensor != nullptr ? ValueOf(tensor).part.get() : nullptr));
  }

  void Shard(const TpContext* context, const TpTensor* source, int64_t axis,
             int64_t level, TpTensor* result) const {
    const Steps steps(mesh_, context, "shard");
    const Levels levels = mesh_.levels() & (level < 0 ? ~0U : 1U << level);
    CheckAgreed(steps, source->varies != 0 ? Ints() : ShapeOf(*source), axis,
                levels);
    if (source->varies != 0) {
      FillSlot(result, FromPieces(steps, Tensor(source), axis));
    } else if (source->device != &device_) {
      FillSlot(result, Scatter(steps, Tensor(source), axis, levels));
    } else {
      const Value& value = ValueOf(source);
      FillSlot(result, RelayoutToKeep(steps, value,
                                      WithSplit(mesh_, value.splits,
                                                value.shape, axis, levels)));
    }
  }

  void Unpack(const TpContext* context, const TpTensor* tensor,
              TpTensor** parts) const {
    *parts = ToPieces({mesh_, context, "unpack"}, ValueOf(tensor)).release();
  }

  bool Supports(const TpCall* call) const { return !IsCollective(*call->op); }

  void Compile(const TpContext* /*context*/, const TpProgram* program,
               TpExecutable* result) const {
    Install(std::make_unique<Program>(mesh_, device_, *program), result);
  }

 private:
  void RunOp(const TpContext* context, const TpCall* call) const {
    std::vector<const Value*> inputs(call->num_inputs);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (call->inputs[i] != nullptr) inputs[i] = &ValueOf(call->inputs[i]);
    }
    Steps steps(mesh_, context, call->op->name);
    Values results = Apply(steps, {*call, inputs});
    for (size_t i = 0; i < results.size(); ++i) {
      FillSlot(call->results[i], std::move(results[i]));
    }
  }

  // A short cut for inputs that are already laid out alike, or are 0-d.
  void RunElementwise(const TpContext* context, const TpCall* call) const {
    std::array<const TpTensor*, 3> parts{};
    const Value* like = nullptr;
    if (call->num_inputs > parts.size()) return RunOp(context, call);
    for (size_t i = 0; i < call->num_inputs; ++i) {
      if (call->inputs[i] == nullptr) continue;
      const Value& input = ValueOf(call->inputs[i]);
      if (input.sum || input.repeats != 0) return RunOp(context, call);
      parts[i] = input.part.get();
      if (like == nullptr || like->shape.empty()) {
        like = &input;
      } else if (!input.shape.empty() &&
                 (input.shape != like->shape || input.splits != like->splits)) {
        return RunOp(context, call);
      }
    }
    TpCall own = *call;
    own.inputs = parts.data();
    std::unique_ptr<Value> result(
        new Value{call->results[0]->dtype, like->shape, {}, like->splits});
    Steps(mesh_, context, call->op->name).Run(own, {&result->part, 1});
    call->results[0]->payload = result.release();
  }

  TpDevice& device_;
  const Mesh mesh_;
};

}  // namespace
}  // namespace tp::sharded

TpError* tp_plugin_entry(const TpRuntime* runtime, const TpPlugin** plugin) {
  return tp::Entry<tp::sharded::Sharded>(runtime, plugin,
                                         {.kind = "sharded",
                                          .flags = TP_DEVICE_THREAD_SAFE,
                                          .min_components = 1,
                                          .max_components = 1});
}
