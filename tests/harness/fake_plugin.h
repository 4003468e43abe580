// Plugins whose hooks live in the test, and ways to look at what they do.

#ifndef TENSORPLUG_TESTS_HARNESS_FAKE_PLUGIN_H_
#define TENSORPLUG_TESTS_HARNESS_FAKE_PLUGIN_H_

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstring>
#include <functional>
#include <string>
#include <vector>

#include "tensorplug/plugin.hpp"
#include "tensorplug/runtime.hpp"
#include "tests/harness/fallback_guard.h"

namespace tensorplug::testing {

using Floats = std::vector<float>;

// A plugin whose hooks are functions of the test program. It starts with the
// three required hooks, over malloc. A test makes one with New, changes `table`
// and `hooks`, calls Load, and then reads the counters.
//
// Each is loaded from a file, as real plugins are, which is a copy of
// tests/fixtures/shim.c. Like any plugin it is never destroyed.
struct FakePlugin {
  // With a kind that no other has.
  static FakePlugin& New();
  static FakePlugin& Of(void* state) {
    return *static_cast<FakePlugin*>(state);
  }

  // Writes the plugin's file, whose entry returns `given` or else `table`.
  // A plugin that can compute nothing is allowed to fall back in this test.
  const std::string& Write(const void* given = nullptr);
  tp::Device Load();
  int entries() const { return *entry_count; }

  std::string kind;
  std::string path;
  TpPlugin table{};
  TpHooks hooks{};
  const int* entry_count = nullptr;
  std::atomic<int> uploads = 0;
  std::atomic<int> deallocations = 0;
  std::atomic<int> closes = 0;
  // What find_kernel gives, where `hooks` has FindKernel.
  std::vector<std::pair<std::string, TpKernel>> kernels;
  std::atomic<int> kernel_queries = 0;

  static TpError* FindKernel(void* state, const TpOp* op, DLDataType operands,
                             DLDataType result, TpKernel* kernel,
                             void** kernel_state);
};

inline FakePlugin& WithKernels(
    std::vector<std::pair<std::string, TpKernel>> kernels) {
  FakePlugin& fake = FakePlugin::New();
  fake.hooks.find_kernel = FakePlugin::FindKernel;
  fake.kernels = std::move(kernels);
  return fake;
}

// An elementwise float32 kernel for FakePlugin, which declines to broadcast.
TpError* AddKernel(void* state, const TpContext* context, const TpCall* call);

// Serves as any hook or kernel.
template <typename... Args>
TpError* Decline(Args...) {
  return tp::api->error_new(TP_DECLINED, "no");
}

inline tp::Tensor Vector(const Floats& values, const tp::Device& device = {}) {
  return tp::Tensor::FromVector(values, {std::ssize(values)}, device);
}

// A copy of the struct that is `slots` words longer, or shorter if that is
// negative, as another version's headers would have it. Its block has just that
// size, so that ASan sees a read past the end.
template <typename Table>
const Table* Resized(const Table& table, ptrdiff_t slots) {
  static auto* const blocks = new std::vector<std::vector<char>>;
  const size_t size = sizeof table + slots * sizeof(void*);
  char* block = blocks->emplace_back(size, '\x55').data();
  std::memcpy(block, &table, std::min(size, sizeof table));
  std::memcpy(block, &size, sizeof size);
  return reinterpret_cast<const Table*>(block);
}

// The message of the tp::Error that `body` throws.
std::string ErrorOf(const std::function<void()>& body);

inline constexpr TpContext kNoFallback = {.struct_size = sizeof(TpContext),
                                          .fallback = TP_FALLBACK_FORBID};

}  // namespace tensorplug::testing

#endif  // TENSORPLUG_TESTS_HARNESS_FAKE_PLUGIN_H_
