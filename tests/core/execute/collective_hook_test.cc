// Which calls TpRuntime.collective offers to a plugin's `collective` hook.

#include <gmock/gmock.h>

#include <cstdint>
#include <initializer_list>
#include <string>
#include <vector>

#include "tests/harness/fake_plugin.h"

namespace tensorplug::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using tp::Attr;

// Three devices of a plugin whose hook notes each call, and declines it.
class CollectiveHook : public ::testing::Test {
 protected:
  void Load(uint32_t flags, uint32_t abi_version = TP_ABI_VERSION) {
    offers.clear();
    fake_.table.abi_version = abi_version;
    fake_.table.flags = TP_DEVICE_THREAD_SAFE | flags;
    fake_.table.num_devices = 3;
    fake_.hooks.collective = [](void*, const TpContext*, const TpCall* call) {
      const TpTensor& slot = *call->results[2];
      std::string offer = std::string(call->op->name) + " to " +
                          std::to_string(slot.shape[0]) + "x" +
                          std::to_string(slot.shape[1]);
      if (call->attrs[0].kind == TP_INT) {
        offer += " with " + std::to_string(call->attrs[0].i);
      }
      offers.push_back(offer);
      return tp::api->error_new(TP_DECLINED, "not today");
    };
    fake_.Load();
  }

  // Part `i` has `rows[i]` rows of 6 elements.
  void Call(const char* op, std::initializer_list<TpAttr> attrs = {},
            const std::vector<int64_t>& rows = {2, 2, 2}) const {
    std::vector<tp::Tensor> parts;
    for (const int64_t length : rows) {
      const tp::Device device(fake_.kind + ":" + std::to_string(parts.size()));
      parts.push_back(
          tp::Tensor::FromVector(Floats(length * 6), {length, 6}, device));
    }
    std::vector<tp::Tensor> results(parts.size());
    const TpCall call = {.struct_size = sizeof call,
                         .op = tp::Op(op).get(),
                         .inputs = tp::Lend(parts).data,
                         .num_inputs = parts.size(),
                         .attrs = attrs.begin(),
                         .num_attrs = attrs.size(),
                         .results = tp::Out(results),
                         .num_results = results.size()};
    bool done = true;
    tp::Check(tp::api->collective(nullptr, &call, &done));
    EXPECT_FALSE(done);
  }

  void CallEach() const {
    Call("all_reduce");
    Call("all_gather", {Attr(-1)});
    Call("reduce_scatter", {Attr(1)});
    Call("all_to_all", {Attr(1), Attr(0)});
    Call("broadcast_from", {Attr(-1)});
  }

  static inline std::vector<std::string> offers;

 private:
  FakePlugin& fake_ = FakePlugin::New();
};

TEST_F(CollectiveHook, GetsShapedSlotsAndNoNegativeAxisOrRoot) {
  Load(TP_DEVICE_ALL_COLLECTIVES);
  CallEach();
  EXPECT_THAT(
      offers,
      ElementsAre("all_reduce to 2x6", "all_gather to 2x18 with 1",
                  "reduce_scatter to 2x2 with 1", "all_to_all to 6x2 with 1",
                  "broadcast_from to 2x6 with 2"));
}

TEST_F(CollectiveHook, GetsOnlyAllReduceWithoutTheFlag) {
  Load(0);
  CallEach();
  EXPECT_THAT(offers, ElementsAre("all_reduce to 2x6"));
}

TEST_F(CollectiveHook, GetsOnlyAllReduceInAPluginThatPredatesTheFlag) {
  Load(TP_DEVICE_ALL_COLLECTIVES, TP_ABI(1, 0));
  CallEach();
  EXPECT_THAT(offers, ElementsAre("all_reduce to 2x6"));
}

TEST_F(CollectiveHook, GetsNoUnevenOrEmptyPartsAndNoRootOutOfRange) {
  Load(TP_DEVICE_ALL_COLLECTIVES);
  Call("all_gather", {}, {2, 1, 2});
  Call("all_gather", {}, {0, 0, 0});
  Call("reduce_scatter", {Attr(0)});
  Call("all_to_all", {Attr(0), Attr(1)});
  Call("component_index");
  EXPECT_THAT(ErrorOf([&] { Call("broadcast_from", {Attr(3)}); }),
              HasSubstr("root 3 is out of range for 3 devices"));
  EXPECT_THAT(offers, IsEmpty());
}

}  // namespace
}  // namespace tensorplug::testing
