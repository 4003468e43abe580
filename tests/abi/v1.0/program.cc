// A program of 1.0 on the C++ layer. Its argument is the folder of the plugins
// of 1.0.

#include <cstdio>
#include <stdexcept>
#include <string>
#include <tensorplug/gradient.hpp>
#include <vector>

namespace {

void Expect(const tp::Tensor& tensor, const std::vector<float>& values) {
  if (tensor.ToVector<float>() != values) {
    throw std::runtime_error("did not expect " + tensor.ToString());
  }
}

void Run(const std::string& folder) {
  const tp::Device masked(tp::LoadPlugin(folder + "/tensorplug_masked.so"));
  const tp::Tensor x = tp::Tensor::FromVector<float>({1, 2}, {2}, masked);
  Expect((x * x - x + 2) / 2, {1, 2});
  Expect(tp::Op("sum")({x}, {0}), {3});
  Expect(tp::FromDlpack(tp::ToDlpack(x.To(tp::Device("cpu"))).release()),
         {1, 2});

  const tp::Device pair("parallel(cpu, masked)");
  Expect(tp::Unshard(tp::Shard(x, pair) * 3), {3, 6});
  Expect(tp::Unpack(tp::Pack({x, x * 2}, pair))[1], {2, 4});

  const tp::Body negate = [](const tp::Tensors& args) -> tp::Tensors {
    return {args[0] * -1};
  };
  tp::Variable total(x);
  const tp::Jit step([&](const tp::Tensors& args) -> tp::Tensors {
    total.AssignAdd(args[0]);
    return tp::HostCall(negate, {total.Read()}, {tp::TypeOf(*x.get())});
  });
  Expect(step({x})[0], {-2, -4});

  tp::Tape tape;
  tape.Watch(x);
  const tp::Tensor y = tape.Record(
      [&] { return x * x + tp::WithDerivative(negate, {x}, {x})[0]; });
  Expect(tape.Gradient({y}, {x})[0], {1, 3});
}

}  // namespace

int main(int argc, char** argv) {
  try {
    Run(argc == 2 ? argv[1] : "");
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
  std::puts("all is as in 1.0");
}
