// What an export holds, and how long.

#include <gtest/gtest.h>

#include <cstdint>
#include <thread>
#include <vector>

#include "tests/interop/dlpack/producer.h"

namespace tensorplug::testing {
namespace {

constexpr DLDevice kHost = {kDLCPU, 0};

tp::Tensor OnCpu(const Values& values) {
  return tp::Tensor::FromVector(values, {std::ssize(values)},
                                tp::Device("cpu"));
}

TEST(Export, FoldsTheOffsetAndWritesTheStrides) {
  Producer producer({1, 2, 3}, {3});
  const tp::DlpackPtr out = Export(tp::Op("flip")({Import(producer.Offer())}));
  EXPECT_EQ(out->version.major, 1);
  EXPECT_EQ(out->flags, 0);
  EXPECT_EQ(out->dl_tensor.data, &producer.memory[2]);
  EXPECT_EQ(out->dl_tensor.byte_offset, 0);
  EXPECT_EQ(out->dl_tensor.strides[0], -1);
}

TEST(Export, OurMemoryIsAligned) {
  for (const size_t size : {1, 3, 100, 100'000}) {
    EXPECT_EQ(reinterpret_cast<uintptr_t>(AddressOf(OnCpu(Values(size)))) % 64,
              0);
  }
}

TEST(Export, FlagsItsCopies) {
  const tp::Tensor x = OnCpu({1, 2});
  EXPECT_EQ(Export(x, {.copy = TP_COPY_NEVER, .device = kHost})->flags, 0);
  tp::DlpackPtr copy = Export(x, {.copy = TP_COPY_ALWAYS});
  EXPECT_EQ(copy->flags, DLPACK_FLAG_BITMASK_IS_COPIED);
  EXPECT_NE(copy->dl_tensor.data, AddressOf(x));
  EXPECT_EQ(Read(Import(copy.release())), Values({1, 2}));
}

TEST(Export, TheLegacyStructCopiesReadOnlyMemory) {
  Producer producer({1, 2}, {2});
  const void* memory = producer.memory.data();
  EXPECT_EQ(AddressOf(Import(ExportLegacy(Import(producer.Offer())))), memory);
  producer.flags = DLPACK_FLAG_BITMASK_READ_ONLY;
  const tp::Tensor x = Import(producer.Offer());
  EXPECT_THAT([&] { ExportLegacy(x, {.copy = TP_COPY_NEVER}); },
              FailsWith("read-only"));
  const tp::Tensor copy = Import(ExportLegacy(x));
  EXPECT_NE(AddressOf(copy), memory);
  EXPECT_EQ(Read(copy), Values({1, 2}));
}

TEST(Export, RefusesAnotherDeviceAndAHostScalar) {
  EXPECT_THAT([] { Export(OnCpu({1}), {.device = {kDLCUDA, 0}}); },
              FailsWith("(2, 0)"));
  EXPECT_THAT([] { Export(1); }, FailsWith("scalar"));
}

TEST(Export, AParallelTensorIsUnpackedFirst) {
  const tp::Device pair("parallel(cpu, cpu)");
  const tp::Tensor x = tp::Pack({OnCpu({1}), OnCpu({2})}, pair);
  EXPECT_THAT([&] { Export(x); }, FailsWith("unpack"));
  EXPECT_THAT([&] { Export(x, {.device = kHost}); }, FailsWith("unpack"));
  const tp::DlpackPtr part = Export(tp::Unpack(x)[1], {.copy = TP_COPY_NEVER});
  EXPECT_EQ(*static_cast<int32_t*>(part->dl_tensor.data), 2);
  EXPECT_EQ(part->flags, DLPACK_FLAG_BITMASK_READ_ONLY);
  EXPECT_EQ(part->dl_tensor.data, AddressOf(tp::Unpack(x)[1]));

  const tp::Tensor replicated = OnCpu({7}).To(pair);
  EXPECT_EQ(Read(Import(Export(replicated, {.device = kHost}).release())),
            Values{7});
}

TEST(Lifetime, AnExportOutlivesItsTensorAndItsDevicesHandle) {
  tp::DlpackPtr out = Export(
      tp::Tensor::FromVector(Values{4, 5}, {2}, tp::Device("cpu(threads=1)")));
  EXPECT_EQ(out->dl_tensor.shape[0], 2);
  EXPECT_EQ(static_cast<int32_t*>(out->dl_tensor.data)[1], 5);
  std::thread([&] { out.reset(); }).join();
}

TEST(Lifetime, TheLastOwnerMayDieOnAnyThread) {
  Producer producer({1, 2}, {2});
  constexpr int kRounds = 50;
  std::vector<std::jthread> threads;
  for (int round = 0; round < kRounds; ++round) {
    const tp::Tensor x = Import(producer.Offer());
    for (int i = 0; i < 3; ++i) {
      threads.emplace_back([out = Export(x)]() mutable {
        EXPECT_EQ(Read(Import(out.release()) + 1), Values({2, 3}));
      });
    }
  }
  threads.clear();
  EXPECT_EQ(producer.deletions, kRounds);
}

TEST(Lifetime, ADeleterMayCallTheRuntime) {
  Producer producer({1}, {1});
  DLManagedTensorVersioned* managed = producer.Offer();
  managed->deleter = [](DLManagedTensorVersioned* self) {
    std::thread([&] {
      static_cast<Producer*>(self->manager_ctx)->memory = Read(OnCpu({1}) + 1);
    }).join();
    delete self;
  };
  Import(managed);
  EXPECT_EQ(producer.memory, Values{2});
}

TEST(Lifetime, ALongChainOfImportsIsFreedWithoutRecursion) {
  Producer producer({1}, {1});
  tp::Tensor x = Import(producer.Offer());
  for (int i = 0; i < 100'000; ++i) {
    // Each link differs from the last, as if it came through another library.
    tp::DlpackPtr link = Export(x);
    link->dl_tensor.dtype.code = i % 2 == 0 ? kDLUInt : kDLInt;
    x = Import(link.release());
  }
  EXPECT_EQ(Read(x), Values{1});
  x = {};
  EXPECT_EQ(producer.deletions, 1);
}

TEST(Lifetime, RoundTripsDoNotPileUp) {
  Producer producer({1}, {1});
  tp::Tensor x = Import(producer.Offer());
  const TpTensor* first = x.get();
  for (int i = 0; i < 500'000; ++i) {
    x = Import(ExportLegacy(Import(Export(x).release())));
  }
  EXPECT_EQ(x.get(), first);
  x = {};
  EXPECT_EQ(producer.deletions, 1);
}

}  // namespace
}  // namespace tensorplug::testing
