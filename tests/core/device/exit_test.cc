// Returns from main with tensors in globals and work still going on. The test
// is that the process ends, with status 0.

#include <latch>
#include <thread>

#include "tensorplug/runtime.hpp"

namespace {

tp::Tensor on_cpu;
tp::Tensor on_parallel;
std::latch working(1);

}  // namespace

int main() try {
  const tp::Op ones("ones");
  const std::vector<int64_t> shape = {256, 256};
  on_cpu = ones({}, {shape});
  on_parallel = ones({}, {shape}, tp::Device("parallel(cpu, cpu)"));
  std::thread([a = on_cpu, b = on_parallel, matmul = tp::Op("matmul")] {
    for (bool first = true;; first = false) {
      matmul({a, a});
      matmul({b, b});
      if (first) working.count_down();
    }
  }).detach();
  working.wait();
  return 0;
} catch (const std::exception&) {
  return 1;
}
