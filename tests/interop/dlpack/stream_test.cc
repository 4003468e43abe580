// Exchanges with an asynchronous device, on which the test plays another
// library.

#include <dlfcn.h>
#include <gtest/gtest.h>

#include "tests/interop/dlpack/producer.h"
#include "tests/interop/dlpack/queued_device.h"

namespace tensorplug::testing {
namespace {

constexpr intptr_t kOtherStream = 40;
constexpr DLDevice kWhere = {kDLCUDA, 3};

class Streams : public ::testing::Test {
 protected:
  Streams() {
    tp::LoadPlugin(QUEUED_PLUGIN);
    queued_ = tp::Device("queued(type=2, id=3)");
    producer_.tensor.device = kWhere;
  }
  ~Streams() override { finish_(kQueuedDeviceStream); }

  template <typename Function>
  static Function* Find(const char* name) {
    return reinterpret_cast<Function*>(
        dlsym(dlopen(QUEUED_PLUGIN, RTLD_NOW), name));
  }

  // What work on the other library's stream finds in an export.
  Values ReadOnOtherStream(const tp::DlpackPtr& out) const {
    Values values(2);
    copy_(kOtherStream, values.data(), out->dl_tensor.data, 8);
    finish_(kOtherStream);
    return values;
  }

  decltype(queued_copy)* copy_ = Find<decltype(queued_copy)>("queued_copy");
  decltype(queued_wait)* wait_ = Find<decltype(queued_wait)>("queued_wait");
  decltype(queued_finish)* finish_ =
      Find<decltype(queued_finish)>("queued_finish");
  Producer producer_{{3, 4}, {2}};
  tp::Device queued_;
  const tp::Op negative_{"negative"};
};

TEST_F(Streams, TheConsumersStreamWaitsUnlessItDeclines) {
  const tp::Tensor x =
      negative_({tp::Tensor::FromVector(Values{1, 2}, {2}, queued_)});
  EXPECT_EQ(ReadOnOtherStream(Export(x, {.stream = -1})), Values({0, 0}));
  EXPECT_EQ(ReadOnOtherStream(Export(x, {.stream = kOtherStream})),
            Values({-1, -2}));
}

TEST_F(Streams, ACopyIsOrderedToo) {
  const tp::Tensor x = Import(producer_.Offer());
  const tp::DlpackPtr out =
      Export(x, {.copy = TP_COPY_ALWAYS, .stream = kOtherStream});
  EXPECT_NE(out->dl_tensor.data, producer_.memory.data());
  EXPECT_EQ(out->dl_tensor.device.device_id, kWhere.device_id);
  EXPECT_EQ(ReadOnOtherStream(out), Values({3, 4}));
}

TEST_F(Streams, OurWorkFollowsTheProducers) {
  const Values later = {5, 6};
  copy_(kOtherStream, producer_.memory.data(), later.data(), 8);
  wait_(queued_->stream, kOtherStream);
  const tp::Tensor x = Import(producer_.Offer(), {}, TP_COPY_NEVER);
  EXPECT_EQ(x->device, queued_.get());
  EXPECT_EQ(Read(negative_({x})), Values({-5, -6}));
}

TEST_F(Streams, OurOwnExportComesBackInOrder) {
  const tp::Tensor x = negative_({Import(producer_.Offer())});
  EXPECT_EQ(Read(Import(Export(x).release(), tp::Device("cpu"))),
            Values({-3, -4}));
}

TEST_F(Streams, QueuedWorkEndsBeforeTheProducerIsReleased) {
  const tp::Tensor result = negative_({Import(producer_.Offer())});
  EXPECT_EQ(producer_.deletions, 0);
  EXPECT_EQ(Read(result), Values({-3, -4}));
  EXPECT_EQ(producer_.deletions, 1);
}

TEST_F(Streams, TheCpuIsReachedByACopy) {
  const tp::Tensor x = negative_({Import(producer_.Offer())});
  const tp::DlpackPtr out = Export(x, {.device = {kDLCPU, 0}});
  EXPECT_EQ(out->flags, DLPACK_FLAG_BITMASK_IS_COPIED);
  EXPECT_EQ(static_cast<int32_t*>(out->dl_tensor.data)[1], -4);
  EXPECT_THAT(
      [&] { Export(x, {.copy = TP_COPY_NEVER, .device = {kDLCPU, 0}}); },
      FailsWith("copy"));
}

TEST_F(Streams, HostMemoryArrivesByACopy) {
  Producer host({1, 2, 3}, {2}, {2});
  EXPECT_EQ(Read(Import(host.Offer(), queued_)), Values({1, 3}));
  EXPECT_THAT([&] { Import(host.Offer(), queued_, TP_COPY_NEVER); },
              FailsWith("copy"));
  EXPECT_EQ(host.deletions, 2);
}

TEST_F(Streams, TwoPluginsWithOneDlDeviceAreNeverConfused) {
  tp::LoadPlugin(TWIN_PLUGIN);
  Producer theirs({5}, {1});
  theirs.tensor.device = {kDLExtDev, 0};
  const tp::Device first("queued");
  const tp::Device twin("twin");
  EXPECT_THAT([&] { Import(theirs.Offer()); }, FailsWith("name the device"));
  const tp::Tensor x = Import(theirs.Offer(), twin);
  EXPECT_EQ(x->device, twin.get());
  EXPECT_EQ(Import(Export(x).release())->device, twin.get());
  EXPECT_EQ(Import(ExportLegacy(x))->device, twin.get());
  EXPECT_THAT([&] { Import(Export(x).release(), first, TP_COPY_NEVER); },
              FailsWith("copy"));
}

}  // namespace
}  // namespace tensorplug::testing
