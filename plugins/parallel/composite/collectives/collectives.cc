#include "plugins/parallel/composite/collectives/collectives.h"

#include <algorithm>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "plugins/parallel/composite/collectives/ops.h"
#include "plugins/parallel/composite/collectives/spreading.h"
#include "support/device_facts.h"

namespace tp::parallel {
namespace {

bool MayDelegate(const CollectiveCall& collective) {
  return collective.network == nullptr && collective.size() > 1 &&
         collective.component(0).device->hooks->collective != nullptr;
}

// Offers the collective, as `op`, to the components' own plugin, and returns
// whether the plugin ran it. The runtime declines parts that differ in shape.
bool Delegate(const CollectiveCall& collective, const Op& op,
              std::initializer_list<TpAttr> attrs) {
  if (!MayDelegate(collective)) return false;
  std::vector<Tensor> parts(collective.size());
  std::vector<Tensor> results(collective.size());
  for (size_t i = 0; i < collective.size(); ++i) parts[i] = collective.part(i);
  const TpCall call = {.struct_size = sizeof call,
                       .op = op.get(),
                       .inputs = Lend(parts).data,
                       .num_inputs = parts.size(),
                       .attrs = attrs.begin(),
                       .num_attrs = attrs.size(),
                       .results = Out(results),
                       .num_results = results.size()};
  bool done = false;
  Check(api->collective(collective.scope.context, &call, &done));
  for (size_t i = 0; i < collective.size(); ++i)
    collective.result(i) = std::move(results[i]);
  return done;
}

// Whether every member cuts that axis into pieces of one length.
bool SplitsEvenly(const CollectiveCall& collective, int64_t axis,
                  const CollectiveCall::Lengths& lengths) {
  const int64_t whole = collective.shape(0)[axis];
  const auto size = static_cast<int64_t>(collective.size());
  for (size_t from = 0; from < collective.size(); ++from) {
    for (size_t to = 0; to < collective.size(); ++to) {
      if (lengths(from, to) * size != whole) return false;
    }
  }
  return true;
}

size_t Root(const CollectiveCall& collective) {
  const auto size = static_cast<int64_t>(collective.size());
  const int64_t root = collective.attr(0);
  if (root < -size || root >= size) {
    throw Error(TP_OUT_OF_RANGE, "root " + std::to_string(root) +
                                     " is out of range for a group of " +
                                     std::to_string(size));
  }
  return root < 0 ? root + size : root;
}

// Each member splits its part evenly on that axis.
CollectiveCall::Lengths Evenly(const CollectiveCall& collective, int64_t axis) {
  return [&collective, axis](size_t from, size_t to) {
    return collective.group.Share(to, collective.shape(from)[axis]);
  };
}

void Reduce(const CollectiveCall& collective, const char* reduction) {
  if (Delegate(collective, Ops::Get().all_reduce, {Attr(reduction)})) return;
  if (SpreadAllReduce(collective, reduction)) return;
  collective.SetAllResults(collective.Reduce(reduction));
}

void ReduceAndSplit(const CollectiveCall& collective, const char* reduction,
                    int64_t axis, const CollectiveCall::Lengths& lengths) {
  if (MayDelegate(collective) && SplitsEvenly(collective, axis, lengths) &&
      Delegate(collective, Ops::Get().reduce_scatter,
               {Attr(axis), Attr(reduction)})) {
    return;
  }
  if (SpreadReduceScatter(collective, reduction, axis, lengths)) return;
  collective.ReduceScatter(reduction, axis, lengths);
}

void SplitAndJoin(const CollectiveCall& collective, int64_t split,
                  int64_t concat, const CollectiveCall::Lengths& lengths) {
  if (MayDelegate(collective) && SplitsEvenly(collective, split, lengths) &&
      Delegate(collective, Ops::Get().all_to_all,
               {Attr(split), Attr(concat)})) {
    return;
  }
  collective.AllToAll(split, concat, lengths);
}

void AllReduce(const CollectiveCall& collective) {
  Reduce(collective, collective.call.attrs[0].string);
}

void AllGather(const CollectiveCall& collective) {
  const int64_t axis = collective.attr(0);
  if (Delegate(collective, Ops::Get().all_gather, {Attr(axis)})) return;
  collective.SetAllResults(collective.Gather(axis));
}

void BroadcastFrom(const CollectiveCall& collective) {
  const size_t root = Root(collective);
  if (Delegate(collective, Ops::Get().broadcast_from,
               {Attr(static_cast<int64_t>(root))})) {
    return;
  }
  collective.SetAllResults(collective.Broadcast(root));
}

void ReduceScatter(const CollectiveCall& collective) {
  ReduceAndSplit(collective, collective.call.attrs[1].string,
                 collective.attr(0), Evenly(collective, collective.attr(0)));
}

void AllToAll(const CollectiveCall& collective) {
  SplitAndJoin(collective, collective.attr(0), collective.attr(1),
               Evenly(collective, collective.attr(0)));
}

void ComponentIndex(const CollectiveCall& collective) {
  const bool is_wide =
      support::Holds(*collective.call.device, kDtypeOf<int64_t>);
  for (size_t member = collective.begin(); member < collective.end();
       ++member) {
    // A device without int64 gets an int32. It reads the first four bytes,
    // which are the low half on a little-endian host.
    const auto index = static_cast<int64_t>(member);
    collective.scope.On(collective.component(member), [&] {
      Check(api->from_host(collective.scope.context,
                           collective.component(member).device,
                           is_wide ? kDtypeOf<int64_t> : kDtypeOf<int32_t>, {},
                           &index, collective.result(member).out()));
    });
  }
}

void CheckLike(const CollectiveCall& collective) {
  for (size_t member = collective.begin(); member < collective.end();
       ++member) {
    const Ints found = collective.result(member).shape();
    const Ints wanted = collective.shape(member, CollectiveCall::kLike);
    if (std::ranges::equal(found, wanted)) continue;
    throw Error(TP_INVALID_ARGUMENT, collective.component(member).label +
                                         " gets shape " + TupleText(found) +
                                         ", but its part of like is " +
                                         TupleText(wanted));
  }
}

void ReduceScatterLike(const CollectiveCall& collective) {
  ReduceAndSplit(
      collective, "sum", collective.attr(0), [&](size_t /*from*/, size_t to) {
        return collective.shape(to, CollectiveCall::kLike)[collective.attr(0)];
      });
  CheckLike(collective);
}

// Each member returns to `to` the piece that all_to_all would have got from it.
void AllToAllLike(const CollectiveCall& collective) {
  const int64_t split = collective.attr(0);
  const int64_t concat = collective.attr(1);
  SplitAndJoin(collective, concat, split, [&](size_t from, size_t to) {
    const int64_t length = collective.shape(to, CollectiveCall::kLike)[concat];
    return split == concat ? collective.group.Share(from, length) : length;
  });
  CheckLike(collective);
}

void ReduceToLike(const CollectiveCall& collective) {
  const Op& zeros_like = Ops::Get().zeros_like;
  const size_t root = Root(collective);
  Reduce(collective, "sum");
  for (size_t member = collective.begin(); member < collective.end();
       ++member) {
    if (member == root) continue;
    collective.result(member) =
        collective.scope.On(collective.component(member), [&] {
          return zeros_like({collective.part(member, CollectiveCall::kLike)},
                            {collective.part(member)->dtype}, {},
                            collective.scope.context);
        });
  }
  CheckLike(collective);
}

template <Collectives::Algorithm kAlgorithm>
void RunKernel(Collectives& collectives, const TpContext* context,
               const TpCall* call) {
  collectives.Run(kAlgorithm, context, *call);
}

template <Collectives::Algorithm kAlgorithm>
constexpr TpKernel kKernel = Hook<&RunKernel<kAlgorithm>>;

constexpr std::pair<std::string_view, TpKernel> kKernels[] = {
    {"all_reduce", kKernel<AllReduce>},
    {"all_gather", kKernel<AllGather>},
    {"broadcast_from", kKernel<BroadcastFrom>},
    {"reduce_scatter", kKernel<ReduceScatter>},
    {"all_to_all", kKernel<AllToAll>},
    {"component_index", kKernel<ComponentIndex>},
    {"reduce_scatter_like", kKernel<ReduceScatterLike>},
    {"all_to_all_like", kKernel<AllToAllLike>},
    {"reduce_to_like", kKernel<ReduceToLike>},
};

// As in "int8[2, ?]".
std::string TypeText(const TpTensor& x) {
  std::string dims;
  for (const int64_t dim : ShapeOf(x)) {
    dims += dims.empty() ? "" : ", ";
    dims += dim == TP_UNKNOWN_DIM ? "?" : std::to_string(dim);
  }
  return api->dtype_name(x.dtype) + ("[" + dims + "]");
}

// What the processes must agree on, as in "all_gather(int8[?], axis=0)".
std::string Signature(const CollectiveCall& collective) {
  std::string text = collective.call.op->name;
  for (size_t i = 0; i < collective.call.num_inputs; ++i) {
    text += (i == 0 ? "(" : ", ") + TypeText(*collective.call.inputs[i]);
  }
  for (const TpParam* param :
       std::span(collective.call.op->params, collective.call.op->num_params)) {
    if (param->kind >= TP_OPERAND) continue;
    const TpAttr& attr = collective.call.attrs[param->position];
    if (attr.kind == TP_NONE) continue;
    text += std::string(", ") + param->name + "=" +
            (attr.kind == TP_STRING ? attr.string : std::to_string(attr.i));
  }
  text += ")";
  if (collective.mesh.layout() == ".") return text;
  return text + " from leaf " + std::to_string(collective.group.leaves[0]) +
         " of layout " + collective.mesh.layout();
}

}  // namespace

TpKernel Collectives::Find(const TpOp& op) {
  for (const auto& [name, kernel] : kKernels) {
    if (name == op.name) return kernel;
  }
  return nullptr;
}

void Collectives::Run(Algorithm algorithm, const TpContext* context,
                      const TpCall& call) const {
  const Group& group = mesh_.GroupsOn(call.attrs[call.num_attrs - 1])[0];
  if (group.size() == group.leaves.size()) {
    components_.Execute(context, call, components_.Work(call),
                        [this, algorithm](const Scope& scope, const TpCall& own,
                                          std::span<Parts> out) {
                          out[0] = Compute(algorithm, scope, own);
                        });
    if (Fingerprints* prints = components_.fingerprints()) prints->NoteOp(call);
  } else {
    // This does not run under the Watchdog: only the wait for the other
    // processes can time out.
    components_.Fill(call.results[0], Compute(algorithm, {context}, call));
  }
}

Parts Collectives::Compute(Algorithm algorithm, const Scope& scope,
                           const TpCall& call) const {
  std::vector<Tensor> inputs[2];
  for (size_t i = 0; i < call.num_inputs; ++i) {
    inputs[i] = mesh_.Flatten(scope.context, call.inputs[i]);
  }
  std::vector<Tensor> results(mesh_.num_leaves());
  for (const Group& group : mesh_.GroupsOn(call.attrs[call.num_attrs - 1])) {
    CollectiveCall collective = {scope,  components_, mesh_,
                                 group,  call,        {inputs, call.num_inputs},
                                 results};
    if (group.size() == group.leaves.size() || call.num_inputs == 0) {
      algorithm(collective);
    } else {
      Rendezvous(algorithm, collective);
    }
  }
  return mesh_.Assemble(scope, results);
}

void Collectives::Rendezvous(Algorithm algorithm,
                             CollectiveCall& collective) const {
  const TpContext* context = collective.scope.context;
  std::vector<int64_t> own;
  for (const size_t leaf : collective.group.leaves) {
    for (const std::vector<Tensor>& input : collective.inputs) {
      const Ints shape = input[leaf].shape();
      own.insert(own.end(), shape.begin(), shape.end());
    }
  }
  const std::string signature = Signature(collective);
  // Waits for the input before the first rendezvous. If a component stalls, it
  // then stalls here, while the other processes can still time out.
  try {
    if (collective.group.leaves[0] == 0) {
      components_.Wait(context, collective.call.inputs[0]);
    }
  } catch (const Error& error) {
    // Otherwise the other processes would pair their call with the next one
    // that this process makes.
    network_->AnnounceFailure({context, components_.timeout()}, error);
    throw;
  }
  network_->Rendezvous({context, components_.timeout()}, signature, own,
                       [&](Ints shapes) {
                         collective.network = network_;
                         collective.shapes = shapes;
                         algorithm(collective);
                       });
}

}  // namespace tp::parallel
