// The specs that name devices.

#include <gmock/gmock.h>

#include <string>
#include <utility>

#include "tests/harness/fake_plugin.h"

namespace tensorplug::testing {
namespace {

using ::testing::HasSubstr;

std::string OpenError(const std::string& spec) {
  return ErrorOf([&] { const tp::Device device(spec); });
}

TEST(Spec, IsInternedHoweverItIsTyped) {
  EXPECT_EQ(tp::Device("cpu"), tp::Device(" CPU ( ) : 0 "));
  EXPECT_NE(tp::Device("cpu"), tp::Device("cpu(threads=1)"));
  const tp::Device nested("Parallel( cpu(Threads = '1'),parallel(CPU:0,) )");
  EXPECT_STREQ(nested->name, "parallel(cpu(threads=1):0, parallel(cpu:0):0):0");
  EXPECT_EQ(nested, tp::Device(nested->name));
}

TEST(Spec, KeepsQuotedTextAsItIs) {
  static const char* const kOptions[] = {"unset", "file", nullptr};
  FakePlugin& fake = FakePlugin::New();
  fake.table.options = kOptions;
  const tp::Device device(tp::LoadPlugin(fake.Write()) +
                          R"((file='/A b/"c",\\):'))");
  EXPECT_EQ(device->options[0], nullptr);
  EXPECT_STREQ(device->options[1], R"(/A b/"c",\):)");
  EXPECT_EQ(device, tp::Device(device->name));
}

TEST(Spec, StaysTextInAProfile) {
  static const char* const kOptions[] = {"note", nullptr};
  FakePlugin& fake = FakePlugin::New();
  fake.table.options = kOptions;
  const tp::Device device(tp::LoadPlugin(fake.Write()) + "(note='a\n')");
  std::string json;
  tp::Check(tp::api->profile_start());
  Vector({1}, device);
  tp::Check(tp::api->profile_stop(tp::SinkTo(json)));
  EXPECT_THAT(json, HasSubstr(R"json((note=\u0022a\u000a\u0022):0"})json"));
}

TEST(Spec, ErrorsNameTheCause) {
  std::string deep;
  for (int i = 0; i < 1000; ++i) deep += "parallel(";
  const std::pair<std::string, std::string> cases[] = {
      {"", "device spec ``: expected a name at the end"},
      {"cpu:x", "expected a device number at `x`"},
      {"cpu:-1", "expected a device number"},
      {"cpu:99999999999", "expected a device number"},
      {"cpu cpu", "expected the end at `cpu`"},
      {"parallel(cpu", "expected ',' or ')' at the end"},
      {"cpu(threads='1)", "a quote is not closed"},
      {"cpu(threads=)", "expected a value for threads"},
      {"cpu(threads=1, threads=2)", "option threads is given twice"},
      {"../cpu", "expected a name"},
      {"cpu:7", "cannot open cpu:7: the cpu plugin has 1 device"},
      {"cpu(speed=1)", "unknown option speed; cpu takes threads"},
      {"cpu(cpu)", "cpu takes no component devices, not 1"},
      {"parallel", "parallel takes 1 to 1024 component devices, not 0"},
      {"parallel(cpu, gpu)", "no plugin of kind gpu"},
      {deep, "nest deeper than the limit of 16"},
      {std::string(100000, 'a'), "longer than the limit of 65536 bytes"},
  };
  for (const auto& [spec, message] : cases) {
    EXPECT_THAT(OpenError(spec), HasSubstr(message));
  }
}

}  // namespace
}  // namespace tensorplug::testing
