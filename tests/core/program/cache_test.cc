// The cache of functions behind a front end's `jit`, through the C API.

#include <gmock/gmock.h>

#include <utility>

#include "tensorplug/jit.hpp"
#include "tests/harness/fake_plugin.h"

namespace tensorplug::testing {
namespace {

using ::testing::HasSubstr;
using tp::api;
using tp::Tensors;

class Cache : public ::testing::Test {
 protected:
  Cache() { tp::Check(api->cache_new(2, &cache_)); }
  ~Cache() override { api->cache_free(cache_); }

  // Adds a function that negates its argument, and returns what was dropped.
  intptr_t Add(int64_t key, const Tensors& args, intptr_t note) {
    const TpType type = tp::TypeOf(*args[0].get());
    TpContext context = {.struct_size = sizeof context};
    Tensors traced(1);
    tp::Check(
        api->trace_begin(&type, 1, {}, &context.recorder, tp::Out(traced)));
    const Tensors results = {tp::Op("negative")(traced, {}, {}, &context)};
    TpFunction* function = nullptr;
    tp::Check(api->trace_end(&context, context.recorder, tp::Lend(results),
                             &function));
    api->recorder_free(context.recorder);
    intptr_t dropped = -1;
    tp::Check(api->cache_add(nullptr, cache_, {&key, 1}, tp::Lend(args),
                             function, note, &dropped));
    api->function_free(function);
    return dropped;
  }

  // The caller frees the function.
  TpLookup Find(int64_t key, const Tensors& args,
                const TpContext* context = nullptr) {
    TpLookup found{};
    tp::Check(
        api->cache_find(context, cache_, {&key, 1}, tp::Lend(args), &found));
    return found;
  }

  intptr_t NoteOf(int64_t key, const Tensors& args) {
    const TpLookup found = Find(key, args);
    api->function_free(found.function);
    return found.note;
  }

  TpCache* cache_ = nullptr;
  const Tensors one_ = {Vector({1})};
  const Tensors two_ = {Vector({1, 2})};
};

TEST_F(Cache, GoesByKeyAndTypesAndDropsWhatWasUsedLongestAgo) {
  EXPECT_EQ(Add(7, one_, 10), 0);
  EXPECT_EQ(Add(7, two_, 20), 0);
  EXPECT_EQ(NoteOf(8, one_), 0);
  EXPECT_EQ(NoteOf(7, {Vector({5})}), 10);
  EXPECT_EQ(Add(8, one_, 30), 20);
  EXPECT_EQ(NoteOf(7, two_), 0);
  EXPECT_EQ(NoteOf(8, one_), 30);
}

TEST_F(Cache, AFunctionThatWasFoundOutlivesIt) {
  Add(0, two_, 1);
  const TpLookup found = Find(0, two_);
  api->cache_free(std::exchange(cache_, nullptr));
  Tensors results(1);
  tp::Check(api->function_call(nullptr, found.function, tp::Lend(two_),
                               tp::Out(results), 1));
  api->function_free(found.function);
  EXPECT_EQ(results[0].ToVector<float>(), (Floats{-1, -2}));
}

TEST_F(Cache, HasATraceRunTheBodyButNotATape) {
  Add(0, one_, 1);
  TpContext context = {.struct_size = sizeof context};
  tp::Check(api->trace_begin(nullptr, 0, {}, &context.recorder, nullptr));
  const TpLookup traced = Find(0, one_, &context);
  api->recorder_free(context.recorder);
  EXPECT_TRUE(traced.run_body);
  EXPECT_EQ(traced.function, nullptr);

  tp::Check(api->tape_new(0, &context.recorder));
  const TpLookup taped = Find(0, one_, &context);
  api->recorder_free(context.recorder);
  api->function_free(taped.function);
  EXPECT_FALSE(taped.run_body);
  EXPECT_EQ(taped.note, 1);
}

TEST_F(Cache, RefusesMisuse) {
  EXPECT_THAT(ErrorOf([&] { Find(0, {tp::Tensor(1.5)}); }),
              HasSubstr("host scalar"));
  EXPECT_THAT(ErrorOf([&] { tp::Check(api->cache_new(0, &cache_)); }),
              HasSubstr("capacity"));
  TpLookup found{};
  EXPECT_THAT(ErrorOf([&] {
                tp::Check(api->cache_find(nullptr, nullptr, {}, {}, &found));
              }),
              HasSubstr("`cache` is null"));
}

}  // namespace
}  // namespace tensorplug::testing
