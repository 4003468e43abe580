// Devices that split whole tensors over a composite device. Every other case
// tests them too, since Upload splits what it gives such a device.

#include <fmt/format.h>

#include "tests/conformance/case.h"
#include "tests/conformance/progress.h"
#include "tests/conformance/tested_device.h"

namespace tp::conformance {
namespace {

void Pieces(TestedDevice& tested) {
  RequireHook(tested.hooks().shard, "shard");
  for (const Shape& shape : {Shape{7, 5}, Shape{1, 2}}) {
    for (const int64_t axis : {0, 1}) {
      const Array whole = tested.SmallIntegers(shape);
      BeginStep(
          fmt::format("pieces along axis {} of {}", axis, ArrayText(whole)));
      const Tensor split =
          Shard(Upload(whole, Reference()), tested.device(), axis);
      ExpectSame(kShard, whole, Download(split));
      const Tensor pieces = Unpack(split).front();
      ExpectSame(kShard, whole, Download(Unshard(pieces, axis)));
      ExpectSame(kShard, whole, Download(Shard(pieces, tested.device(), axis)));
      Tensor outermost;
      Check(api->shard_level(nullptr, split.get(), tested.device().get(),
                             1 - axis, 0, outermost.out()));
      ExpectSame(kShard, whole, Download(outermost));
    }
  }
}

constexpr Case kCases[] = {{"sharding.pieces", kShard, Pieces}};

}  // namespace

std::span<const Case> ShardingCases() { return kCases; }

}  // namespace tp::conformance
