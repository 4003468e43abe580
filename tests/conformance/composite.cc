// Devices over other devices.

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <initializer_list>

#include "tests/conformance/case.h"
#include "tests/conformance/hook_spy.h"
#include "tests/conformance/progress.h"
#include "tests/conformance/tested_device.h"

namespace tp::conformance {
namespace {

// A different array for each component. `ragged` makes their lengths differ.
std::vector<Array> Parts(const TestedDevice& tested, int64_t length,
                         bool ragged) {
  if (tested.hooks().pack == nullptr) {
    throw Unsupported("the device is not composite");
  }
  std::vector<Array> parts;
  std::string text = "parts";
  for (size_t i = 0; i < tested.device()->num_components; ++i) {
    parts.push_back(tested.SmallIntegers({length}, i));
    text += "\n            " + ArrayText(parts.back());
    if (ragged) ++length;
  }
  BeginStep(text);
  return parts;
}

Tensor Packed(const TestedDevice& tested, const std::vector<Array>& parts) {
  std::vector<Tensor> tensors(parts.size());
  std::ranges::transform(parts, tensors.begin(), [](const Array& part) {
    return Upload(part, Reference());
  });
  return Pack(tensors, tested.device());
}

// Follows a part that is itself composite down to its first plain component.
Array FirstLeaf(Tensor part) {
  while (part->device->hooks->unpack != nullptr) part = Unpack(part).front();
  return Download(part);
}

void ExpectParts(const Rule& rule, const std::vector<Array>& expected,
                 const Tensor& tensor) {
  const std::vector<Tensor> found = Unpack(tensor);
  for (size_t i = 0; i < found.size(); ++i) {
    ExpectSame(rule, expected[i], FirstLeaf(found[i]));
  }
}

void PackUnpack(TestedDevice& tested) {
  for (const int64_t length : {0, 7}) {
    for (const bool ragged : {false, true}) {
      const std::vector<Array> parts = Parts(tested, length, ragged);
      const Tensor tensor = Packed(tested, parts);
      // Twice, since each unpack must give references of its own.
      ExpectParts(kPackUnpack, parts, tensor);
      ExpectParts(kPackUnpack, parts, tensor);
    }
  }
}

void Replicate(TestedDevice& tested) {
  std::vector<Array> parts = Parts(tested, 7, false);
  std::ranges::fill(parts, Array(parts.front()));
  BeginStep("a copy to the device of " + ArrayText(parts.front()));
  ExpectParts(kPackUnpack, parts, Upload(parts.front(), tested.device()));
}

void PerComponent(TestedDevice& tested) {
  for (const bool ragged : {false, true}) {
    std::vector<Array> parts = Parts(tested, 7, ragged);
    const Op binary_op = tested.BinaryOp();
    const Tensor x = Packed(tested, parts);
    for (Array& part : parts) {
      const Tensor alone = Upload(part, Reference());
      part = Download(binary_op({alone, alone}));
    }
    ExpectParts(kPerComponent, parts, binary_op({x, x}));
  }
}

// It reduces with max, whose result is the same when a nested component holds
// several copies of its part.
void AllReduce(TestedDevice& tested) {
  std::vector<Array> parts = Parts(tested, 1000, false);
  Tensor found;
  try {
    found = Op("all_reduce")({Packed(tested, parts)}, {"max"});
  } catch (const Error& error) {
    if (error.code() != TP_UNIMPLEMENTED) throw;
    throw Unsupported("the device has no all_reduce");
  }
  Tensor greatest = Upload(parts.front(), Reference());
  for (const Array& part : parts) {
    greatest = Op("maximum")({greatest, Upload(part, Reference())});
  }
  std::ranges::fill(parts, Download(greatest));
  ExpectParts(kCollectives, parts, found);
}

void PassesContext(TestedDevice& tested) {
  if (tested.device()->num_components == 0) {
    throw Unsupported("the device has no components");
  }
  const Op binary_op = tested.BinaryOp();
  BeginStep(fmt::format("{} with fallback forbidden", binary_op.get()->name));
  const Tensor x = Upload(tested.SmallIntegers({7}), tested.device());
  tested.Drain();
  spy.unrestricted_calls = 0;
  try {
    binary_op({x, x}, {}, {}, &kNoFallback);
  } catch (const Error& error) {
    if (error.code() != TP_FAILED_PRECONDITION) throw;
  }
  tested.Drain();
  if (spy.unrestricted_calls > 0) {
    throw Violation(kPassesContext, "fallback forbidden on the components too",
                    "a call that allows it");
  }
}

// The tested device and the plugin's devices with the following ordinals.
std::vector<Device> Peers(const TestedDevice& tested) {
  constexpr size_t kMostPeers = 4;
  const std::string name = tested.device()->name;
  std::vector<Device> peers = {tested.device()};
  try {
    while (peers.size() < kMostPeers) {
      peers.emplace_back(fmt::format("{}:{}", name.substr(0, name.rfind(':')),
                                     peers.back()->ordinal + 1));
    }
  } catch (const Error&) {
    if (peers.size() == 1) throw Unsupported("the plugin has no next device");
  }
  return peers;
}

// Offers a collective to the hook, and returns whether it was taken. `expected`
// gives the result of one peer from all the parts, on the reference device.
bool OfferCollective(
    const TestedDevice& tested, const std::vector<Device>& peers,
    const char* op, std::initializer_list<TpAttr> attrs, Ints shape,
    const std::function<Tensor(std::vector<Tensor>, int64_t)>& expected) {
  std::vector<Array> parts;
  std::vector<Tensor> inputs;
  std::vector<Tensor> references;
  for (const Device& peer : peers) {
    parts.push_back(
        tested.SmallIntegers({shape.begin(), shape.end()}, parts.size()));
    inputs.push_back(Upload(parts.back(), peer));
    references.push_back(Upload(parts.back(), Reference()));
  }
  std::vector<Tensor> results(peers.size());
  const TpCall call = {.struct_size = sizeof call,
                       .op = Op(op).get(),
                       .inputs = Lend(inputs).data,
                       .num_inputs = inputs.size(),
                       .attrs = attrs.begin(),
                       .num_attrs = attrs.size(),
                       .results = Out(results),
                       .num_results = results.size()};
  bool done = false;
  {
    const HookScope running("collective");
    Check(api->collective(nullptr, &call, &done));
  }
  for (int64_t i = 0; done && i < std::ssize(peers); ++i) {
    ExpectSame(kPeerCollective, Download(expected(references, i)),
               Download(results[i]));
    ExpectSame(kInputsUnchanged, parts[i], Download(inputs[i]));
  }
  return done;
}

void PeerCollective(TestedDevice& tested) {
  using Dims = std::vector<int64_t>;
  using Tensors = std::vector<Tensor>;
  if (tested.hooks().collective == nullptr) {
    throw Unsupported("the device has no collective hook");
  }
  const std::vector<Device> peers = Peers(tested);
  const int64_t count = std::ssize(peers);
  const auto piece = [&](const Tensor& x, int64_t axis, int64_t peer) {
    Dims start(2);
    Dims stop(x.shape().begin(), x.shape().end());
    start[axis] = stop[axis] / count * peer;
    stop[axis] = stop[axis] / count * (peer + 1);
    return Op("slice")({x}, {start, stop, Dims{1, 1}});
  };
  bool any = false;
  for (const Dims& shape :
       {Dims{count, count}, Dims{3 * count, 4099 * count}}) {
    const auto offer = [&](const char* op, const std::string& how,
                           std::initializer_list<TpAttr> attrs,
                           const auto& expected) {
      BeginStep(fmt::format("{} {} of shape ({}, {}) on {} devices", op, how,
                            shape[0], shape[1], count));
      any |= OfferCollective(tested, peers, op, attrs, shape, expected);
    };
    for (const auto& [reduction, binary_op] :
         {std::pair{"sum", "add"}, {"max", "maximum"}, {"min", "minimum"}}) {
      const auto total = [op = Op(binary_op)](const Tensors& parts, int64_t) {
        Tensor sum;
        for (const Tensor& part : parts) sum = sum ? op({sum, part}) : part;
        return sum;
      };
      const std::string how = fmt::format("op='{}'", reduction);
      offer("all_reduce", how, {Attr(reduction)}, total);
      offer("reduce_scatter", "axis=1 " + how, {Attr(1), Attr(reduction)},
            [&](const Tensors& parts, int64_t peer) {
              return piece(total(parts, peer), 1, peer);
            });
    }
    for (const int64_t axis : {0, 1}) {
      offer("all_gather", fmt::format("axis={}", axis), {Attr(axis)},
            [&](const Tensors& parts, int64_t) {
              return Op("concat")(parts, {axis});
            });
      offer("all_to_all", fmt::format("split_axis=1 concat_axis={}", axis),
            {Attr(1), Attr(axis)}, [&](Tensors parts, int64_t peer) {
              for (Tensor& part : parts) part = piece(part, 1, peer);
              return Op("concat")(parts, {axis});
            });
    }
    offer("broadcast_from", "root=1", {Attr(1)},
          [](const Tensors& parts, int64_t) { return parts[1]; });
  }
  if (!any) throw Unsupported("the collective hook declines");
}

constexpr Case kCases[] = {
    {"composite.pack", kPackUnpack, PackUnpack},
    {"composite.replicate", kPackUnpack, Replicate},
    {"composite.per_component", kPerComponent, PerComponent},
    {"composite.all_reduce", kCollectives, AllReduce},
    {"composite.context", kPassesContext, PassesContext},
    {"composite.collective_hook", kPeerCollective, PeerCollective},
};

}  // namespace

std::span<const Case> CompositeCases() { return kCases; }

}  // namespace tp::conformance
