// Every legal struct is taken without a copy, and every other one is refused
// and freed once.

#include <gtest/gtest.h>

#include <cstdint>
#include <cstring>
#include <limits>
#include <numeric>

#include "tests/interop/dlpack/producer.h"

namespace tensorplug::testing {
namespace {

constexpr int64_t kMin = std::numeric_limits<int64_t>::min();
constexpr int64_t kMax = std::numeric_limits<int64_t>::max();
constexpr int64_t Power(int exponent) { return int64_t{1} << exponent; }

Values Counting(size_t count = 12) {
  Values values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

void Assign(const tp::Tensor& target, const tp::Tensor& value) {
  tp::Op("assign")({target, value});
}

template <typename Managed>
class EitherStruct : public ::testing::Test {};
using Structs = ::testing::Types<DLManagedTensorVersioned, DLManagedTensor>;
TYPED_TEST_SUITE(EitherStruct, Structs);

TYPED_TEST(EitherStruct, LegalLayoutsAreShared) {
  struct Layout {
    const char* name;
    Dims shape;
    Dims strides;
    Values expected;
    int64_t shift = 0;
    uint64_t byte_offset = 0;
  };
  const Layout layouts[] = {
      {"null strides", {2, 2}, {}, {0, 1, 2, 3}},
      {"column-major", {2, 2}, {1, 2}, {0, 2, 1, 3}},
      {"gaps", {3}, {4}, {0, 4, 8}},
      {"reversed", {3}, {-1}, {2, 1, 0}, 8},
      {"reversed by offset", {2, 2}, {-4, 1}, {4, 5, 0, 1}, 0, 16},
      {"broadcast", {2, 2}, {0, 1}, {0, 1, 0, 1}},
      {"overlapping", {2, 2}, {1, 1}, {0, 1, 1, 2}},
      {"byte offset", {2}, {1}, {1, 2}, 0, 4},
      {"odd offset", {2}, {1}, {1, 2}, 1, 3},
      {"misaligned", {2}, {1}, {1 << 8, 2 << 8}, 3},
      {"length 1, small stride", {1, 3}, {1, 1}, {0, 1, 2}},
      {"length 1, wild stride", {1, 3, 1}, {kMin, 1, kMax}, {0, 1, 2}},
      {"rank 0", {}, {}, {5}, 0, 20},
      {"rank 64", Dims(64, 1), {}, {0}},
  };
  for (const Layout& layout : layouts) {
    SCOPED_TRACE(layout.name);
    Producer producer(Counting(), layout.shape, layout.strides);
    producer.MoveData(layout.shift);
    producer.tensor.byte_offset = layout.byte_offset;
    tp::Tensor x = Import(producer.Offer<TypeParam>(), {}, TP_COPY_NEVER);
    EXPECT_EQ(Read(x), layout.expected);
    EXPECT_EQ(Read(x + x - x), layout.expected);
    EXPECT_EQ(AddressOf(x),
              static_cast<char*>(producer.tensor.data) + layout.byte_offset);
    EXPECT_EQ(producer.deletions, 0);
    x = {};
    EXPECT_EQ(producer.deletions, 1);
  }
}

TYPED_TEST(EitherStruct, EmptyTensorsMayHaveAnyDataAndStrides) {
  for (const Values& memory : {Values(), Counting()}) {
    Producer producer(memory, {2, 0, 3}, {kMin, 7, kMax});
    tp::Tensor x = Import(producer.Offer<TypeParam>());
    EXPECT_THAT((x + x).shape(), ::testing::ElementsAre(2, 0, 3));
    EXPECT_EQ(Export(x)->dl_tensor.ndim, 3);
    x = {};
    EXPECT_EQ(producer.deletions, 1);
  }
}

TYPED_TEST(EitherStruct, IllegalStructsAreRefusedAndFreedOnce) {
  struct Fault {
    const char* message;
    Dims shape;
    Dims strides = {};
    void (*spoil)(DLTensor&) = [](DLTensor&) {};
  };
  const Fault faults[] = {
      {"rank", {}, {}, [](DLTensor& t) { t.ndim = -1; }},
      {"rank", Dims(65, 1)},
      {"shape", {}, {}, [](DLTensor& t) { t.ndim = 1; }},
      {"-1", {-1}},
      {"-2", {0, -2}},
      {"2^63 bytes", {Power(32), Power(32)}, {0, 0}},
      {"2^63 bytes", {Power(62)}},
      {"span", {3}, {Power(62)}},
      {"span", {2}, {kMin}},
      {"span", {2}, {-Power(58)}},
      {"offset", {2}, {}, [](DLTensor& t) { t.byte_offset = ~uint64_t{3}; }},
      {"null", {2}, {}, [](DLTensor& t) { t.data = nullptr; }},
      {"4 lanes", {2}, {}, [](DLTensor& t) { t.dtype.lanes = 4; }},
      {"0 lanes", {2}, {}, [](DLTensor& t) { t.dtype.lanes = 0; }},
      {"99", {2}, {}, [](DLTensor& t) { t.dtype.code = 99; }},
      {"4 bits", {2}, {}, [](DLTensor& t) { t.dtype = {17, 4, 1}; }},
      {"(2, 5)", {2}, {}, [](DLTensor& t) { t.device = {kDLCUDA, 5}; }},
  };
  for (const Fault& fault : faults) {
    Producer producer(Counting(), fault.shape, fault.strides);
    fault.spoil(producer.tensor);
    EXPECT_THAT([&] { Import(producer.Offer<TypeParam>()); },
                FailsWith(fault.message));
    EXPECT_EQ(producer.deletions, 1) << fault.message;
  }
}

TYPED_TEST(EitherStruct, TheDeleterMayBeNull) {
  Producer producer({5, 6}, {2});
  const std::unique_ptr<TypeParam> managed(producer.Offer<TypeParam>());
  managed->deleter = nullptr;
  EXPECT_EQ(Read(Import(managed.get())), Values({5, 6}));
  managed->dl_tensor.data = nullptr;
  EXPECT_THAT([&] { Import(managed.get()); }, FailsWith("null"));
}

TYPED_TEST(EitherStruct, WritesReachTheProducer) {
  Producer producer({1, 2, 3}, {2}, {2});
  Assign(Import(producer.Offer<TypeParam>()), 9);
  EXPECT_EQ(producer.memory, Values({9, 2, 9}));
}

TYPED_TEST(EitherStruct, ACopyLetsTheProducerGoAtOnce) {
  Producer producer({1, 2, 3}, {2}, {2});
  const tp::Tensor x = Import(producer.Offer<TypeParam>(), {}, TP_COPY_ALWAYS);
  EXPECT_EQ(producer.deletions, 1);
  producer.memory[0] = 9;
  EXPECT_EQ(Read(x), Values({1, 3}));
}

TEST(Import, ANullStructIsAnError) {
  EXPECT_THAT([] { Import(static_cast<DLManagedTensorVersioned*>(nullptr)); },
              FailsWith("null"));
  EXPECT_THAT([] { Import(static_cast<DLManagedTensor*>(nullptr)); },
              FailsWith("null"));
}

TEST(Import, ANewerMinorVersionIsAccepted) {
  Producer producer({5}, {1});
  producer.version.minor = 99;
  EXPECT_EQ(Read(Import(producer.Offer())), Values{5});
}

TEST(Import, OfAnotherMajorVersionOnlyTheDeleterIsTouched) {
  struct Future {
    DLPackVersion version;
    bool* deleted;
    void (*deleter)(DLManagedTensorVersioned*);
  };
  bool deleted = false;
  auto* future = new Future{{2, 1}, &deleted, [](auto* managed) {
                              auto* self = reinterpret_cast<Future*>(managed);
                              *self->deleted = true;
                              delete self;
                            }};
  EXPECT_THAT(
      [&] { Import(reinterpret_cast<DLManagedTensorVersioned*>(future)); },
      FailsWith("2.1"));
  EXPECT_TRUE(deleted);
}

TEST(Import, EveryDtypeIsCarriedUnchanged) {
  DLDataType dtype;
  for (size_t i = 0; tp::api->dtype_at(i, &dtype); ++i) {
    SCOPED_TRACE(tp::api->dtype_name(dtype));
    Producer producer({1, 0, 0, 0}, {1});
    producer.tensor.dtype = dtype;
    const tp::DlpackPtr copy =
        Export(Import(producer.Offer()), {.copy = TP_COPY_ALWAYS});
    EXPECT_TRUE(copy->dl_tensor.dtype == dtype);
    EXPECT_EQ(std::memcmp(copy->dl_tensor.data, producer.memory.data(),
                          dtype.bits / 8),
              0);
  }
}

TEST(Import, PinnedMemoryIsReadByTheCpu) {
  for (const DLDeviceType type : {kDLCUDAHost, kDLROCMHost}) {
    Producer producer({5}, {1});
    producer.tensor.device = {type, 0};
    const tp::Tensor x = Import(producer.Offer(), {}, TP_COPY_NEVER);
    EXPECT_STREQ(x->device->name, "cpu:0");
    EXPECT_EQ(Read(x), Values{5});
  }
}

TEST(Import, ReadOnlyMemoryStaysUnchanged) {
  Producer producer({1, 2}, {2});
  producer.flags = DLPACK_FLAG_BITMASK_READ_ONLY;
  const tp::Tensor x = Import(producer.Offer());
  for (const tp::Tensor& view :
       {x, tp::Op("flip")({x}), x.To(tp::Device("cpu(threads=1)")),
        Import(Export(x).release())}) {
    EXPECT_THAT([&] { Assign(view, 9); }, FailsWith("read-only"));
    EXPECT_EQ(Export(view)->flags, DLPACK_FLAG_BITMASK_READ_ONLY);
  }
  Assign(Import(producer.Offer(), {}, TP_COPY_ALWAYS), 9);
  EXPECT_EQ(producer.memory, Values({1, 2}));
}

TEST(Import, ProtectedMemoryStaysUnchanged) {
  Producer producer({1, 2}, {2});
  const tp::Tensor imported = Import(producer.Offer<DLManagedTensor>());
  const auto assign_protected = [&](uint32_t flag) {
    tp::Tensor target;
    tp::Check(tp::api->protect_import(imported.get(), flag, target.out()));
    return tp::Op("assign")({target, 7});
  };
  EXPECT_EQ(Read(assign_protected(TP_TENSOR_COPY_ON_WRITE)), Values({7, 7}));
  EXPECT_THAT([&] { assign_protected(TP_TENSOR_READ_ONLY); },
              FailsWith("is read-only"));
  EXPECT_THAT([&] { assign_protected(0); }, FailsWith("neither read-only nor"));
  EXPECT_EQ(producer.memory, Values({1, 2}));
}

TEST(Import, DonationNeverOverwritesTheProducer) {
  Producer producer({1, 2}, {2});
  const tp::Tensor x = Import(producer.Offer());
  const TpTensor* input = x.get();
  tp::Tensor result;
  const TpCall call = {.struct_size = sizeof call,
                       .op = tp::Op("negative").get(),
                       .inputs = &input,
                       .num_inputs = 1,
                       .results = result.out(),
                       .num_results = 1,
                       .donated = 1};
  tp::Check(tp::api->run(nullptr, &call));
  EXPECT_EQ(Read(result), Values({-1, -2}));
  EXPECT_EQ(producer.memory, Values({1, 2}));
}

TEST(Import, AProducersCopyCountsAsTheCopy) {
  Producer producer({5}, {1});
  producer.flags = DLPACK_FLAG_BITMASK_IS_COPIED;
  EXPECT_EQ(AddressOf(Import(producer.Offer(), {}, TP_COPY_ALWAYS)),
            producer.memory.data());
  producer.flags |= DLPACK_FLAG_BITMASK_READ_ONLY;
  EXPECT_NE(AddressOf(Import(producer.Offer(), {}, TP_COPY_ALWAYS)),
            producer.memory.data());
}

TEST(Import, AWriteMayOverlapItsSource) {
  Producer producer(Counting(5), {4});
  const tp::Tensor head = Import(producer.Offer());
  producer.MoveData(4);
  Assign(Import(producer.Offer()), head);
  EXPECT_EQ(producer.memory, Values({0, 0, 1, 2, 3}));
}

}  // namespace
}  // namespace tensorplug::testing
