#include "plugins/parallel/composite/collectives/collectives.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tp::parallel {
namespace {

// Leaves an all_reduce to the components' own plugin, if that takes it.
bool Delegate(const Huddle& h) {
  if (h.network != nullptr || h.size() == 1 ||
      h.place(0).device->hooks->collective == nullptr) {
    return false;
  }
  h.CheckShapes();
  std::vector<Tensor> parts(h.size());
  std::vector<Tensor> results(h.size());
  for (size_t i = 0; i < h.size(); ++i) parts[i] = h.part(i);
  const TpAttr attrs[] = {h.call.attrs[0], Attr()};
  const TpCall call = {.struct_size = sizeof call,
                       .op = h.call.op,
                       .inputs = Lend(parts).data,
                       .num_inputs = parts.size(),
                       .attrs = attrs,
                       .num_attrs = std::size(attrs),
                       .results = Out(results),
                       .num_results = results.size()};
  bool done = false;
  Check(api->collective(h.scope.context, &call, &done));
  for (size_t i = 0; i < h.size(); ++i) h.result(i) = std::move(results[i]);
  return done;
}

size_t Root(const Huddle& h) {
  const auto size = static_cast<int64_t>(h.size());
  const int64_t root = h.attr(0);
  if (root < -size || root >= size) {
    throw Error(TP_OUT_OF_RANGE, "root " + std::to_string(root) +
                                     " is out of range for a group of " +
                                     std::to_string(size));
  }
  return root < 0 ? root + size : root;
}

// Each member splits its part evenly on that axis.
Huddle::Lengths Evenly(const Huddle& h, int64_t axis) {
  return [&h, axis](size_t from, size_t to) {
    return h.group.Share(to, h.shape(from)[axis]);
  };
}

void AllReduce(const Huddle& h) {
  if (!Delegate(h)) h.GiveAll(h.Reduce(h.call.attrs[0].string));
}

void AllGather(const Huddle& h) { h.GiveAll(h.Gather(h.attr(0))); }

void BroadcastFrom(const Huddle& h) { h.GiveAll(h.Broadcast(Root(h))); }

void ReduceScatter(const Huddle& h) {
  h.ReduceScatter(h.call.attrs[1].string, h.attr(0), Evenly(h, h.attr(0)));
}

void AllToAll(const Huddle& h) {
  h.AllToAll(h.attr(0), h.attr(1), Evenly(h, h.attr(0)));
}

void ComponentIndex(const Huddle& h) {
  for (size_t member = h.begin(); member < h.end(); ++member) {
    const auto index = static_cast<int64_t>(member);
    h.scope.On(h.place(member), [&] {
      Check(api->from_host(h.scope.context, h.place(member).device,
                           kDtypeOf<int64_t>, {}, &index,
                           h.result(member).out()));
    });
  }
}

void CheckLike(const Huddle& h) {
  for (size_t member = h.begin(); member < h.end(); ++member) {
    const Ints found = h.result(member).shape();
    const Ints wanted = h.shape(member, Huddle::kLike);
    if (std::ranges::equal(found, wanted)) continue;
    throw Error(TP_INVALID_ARGUMENT,
                h.place(member).label + " gets shape " + ShapeText(found) +
                    ", but its part of like is " + ShapeText(wanted));
  }
}

void ReduceScatterLike(const Huddle& h) {
  h.ReduceScatter("sum", h.attr(0), [&](size_t /*from*/, size_t to) {
    return h.shape(to, Huddle::kLike)[h.attr(0)];
  });
  CheckLike(h);
}

// Each member returns to `to` the piece that all_to_all would have got from it.
void AllToAllLike(const Huddle& h) {
  const int64_t split = h.attr(0);
  const int64_t concat = h.attr(1);
  h.AllToAll(concat, split, [&](size_t from, size_t to) {
    const int64_t length = h.shape(to, Huddle::kLike)[concat];
    return split == concat ? h.group.Share(from, length) : length;
  });
  CheckLike(h);
}

void ReduceToLike(const Huddle& h) {
  static const Op zeros_like("zeros_like");
  const size_t root = Root(h);
  h.GiveAll(h.Reduce("sum"));
  for (size_t member = h.begin(); member < h.end(); ++member) {
    if (member == root) continue;
    h.result(member) = h.scope.On(h.place(member), [&] {
      return zeros_like({h.part(member, Huddle::kLike)},
                        {h.part(member)->dtype}, {}, h.scope.context);
    });
  }
  CheckLike(h);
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

// All that the processes must agree on, as in "all_gather(int8[?], axis=0)".
std::string Purpose(const Huddle& h) {
  std::string text = h.call.op->name;
  for (size_t i = 0; i < h.call.num_inputs; ++i) {
    text += (i == 0 ? "(" : ", ") + TypeText(*h.call.inputs[i]);
  }
  for (const TpParam* param :
       std::span(h.call.op->params, h.call.op->num_params)) {
    if (param->kind >= TP_OPERAND) continue;
    const TpAttr& attr = h.call.attrs[param->position];
    if (attr.kind == TP_NONE) continue;
    text += std::string(", ") + param->name + "=" +
            (attr.kind == TP_STRING ? attr.string : std::to_string(attr.i));
  }
  text += ")";
  if (h.mesh.layout() == ".") return text;
  return text + " from leaf " + std::to_string(h.group.leaves[0]) +
         " of layout " + h.mesh.layout();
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
  } else {
    // Only the wait for the other processes can be given up.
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
    Huddle huddle = {scope,  components_, mesh_,
                     group,  call,        {inputs, call.num_inputs},
                     results};
    if (group.size() == group.leaves.size() || call.num_inputs == 0) {
      algorithm(huddle);
    } else {
      Meet(algorithm, huddle);
    }
  }
  return mesh_.Assemble(scope, results);
}

void Collectives::Meet(Algorithm algorithm, Huddle& huddle) const {
  const TpContext* context = huddle.scope.context;
  std::vector<int64_t> own;
  for (const size_t leaf : huddle.group.leaves) {
    for (const std::vector<Tensor>& input : huddle.inputs) {
      const Ints shape = input[leaf].shape();
      own.insert(own.end(), shape.begin(), shape.end());
    }
  }
  const std::string purpose = Purpose(huddle);
  // A component that stalls does so here, before the first group meets, where
  // it holds no other process up beyond that one's patience.
  try {
    if (huddle.group.leaves[0] == 0) {
      components_.Wait(context, huddle.call.inputs[0]);
    }
  } catch (const Error& error) {
    // Or the others would pair this call with the next one of this process.
    network_->Excuse({context, components_.timeout()}, purpose, own, error);
    throw;
  }
  network_->Meet({context, components_.timeout()}, purpose, own,
                 [&](Ints shapes) {
                   huddle.network = network_;
                   huddle.shapes = shapes;
                   algorithm(huddle);
                 });
}

}  // namespace tp::parallel
