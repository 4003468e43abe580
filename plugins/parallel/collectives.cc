#include "plugins/parallel/collectives.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tensorplug::parallel {
namespace {

using tp::api;
using tp::Tensor;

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
  const TpAttr attrs[] = {h.call.attrs[0], tp::Attr()};
  const TpCall call = {.struct_size = sizeof call,
                       .op = h.call.op,
                       .inputs = tp::Lend(parts).data,
                       .num_inputs = parts.size(),
                       .attrs = attrs,
                       .num_attrs = std::size(attrs),
                       .results = tp::Out(results),
                       .num_results = results.size()};
  bool done = false;
  tp::Check(api->collective(h.scope.context, &call, &done));
  for (size_t i = 0; i < h.size(); ++i) h.result(i) = std::move(results[i]);
  return done;
}

size_t Root(const Huddle& h) {
  const auto size = static_cast<int64_t>(h.size());
  const int64_t root = h.attr(0);
  if (root < -size || root >= size) {
    throw tp::Error(TP_OUT_OF_RANGE, "root " + std::to_string(root) +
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
      tp::Check(api->from_host(h.scope.context, h.place(member).device,
                               tp::kDtypeOf<int64_t>, {}, &index,
                               h.result(member).out()));
    });
  }
}

void CheckLike(const Huddle& h) {
  for (size_t member = h.begin(); member < h.end(); ++member) {
    const tp::Ints found = h.result(member).shape();
    const tp::Ints wanted = h.shape(member, Huddle::kLike);
    if (std::ranges::equal(found, wanted)) continue;
    throw tp::Error(TP_INVALID_ARGUMENT,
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
  static const tp::Op zeros_like("zeros_like");
  const size_t root = Root(h);
  h.GiveAll(h.Reduce("sum"));
  for (size_t member = h.begin(); member < h.end(); ++member) {
    if (member == root) continue;
    h.result(member) = h.scope.On(h.place(member), [&] {
      return zeros_like({h.part(member, Huddle::kLike)}, {}, {},
                        h.scope.context);
    });
  }
  CheckLike(h);
}

constexpr std::pair<std::string_view, Collective::Algorithm> kAlgorithms[] = {
    {"all_reduce", AllReduce},
    {"all_gather", AllGather},
    {"broadcast_from", BroadcastFrom},
    {"reduce_scatter", ReduceScatter},
    {"all_to_all", AllToAll},
    {"component_index", ComponentIndex},
    {"reduce_scatter_like", ReduceScatterLike},
    {"all_to_all_like", AllToAllLike},
    {"reduce_to_like", ReduceToLike},
};

// As in "int8[2, ?]".
std::string TypeText(const TpTensor& x) {
  std::string dims;
  for (const int64_t dim : tp::ShapeOf(x)) {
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

Collective::Algorithm Collective::Find(const TpOp& op) {
  for (const auto& [name, algorithm] : kAlgorithms) {
    if (name == op.name) return algorithm;
  }
  return nullptr;
}

void Collective::Run(const TpContext* context, const TpCall* call) const {
  const Group& group = mesh_.GroupsOn(call->attrs[call->num_attrs - 1])[0];
  if (group.size() == group.leaves.size()) {
    components_.Execute(
        context, *call, components_.Work(*call),
        [this](const Scope& scope, const TpCall& own, std::span<Parts> out) {
          out[0] = Compute(scope, own);
        });
  } else {
    // Only the wait for the other processes can be given up.
    components_.Fill(call->results[0], Compute({context}, *call));
  }
}

Parts Collective::Compute(const Scope& scope, const TpCall& call) const {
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
      algorithm_(huddle);
    } else {
      Meet(huddle);
    }
  }
  return mesh_.Assemble(scope, results);
}

void Collective::Meet(Huddle& huddle) const {
  const TpContext* context = huddle.scope.context;
  std::vector<int64_t> own;
  for (const size_t leaf : huddle.group.leaves) {
    for (const std::vector<Tensor>& input : huddle.inputs) {
      const tp::Ints shape = input[leaf].shape();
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
  } catch (const tp::Error& error) {
    // Or the others would pair this call with the next one of this process.
    network_->Excuse({context, components_.timeout()}, purpose, own, error);
    throw;
  }
  network_->Meet({context, components_.timeout()}, purpose, own,
                 [&](tp::Ints shapes) {
                   huddle.network = network_;
                   huddle.shapes = shapes;
                   algorithm_(huddle);
                 });
}

}  // namespace tensorplug::parallel
