#include "tests/fuzz/target.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <utility>

#include "tests/hardening/fault_injection.h"

namespace tp::fuzz {
namespace {

// The false alarms that docs/verify.md lists, each as two parts of its report.
constexpr std::pair<const char*, const char*> kFalseAlarms[] = {
    {" pow(", "nan, "},
    {" hypot(", "nan, "},
    {"prod(", "nan, wanted"},
    {" bitcast(", " empty"},
};

bool IsFalseAlarm(std::string_view report) {
  return std::ranges::any_of(kFalseAlarms, [&](const auto& parts) {
    return report.find(parts.first) != std::string_view::npos &&
           report.find(parts.second) != std::string_view::npos;
  });
}

}  // namespace

int64_t Choices::Int() {
  static constexpr int64_t kSmall[] = {0, 1, 2, 3, -1, 1, 2, -2, 4, 5, -3, 17};
  if (!OneIn(6)) return From(kSmall);
  // ~n is -n - 1.
  return OneIn(3) ? ~Large() : Large();
}

int64_t Choices::Large() {
  static constexpr int kPowers[] = {6,  6,  8,  10, 31, 32,
                                    40, 59, 61, 62, 63, 63};
  const int power = From(kPowers);
  const uint64_t less = power == 63 ? 1 + Below(2) : Below(2);
  return static_cast<int64_t>((uint64_t{1} << power) - less);
}

void Choices::Garble(std::string& text) {
  while (text.size() < 100'000 && OneIn(3)) {
    const size_t at = Below(std::min<size_t>(text.size() + 1, 65536));
    const std::string part = text.substr(at, Below(12));
    if (OneIn(3)) {
      for (size_t n = Below(OneIn(8) ? 8192 : 4); n > 0; --n) {
        text.insert(at, part);
      }
    } else {
      text.replace(at, Below(3), Below(2), static_cast<char>(Byte()));
    }
  }
}

bool Worked(TpError* error) {
  if (error == nullptr) return true;
  Require(error->message[0] != '\0', "an error has a message");
  Require((error->code != TP_INTERNAL && error->code != TP_UNKNOWN &&
           error->code != TP_DECLINED) ||
              IsFalseAlarm(error->message),
          error->message);
  api->error_free(error);
  return false;
}

void Require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "finding: %s\n", what);
  std::abort();
}

}  // namespace tp::fuzz

extern "C" const char* __ubsan_default_options() {
  return "halt_on_error=1:print_stacktrace=1";
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  [[maybe_unused]] static const bool prepared = [] {
    unsetenv("TENSORPLUG_DEVICE");
    unsetenv("TENSORPLUG_PATH");
    tp::Check(tp::api->plugin_load(COPYONLY_PLUGIN, nullptr));
    tp::api->warning_redirect({[](void*, const char*) {}});
    return true;
  }();
  // A large result is then an error, and takes no time.
  tp::hardening::CapAllocations(1 << 20);
  tp::fuzz::Choices in({data, size});
  tp::fuzz::Fuzz(in);
  tp::hardening::CapAllocations(SIZE_MAX);
  return 0;
}
