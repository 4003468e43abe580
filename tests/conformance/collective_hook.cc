// The hook by which the devices of one plugin run a collective among
// themselves.

#include <fmt/format.h>

#include <functional>
#include <initializer_list>

#include "tests/conformance/case.h"
#include "tests/conformance/progress.h"
#include "tests/conformance/tested_device.h"

namespace tp::conformance {
namespace {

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
    const char* op, std::initializer_list<TpAttr> attrs, const Shape& shape,
    const std::function<Tensor(std::vector<Tensor>, int64_t)>& expected) {
  std::vector<Array> parts;
  std::vector<Tensor> inputs;
  std::vector<Tensor> references;
  for (const Device& peer : peers) {
    parts.push_back(tested.SmallIntegers(shape, parts.size()));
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
  using Tensors = std::vector<Tensor>;
  RequireHook(tested.hooks().collective, "collective");
  const std::vector<Device> peers = Peers(tested);
  const int64_t count = std::ssize(peers);
  const auto piece = [&](const Tensor& x, int64_t axis, int64_t peer) {
    Shape start(2);
    Shape stop = ShapeOf(x);
    start[axis] = stop[axis] / count * peer;
    stop[axis] = stop[axis] / count * (peer + 1);
    return Op("slice")({x}, {start, stop, Shape{1, 1}});
  };
  bool any = false;
  for (const Shape& shape :
       {Shape{count, count}, Shape{3 * count, 4099 * count}}) {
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
    {"composite.collective_hook", kPeerCollective, PeerCollective}};

}  // namespace

std::span<const Case> CollectiveHookCases() { return kCases; }

}  // namespace tp::conformance
