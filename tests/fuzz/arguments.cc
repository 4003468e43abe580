#include "tests/fuzz/arguments.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>
#include <random>
#include <utility>

namespace tp::fuzz {
namespace {

constexpr double kReals[] = {0,     1,      -1,     0.5,      2.5, -0.0, 1e-300,
                             1e300, -1e300, 0x1p63, INFINITY, NAN, 1e-5, 1e10};
constexpr const char* kStrings[] = {"sum",      "mean",     "MAX",   "prod",
                                    "min",      "left",     "right", "reduced",
                                    "complete", "backward", "ortho", "forward",
                                    "",         "{}%s\xff", nullptr};

int64_t Count(Ints shape) {
  if (std::ranges::any_of(shape, [](int64_t dim) { return dim <= 0; }))
    return 0;
  int64_t count = 1;
  for (const int64_t dim : shape) count *= dim;
  return count;
}

// Another library's array, in exactly the memory that its elements span.
struct Producer {
  std::vector<uint8_t> memory;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;
  DLManagedTensorVersioned versioned;
  DLManagedTensor legacy;
};

const std::vector<Device>& Devices() {
  static const std::vector<Device> devices = {
      Device("cpu"),
      Device(),
      Device("parallel(cpu, cpu)"),
      Device("copyonly"),
      Device("cpu(simd=none)"),
      Device("parallel(cpu, parallel(cpu, cpu))"),
      Device("sharded(parallel(cpu, cpu, cpu))"),
      Device("sharded(parallel(parallel(cpu, cpu), parallel(cpu, cpu)))"),
      Device("verify(cpu)")};
  return devices;
}

}  // namespace

bool IsSmall(Ints shape) {
  double count = 1;
  for (const int64_t dim : shape) {
    if (dim == 0) return true;
    count *= std::abs(static_cast<double>(dim));
  }
  return count <= kMaxElements;
}

TpDevice* Arguments::AnyDevice() { return in_.From(Devices()).get(); }

DLDataType Arguments::Dtype() {
  DLDataType dtype = kDtypeOf<float>;
  if (in_.OneIn(64)) return {in_.Byte(), in_.Byte(), in_.OneIn(2)};
  if (in_.OneIn(2) && !api->dtype_at(in_.Below(24), &dtype)) {
    return kDtypeOf<int64_t>;
  }
  return dtype;
}

TpInts Arguments::Keep(std::vector<int64_t> list) {
  const std::vector<int64_t>& kept = lists_.emplace_front(std::move(list));
  return {kept.data(), kept.size()};
}

TpInts Arguments::Shape() {
  if (in_.OneIn(128)) return {nullptr, 2};
  std::vector<int64_t> shape(in_.Below(4));
  for (int64_t& dim : shape) dim = in_.OneIn(4) ? in_.Int() : 1 + in_.Below(4);
  // Only an empty tensor can be that long and still be computed on.
  if (in_.OneIn(5)) {
    shape.insert(shape.begin() + in_.Below(shape.size() + 1), in_.Large());
    if (!in_.OneIn(4)) {
      shape.insert(shape.begin() + in_.Below(shape.size() + 1), 0);
    }
  }
  if (in_.OneIn(32)) shape.resize(5 + in_.Below(62), 1);
  return Keep(std::move(shape));
}

TpCopy Arguments::Copy() {
  return static_cast<TpCopy>(in_.OneIn(3) ? in_.Below(4) : 0);
}

std::vector<uint8_t> Arguments::Elements(DLDataType dtype, int64_t count) {
  const size_t size = std::max(dtype.bits / 8, 1);
  std::vector<uint8_t> bytes(count * size);
  const uint8_t seed = in_.Byte();
  std::minstd_rand random(seed + 1);
  const bool tame = seed < 192;
  for (size_t at = 0; at < bytes.size(); at += size) {
    const auto store = [&](auto value) {
      std::memcpy(&bytes[at], &value, std::min(size, sizeof value));
    };
    const auto small = static_cast<int64_t>(random() % 4) - seed % 3;
    const double real = tame ? small : kReals[random() % std::size(kReals)];
    if (dtype.code == kDLBool) {
      store(small > 0);
    } else if (dtype == kDtypeOf<double>) {
      store(real);
    } else if (dtype == kDtypeOf<float> && tame) {
      store(static_cast<float>(real));
    } else if (tame) {
      store(small);
    } else {
      std::generate_n(&bytes[at], size, [&] { return random() >> 8; });
    }
  }
  return bytes;
}

Tensor Arguments::NewTensor(TpDevice* device, DLDataType dtype, TpInts shape) {
  const Ints dims(shape.data, shape.data != nullptr ? shape.size : 0);
  if (!IsSmall(dims)) return {};
  if (in_.OneIn(3)) return Import(device, dtype, dims);
  const std::vector<uint8_t> data = Elements(dtype, Count(dims));
  Tensor made;
  Worked(api->from_host(current_context, device, dtype, shape, data.data(),
                        made.out()));
  return made;
}

Tensor Arguments::Import(TpDevice* device, DLDataType dtype, Ints shape) {
  auto* producer = new Producer{.shape = {shape.begin(), shape.end()}};
  const int64_t size = std::max(dtype.bits / 8, 1);
  int64_t before = 0;
  int64_t span = Count(shape);
  if (!in_.OneIn(4)) {
    span = std::min<int64_t>(span, 1);
    for (const int64_t dim : shape) {
      // Any stride is legal on an axis that is never stepped along.
      const bool idle = span == 0 || dim == 1;
      const int64_t stride = idle ? in_.Int() : in_.Int() % 8;
      producer->strides.push_back(stride);
      if (idle) continue;
      span += std::abs(stride) * (dim - 1);
      before += std::max<int64_t>(-stride, 0) * (dim - 1);
    }
  }
  producer->memory = Elements(dtype, span);
  const size_t askew = span > 0 && in_.OneIn(8) ? 1 : 0;
  producer->memory.insert(producer->memory.begin(), askew, 0);
  DLTensor tensor = {.data = producer->memory.data(),
                     .device = {kDLCPU, 0},
                     .ndim = static_cast<int32_t>(shape.size()),
                     .dtype = dtype,
                     .shape = producer->shape.data(),
                     .strides = producer->strides.data(),
                     .byte_offset = askew + before * size};

  // Now and then one field is false. If the runtime accepts the struct even so,
  // nothing may read its elements.
  const size_t lie = in_.OneIn(8) ? in_.Below(7) : 7;
  if (lie == 0) tensor.data = nullptr;
  if (lie == 1) tensor.shape = nullptr;
  if (lie == 2) tensor.ndim = in_.OneIn(2) ? -1 : INT32_MAX;
  if (lie == 3) tensor.byte_offset = in_.Int();
  if (lie == 4) tensor.device = {static_cast<DLDeviceType>(in_.Below(24)), 1};
  for (int64_t& n : lie == 5 ? producer->strides : producer->shape) {
    if (lie == 5 || lie == 6) n = in_.Int();
  }
  if (lie != 7) device = nullptr;
  const TpCopy copy = lie != 7 ? TP_COPY_NEVER : Copy();

  const auto deleter = [](auto* self) {
    delete static_cast<Producer*>(self->manager_ctx);
  };
  producer->legacy = {tensor, producer, deleter};
  producer->versioned = {{in_.OneIn(32) ? 2U : 1U, in_.Byte()},
                         producer,
                         deleter,
                         in_.OneIn(4) ? in_.Byte() : 0U,
                         tensor};
  // Under a trace an import is copied, unless that is forbidden.
  Tensor made;
  Worked(in_.OneIn(4)
             ? api->from_dlpack_legacy(current_context, &producer->legacy,
                                       device, copy, made.out())
             : api->from_dlpack(current_context, &producer->versioned, device,
                                copy, made.out()));
  return lie == 7 ? made : Tensor();
}

Tensor Arguments::Scalar() {
  if (in_.OneIn(2)) return in_.From(kReals);
  if (in_.OneIn(4)) return in_.OneIn(2);
  if (in_.OneIn(4)) return static_cast<uint64_t>(in_.Int());
  return in_.Int();
}

const TpOp* Arguments::AnyOp() {
  static const size_t count = [] {
    Devices();  // They register ops.
    size_t found = 0;
    while (api->op_at(found) != nullptr) ++found;
    return found;
  }();
  return api->op_at(in_.Below(count));
}

const TpSample* Arguments::AnySample(const TpOp& op) {
  size_t count = 0;
  while (api->op_sample(&op, count) != nullptr) ++count;
  if (count == 0 || in_.OneIn(4)) return nullptr;
  return api->op_sample(&op, in_.Below(std::min<size_t>(count, 256)));
}

TpAttr Arguments::AnyAttr(TpKind kind) {
  if (in_.OneIn(24)) kind = static_cast<TpKind>(in_.Below(20));
  if (kind == TP_NUMBER) kind = in_.OneIn(2) ? TP_FLOAT : TP_INT;
  switch (kind) {
    case TP_FLOAT:
      return Attr(in_.From(kReals));
    case TP_DTYPE:
      return Attr(Dtype());
    case TP_STRING:
      return Attr(in_.From(kStrings));
    case TP_INTS: {
      if (in_.OneIn(3)) return {TP_INTS, {.ints = Shape()}};
      std::vector<int64_t> list(in_.Below(4));
      for (int64_t& item : list) item = in_.Int();
      return {TP_INTS, {.ints = Keep(std::move(list))}};
    }
    default:
      return {kind, {.i = in_.Int()}};
  }
}

std::vector<TpAttr> Arguments::Attrs(const TpOp& op, const TpSample* sample) {
  std::vector<TpAttr> attrs;
  for (const TpParam* param : std::span(op.params, op.num_params)) {
    if (param->kind >= TP_OPERAND) continue;
    const bool optional = (param->flags & TP_PARAM_OPTIONAL) != 0;
    if (in_.OneIn(3) || (sample == nullptr && !optional)) {
      attrs.push_back(AnyAttr(param->kind));
    } else {
      attrs.push_back(sample != nullptr ? sample->attrs[attrs.size()] : Attr());
    }
  }
  if (in_.OneIn(64)) attrs.resize(in_.Below(8));
  return attrs;
}

Tensors Arguments::Inputs(const TpOp& op, const TpSample* sample,
                          TpDevice* device, const Tensors& pool) {
  std::vector<TpKind> kinds;
  for (const TpParam* param : std::span(op.params, op.num_params)) {
    if (param->kind < TP_OPERAND) continue;
    kinds.resize(kinds.size() + (param->kind == TP_OPERANDS ? in_.Below(4) : 1),
                 param->kind);
  }
  const DLDataType operands = Dtype();
  Tensors inputs;
  for (const TpKind kind : kinds) {
    const DLDataType dtype = in_.OneIn(12)        ? Dtype()
                             : kind == TP_MASK    ? kDtypeOf<bool>
                             : kind == TP_BYTES   ? kDtypeOf<uint8_t>
                             : kind == TP_INDICES ? kDtypeOf<int64_t>
                                                  : operands;
    if (!pool.empty() && in_.OneIn(inputs.empty() ? 2 : 4)) {
      inputs.push_back(in_.From(pool));
      device = inputs.back()->device;
    } else if (in_.OneIn(12)) {
      inputs.push_back(in_.OneIn(4) ? Tensor() : Scalar());
    } else if (sample == nullptr || inputs.size() >= sample->num_inputs) {
      inputs.push_back(NewTensor(device, dtype, Shape()));
    } else if (const TpAttr& shape = sample->shapes[inputs.size()];
               shape.kind == TP_INTS) {
      inputs.push_back(NewTensor(device, dtype, shape.ints));
    } else {
      inputs.emplace_back();
    }
  }
  if (in_.OneIn(64)) inputs.resize(in_.Below(8));
  return inputs;
}

AnyCall Arguments::Call(const TpOp& op, TpDevice* device, const Tensors& pool) {
  const TpSample* sample = AnySample(op);
  Tensors inputs = Inputs(op, sample, device, pool);
  std::vector<TpAttr> attrs = Attrs(op, sample);
  Tensors results(in_.OneIn(64) ? in_.Below(4) : op.num_results);
  const TpCall call = {
      .struct_size =
          in_.OneIn(64) ? in_.Below(sizeof call / 8) * 8 : sizeof call,
      .op = &op,
      .device = inputs.empty() || in_.OneIn(16) ? device : nullptr,
      .inputs = Lend(inputs).data,
      .num_inputs = inputs.size(),
      .attrs = attrs.data(),
      .num_attrs = attrs.size(),
      .results = Out(results),
      .num_results = results.size(),
      .donated = in_.Byte()};
  return {std::move(inputs), std::move(attrs), std::move(results), call};
}

Tensors Arguments::Run(const TpOp& op, TpDevice* device, const Tensors& pool) {
  const AnyCall any = Call(op, device, pool);
  return Worked(api->run(current_context, &any.call)) ? any.results : Tensors();
}

}  // namespace tp::fuzz
