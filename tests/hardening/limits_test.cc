// The table of docs/limits.md: each limit can be reached, and the step past it
// is refused or, in a cache, evicts.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstring>
#include <functional>
#include <list>
#include <string>
#include <vector>

#include "tests/hardening/fault_injection.h"
#include "tests/hardening/model.h"

namespace tp::hardening {
namespace {

using Shape = std::vector<int64_t>;
using testing::HasSubstr;

// Empty if it is not refused.
std::string Refusal(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

void ExpectLimit(size_t limit, const std::function<void(size_t)>& action) {
  EXPECT_EQ(Refusal([&] { action(limit); }), "");
  EXPECT_THAT(Refusal([&] { action(limit + 1); }),
              HasSubstr(" " + std::to_string(limit)));
}

std::string Repeated(const std::string& text, size_t times) {
  std::string all;
  while (times-- > 0) all += text;
  return all;
}

std::string Parallel(const std::string& component, size_t count) {
  return "parallel(" + Repeated(component + ",", count) + ")";
}

void Open(const std::string& spec) { const Device device(spec); }

Tensor Ones(const Shape& shape, const Device& device = {}) {
  return Op("ones")({}, {shape, kDtypeOf<float>}, device);
}

TEST(Limits, Rank) {
  ExpectLimit(64, [](size_t rank) { Ones(Shape(rank, 1)) + 1; });
  ExpectLimit(
      64, [](size_t rank) { Tensor::FromVector<float>({1}, Shape(rank, 1)); });
  ExpectLimit(
      64, [](size_t rank) { Op("expand_dims")({Ones(Shape(rank - 1, 1))}); });
  ExpectLimit(64, [](size_t rank) {
    const Shape shape(rank, 1);
    Jit(std::identity())
        .Ir({{nullptr, kDtypeOf<float>, 0, {shape.data(), rank}}});
  });
  ExpectLimit(64, [](size_t rank) {
    static Shape shape(TP_MAX_RANK + 1, 0);
    DLManagedTensorVersioned managed = {
        .version = {DLPACK_MAJOR_VERSION, 0},
        .dl_tensor = {.device = {kDLCPU, 0},
                      .ndim = static_cast<int32_t>(rank),
                      .dtype = kDtypeOf<float>,
                      .shape = shape.data()}};
    FromDlpack(&managed);
  });
}

TEST(Limits, BytesInATensor) {
  const auto view = [](int64_t length) {
    return Refusal([&] { Op("broadcast_to")({Ones({})}, {length}); });
  };
  EXPECT_EQ(view(INT64_MAX / 4), "");
  EXPECT_THAT(view(INT64_MAX / 4 + 1), HasSubstr("more than 2^63 bytes"));
}

TEST(Limits, Specs) {
  ExpectLimit(65536,
              [](size_t bytes) { Open("cpu" + Repeated(" ", bytes - 3)); });
  ExpectLimit(16, [](size_t depth) {
    Open(Repeated("parallel(", depth - 1) + "cpu" + Repeated(")", depth - 1));
  });
  ExpectLimit(1024, [](size_t threads) {
    Open("cpu(threads=" + std::to_string(threads) + ")");
  });
}

TEST(Limits, Components) {
  ExpectLimit(1024, [](size_t count) {
    const Tensor all =
        Op("all_reduce")({Ones({}, Device(Parallel("cpu", count)))});
    EXPECT_EQ(all.ToVector<float>()[0], count);
  });
  ExpectLimit(4096, [](size_t count) {
    Open("parallel(" + Repeated(Parallel("cpu", 1024) + ",", count / 1024) +
         Repeated("cpu,", count % 1024) + ")");
  });
}

TEST(Limits, NestedTapes) {
  ExpectLimit(64, [](size_t depth) {
    const Tensor x = Ones({}) * 3;
    std::list<Tape> tapes(depth);
    std::list<TpContext> links;
    const TpContext* context = nullptr;
    for (Tape& tape : tapes) {
      tape.Watch(x);
      context = &links.emplace_back(TpContext{.struct_size = sizeof(TpContext),
                                              .parent = context,
                                              .recorder = tape.get()});
    }
    const Tensor y = Op("square")({x}, {}, {}, context);
    EXPECT_EQ(tapes.front().Gradient({y}, {x})[0].ToVector<float>()[0], 6);
  });
}

TEST(Limits, ContextsNestToAnyDepth) {
  AddFixtures();
  std::vector<TpContext> links(100'000, {.struct_size = sizeof(TpContext)});
  for (size_t i = 1; i < links.size(); ++i) links[i].parent = &links[i - 1];
  links.front().fallback = TP_FALLBACK_FORBID;
  const Tensor x = Ones({2}, Device("copyonly"));
  EXPECT_THAT(Refusal([&] { Op("exp")({x}, {}, {}, &links.back()); }),
              HasSubstr("forbidden"));
}

void Register(const std::string& parameters, const std::string& samples = "") {
  static int count = 0;
  const std::string name = "acme.op" + std::to_string(1000 + count++);
  const std::string signature = name + "(" + parameters + ")";
  const TpOpRow row = {.struct_size = sizeof row,
                       .signature = signature.c_str(),
                       .samples = samples.c_str()};
  Check(api->op_register(&row, nullptr));
}

TEST(Limits, RegisteredOps) {
  ExpectLimit(4096, [](size_t bytes) {
    Register(Repeated(" ", bytes - std::string("acme.op1000()").size()));
  });
  ExpectLimit(65536, [](size_t bytes) { Register("x", Repeated(" ", bytes)); });
  while (api->op_at(1022) == nullptr) Register("x");
  ExpectLimit(1024, [](size_t) { Register("x"); });
}

// `use` makes an entry for its key, and every entry takes the same memory.
void ExpectCapacity(int64_t capacity, const std::function<void(int64_t)>& use) {
  for (int64_t key = 1; key < capacity; ++key) use(key);
  const int64_t with_room = LiveBlocks();
  use(capacity);
  const int64_t full = LiveBlocks();
  EXPECT_GT(full, with_room);
  for (int64_t key = 1; key <= 8; ++key) use(capacity + key);
  EXPECT_EQ(LiveBlocks(), full);
}

TEST(Limits, ProgramsOfOneOp) {
  AddFixtures();
  const Device device("compiler");
  ExpectCapacity(4096, [&](int64_t key) {
    Op("exp")({Tensor::FromVector<float>({}, {key + 1, 0}, device)});
  });
}

TEST(Limits, ShapesOfAKeptPiece) {
  const Device device("parallel(cpu, cpu)");
  const Jit twice([](const Tensors& args) { return Tensors{args[0] * 2}; });
  ExpectCapacity(32, [&](int64_t key) {
    twice({Pack({Ones({key + 2}), Ones({2})}, device)});
  });
}

TEST(Limits, ProgramsOfAJit) {
  const Jit twice([](const Tensors& args) { return Tensors{args[0] * 2}; });
  ExpectCapacity(64, [&](int64_t key) { twice({Ones({key + 1})}); });
}

TEST(Limits, FreedMemoryThatTheCpuKeeps) {
  const Device device("cpu(threads=1)");
  for (int64_t mebibytes = 40; mebibytes < 400; mebibytes += 20) {
    Op("empty")({}, {mebibytes << 20, kDtypeOf<uint8_t>}, device);
    TpMemory memory = {.struct_size = sizeof memory};
    Check(api->device_memory(device.get(), &memory));
    EXPECT_GT(memory.cached, 0);
    EXPECT_LE(memory.cached, 256 << 20);
  }
}

// These take seconds, and hundreds of megabytes.

TEST(LargeLimits, TheDeepestAndWidestMeshIsSmall) {
  const int64_t before = LiveBytes();
  const Device mesh(Repeated("parallel(", 13) +
                    Parallel(Parallel("cpu", 1024), 4) + Repeated(")", 13));
  EXPECT_LT(LiveBytes() - before, 256 << 20);
}

TEST(LargeLimits, ValuesInAProgram) {
  const Tensor x = Ones({}, Device(Parallel("cpu", 1024)));
  int calls = 0;
  const Jit endless([&](const Tensors& args) -> Tensors {
    for (;; ++calls) Unpack(args[0]);
  });
  EXPECT_THAT(Refusal([&] { endless({x}); }), HasSubstr(" 1048576"));
  EXPECT_EQ(calls, 1023);
}

TEST(LargeLimits, SpansInAProfile) {
  const Tensor x = Ones({});
  Check(api->profile_start());
  for (int i = 0; i < 4'194'304 + 5; ++i) {
    Check(api->wait(nullptr, nullptr, x.get()));
  }
  std::string start;
  Check(api->profile_stop({[](void* state, const char* text) {
                             auto& kept = *static_cast<std::string*>(state);
                             if (kept.empty())
                               kept.assign(text, strnlen(text, 80));
                           },
                           &start}));
  EXPECT_THAT(start, HasSubstr("\"dropped_events\":5}"));
}

}  // namespace
}  // namespace tp::hardening
