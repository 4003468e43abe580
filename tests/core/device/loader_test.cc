// Loading a plugin, and checking its table of hooks and its flags.

#include <gmock/gmock.h>

#include <cstddef>
#include <filesystem>
#include <thread>

#include "tests/harness/fake_plugin.h"

namespace tensorplug::testing {
namespace {

using ::testing::HasSubstr;

std::string LoadError(FakePlugin& fake) {
  return ErrorOf([&] { fake.Load(); });
}

void ExpectWorking(const tp::Device& device) {
  const tp::Tensor x = Vector({1, 2}, device);
  EXPECT_EQ((x + x).ToVector<float>(), (Floats{2, 4}));
  EXPECT_THAT(x.ToString(), HasSubstr("[1., 2.]"));
}

TEST(Loader, TakesHookTablesThatAreShorterOrLonger) {
  constexpr int kFromClose =
      (sizeof(TpHooks) - offsetof(TpHooks, close)) / sizeof(void*);
  for (const int slots : {-kFromClose, 1}) {
    FakePlugin& fake = FakePlugin::New();
    fake.table.hooks = Resized(fake.hooks, slots);
    ExpectWorking(fake.Load());
    EXPECT_EQ(fake.closes, slots < 0 ? 0 : 1);
  }
}

TEST(Loader, TakesPluginTablesThatAreShorterOrLonger) {
  constexpr int kFromOpen =
      (sizeof(TpPlugin) - offsetof(TpPlugin, open)) / sizeof(void*);
  for (const int slots : {-kFromOpen - 1, -kFromOpen, -1, 1}) {
    // Without `open`, the hooks get no state.
    FakePlugin& fake = FakePlugin::New();
    fake.hooks.copy_to_device = [](void*, const TpContext*, const void* host,
                                   TpTensor* result) -> TpError* {
      const size_t size = tp_num_bytes(result);
      result->payload = std::memcpy(std::malloc(size), host, size);
      return nullptr;
    };
    fake.hooks.deallocate = [](void*, void* payload) { std::free(payload); };
    fake.hooks.close = nullptr;
    const tp::Device device(
        tp::LoadPlugin(fake.Write(Resized(fake.table, slots))));
    EXPECT_EQ(device->state == nullptr, slots <= -kFromOpen);
    ExpectWorking(device);
  }
}

TEST(Loader, RefusesANewerAbiWithThePathAndBothVersions) {
  for (const auto& [version, text] :
       {std::pair{TP_ABI(2, 0), "2.0"}, {TP_ABI(1, 999), "1.999"}}) {
    FakePlugin& fake = FakePlugin::New();
    fake.table.abi_version = version;
    const std::string error = LoadError(fake);
    EXPECT_EQ(error, fake.path + ": built for ABI " + text +
                         ", and this runtime speaks 1." +
                         std::to_string(TP_ABI_VERSION - TP_ABI(1, 0)) +
                         "; upgrade tensorplug or rebuild the plugin");
    EXPECT_EQ(tp_runtime(version), nullptr);
  }
}

TEST(Loader, NamesAMissingRequiredHook) {
  for (const auto& [offset, name] :
       {std::pair{offsetof(TpHooks, copy_to_device), "copy_to_device"},
        {offsetof(TpHooks, copy_from_device), "copy_from_device"},
        {offsetof(TpHooks, deallocate), "deallocate"}}) {
    FakePlugin& fake = FakePlugin::New();
    std::memset(reinterpret_cast<char*>(&fake.hooks) + offset, 0,
                sizeof(void*));
    EXPECT_THAT(LoadError(fake), HasSubstr(std::string("required hook ") +
                                           name + " is missing"));
  }
}

TEST(Loader, NamesARequiredHookThatDeclines) {
  FakePlugin& in = FakePlugin::New();
  in.hooks.copy_to_device = Decline;
  EXPECT_THAT(ErrorOf([&] { Vector({1}, in.Load()); }),
              HasSubstr("its copy_to_device declined"));
  FakePlugin& out = FakePlugin::New();
  out.hooks.copy_from_device = Decline;
  EXPECT_THAT(ErrorOf([&] { Vector({1}, out.Load()).ToVector<float>(); }),
              HasSubstr("its copy_from_device declined"));
}

TEST(Loader, GivesOptionalHooksTheirDefaultWhenNullOrDeclining) {
  AllowFallbacks("add on fake*");
  for (const bool declining : {false, true}) {
    FakePlugin& fake = FakePlugin::New();
    fake.table.min_components = 1;
    TpHooks& hooks = fake.hooks;
    if (declining) {
      fake.table.count_devices = Decline;
      fake.kernels = {{"add", Decline}};
      hooks.find_kernel = FakePlugin::FindKernel;
      hooks.summarize = Decline;
      hooks.wait = Decline;
      hooks.copy_from_peer = Decline;
      hooks.export_dlpack = Decline;
      hooks.pack = Decline;
      hooks.unpack = Decline;
      hooks.memory = Decline;
      hooks.import_dlpack = [](void*, const TpContext*,
                               DLManagedTensorVersioned* managed, TpTensor*) {
        managed->deleter(managed);
        return Decline();
      };
    }
    const tp::Device device(tp::LoadPlugin(fake.Write()) + "(cpu)");
    ExpectWorking(device);
    const tp::Tensor x =
        tp::FromDlpack(tp::ToDlpack(Vector({3})).release(), device);
    EXPECT_EQ(x.ToVector<float>(), Floats{3});
    EXPECT_EQ(tp::api->wait(nullptr, device.get(), x.get()), nullptr);
    TpMemory memory = {sizeof memory};
    tp::Check(tp::api->device_memory(device.get(), &memory));
    EXPECT_EQ(memory.in_use, -1);
    EXPECT_THAT(ErrorOf([&] { tp::ToDlpack(x); }), HasSubstr("no DLPack form"));
    EXPECT_THAT(ErrorOf([&] { tp::Pack({x}, device); }),
                HasSubstr("not composite"));
    EXPECT_THAT(ErrorOf([&] { tp::Unpack(x); }), HasSubstr("not composite"));
  }
}

TEST(Loader, EntersAFileOnceByPathBySymlinkAndFromTwoThreads) {
  FakePlugin& fake = FakePlugin::New();
  const std::string link = fake.Write() + ".link";
  std::filesystem::remove(link);
  std::filesystem::create_symlink(fake.path, link);
  std::thread other([&] { EXPECT_EQ(tp::LoadPlugin(link), fake.kind); });
  EXPECT_EQ(tp::LoadPlugin(fake.path), fake.kind);
  other.join();
  EXPECT_EQ(fake.entries(), 1);
}

TEST(Loader, RefusesASecondFileOfOneKind) {
  FakePlugin& first = FakePlugin::New();
  const tp::Device device = first.Load();
  FakePlugin& second = FakePlugin::New();
  second.table.kind = first.table.kind;
  const std::string error = LoadError(second);
  EXPECT_EQ(error, second.path + ": kind " + first.kind +
                       " is already provided by " + first.path);
  ExpectWorking(device);
}

TEST(HostFlag, IsRefusedOnADeviceWithPrivateMemory) {
  FakePlugin& fake = FakePlugin::New();
  fake.table.flags = TP_DEVICE_HOST;
  EXPECT_THAT(ErrorOf([&] { fake.Load(); }), HasSubstr("a host device is"));
}

TEST(HostFlag, MeansNothingFromAPluginThatPredatesIt) {
  FakePlugin& fake = FakePlugin::New();
  fake.table.abi_version = TP_ABI(1, 0);
  fake.table.flags = tp::Device("cpu")->flags & ~TP_DEVICE_STRIDED;
  ASSERT_NE(fake.table.flags & TP_DEVICE_HOST, 0U);
  EXPECT_EQ(fake.Load()->flags & TP_DEVICE_HOST, 0U);
}

}  // namespace
}  // namespace tensorplug::testing
