// Fuzzes device specs: made by their grammar, and then garbled.

#include <algorithm>
#include <array>
#include <cctype>
#include <cstring>
#include <string>

#include "tests/fuzz/target.h"

namespace tp::fuzz {
namespace {

constexpr const char* kKinds[] = {"cpu", "CPU", " cpu ", "copyonly", "none"};
constexpr const char* kValues[] = {
    "2",     "none", "AVX2",  "'3'", "\"a\\\"b\\\\\"", "0.5",
    "1e-30", "1e30", "1e999", "nan", "\"\"",           "+1"};
constexpr const char* kOps[] = {"add+nn.softmax", "'Sum, exp'", "softmax",
                                "assign", "+"};

std::string Option(Choices& in, const char* name) {
  return std::string(name) + "=" +
         (in.OneIn(2) ? std::to_string(in.Int()) : in.From(kValues)) + ",";
}

std::string Spec(Choices& in, int depth) {
  std::string spec;
  if (depth < 20 && in.OneIn(2)) {
    spec = "parallel(";
    for (size_t n = in.Below(3); n-- > 0;) spec += Spec(in, depth + 1) + ", ";
    if (in.OneIn(6)) spec += Option(in, "timeout");
    spec += Spec(in, depth + 1) + ")";
  } else if (depth < 20 && in.OneIn(6)) {
    spec = "sharded(" + Spec(in, depth + 1) + ")";
  } else if (depth < 20 && in.OneIn(6)) {
    spec = "verify(" + Spec(in, depth + 1);
    spec += in.OneIn(2) ? ")" : std::string(", on_cpu=") + in.From(kOps) + ")";
  } else if (in.OneIn(4)) {
    spec = "cpu(";
    if (!in.OneIn(3)) spec += Option(in, "threads");
    if (in.OneIn(3)) spec += Option(in, "Simd");
    spec += ")";
  } else {
    spec = in.OneIn(4) ? in.From(kKinds) : "cpu";
  }
  return in.OneIn(12) ? spec + ":" + std::to_string(in.Int()) : spec;
}

// The other kinds beside the library load what a spec names, or use the
// network. A kind cannot be quoted or escaped.
bool NamesOtherKind(std::string spec) {
  for (char& c : spec) c = std::tolower(static_cast<unsigned char>(c));
  return std::ranges::any_of(
      std::array{"tpu", "cuda", "pjrt", "mpi"},
      [&](const char* kind) { return spec.find(kind) != std::string::npos; });
}

}  // namespace

void Fuzz(Choices& in) {
  std::string spec = Spec(in, 0);
  in.Garble(spec);
  if (NamesOtherKind(spec)) return;
  Device device;
  if (!Worked(api->device_open(spec.c_str(), device.out()))) return;

  if (std::strlen(device->name) < 1000) {
    Device again;
    Require(
        Worked(api->device_open(device->name, again.out())) && again == device,
        "a device's name opens that device");
  }
  // A timeout may end either copy.
  int32_t value = 7;
  Tensor x;
  if (Worked(api->from_host(nullptr, device.get(), kDtypeOf<int32_t>, {},
                            &value, x.out()))) {
    value = 0;
    Require(!Worked(api->to_host(nullptr, x.get(), &value, sizeof value)) ||
                value == 7,
            "a device gives back what it was given");
  }
}

}  // namespace tp::fuzz
