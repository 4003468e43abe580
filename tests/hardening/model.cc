#include "tests/hardening/model.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <numeric>
#include <span>
#include <string>

namespace tp::hardening {
namespace {

using Values = std::vector<float>;

constexpr int64_t kIn = 3;
constexpr int64_t kOut = 2;
constexpr float kRate = 1.0F / 64;
constexpr size_t kProgramsKept = 4;

void Expect(std::span<const float> actual, const Values& expected) {
  const auto close = [](float a, float b) {
    return std::abs(a - b) <= 1e-4F * (1 + std::abs(b));
  };
  if (!std::ranges::equal(actual, expected, close)) throw WrongValues();
}

void Expect(const Tensor& actual, const Values& expected) {
  Expect(actual.ToVector<float>(), expected);
}

Values Forward(const Values& x, const Values& w) {
  Values y(x.size() / kIn * kOut);
  for (size_t i = 0; i < y.size(); ++i) {
    for (size_t k = 0; k < kIn; ++k) {
      y[i] += x[i / kOut * kIn + k] * w[k * kOut + i % kOut];
    }
    y[i] = std::tanh(y[i]);
  }
  return y;
}

// Of the sum of Forward, with respect to `w`.
Values Gradient(const Values& x, const Values& w) {
  const Values y = Forward(x, w);
  Values gradient(w.size());
  for (size_t i = 0; i < y.size(); ++i) {
    for (size_t k = 0; k < kIn; ++k) {
      gradient[k * kOut + i % kOut] +=
          x[i / kOut * kIn + k] * (1 - y[i] * y[i]);
    }
  }
  return gradient;
}

float Sum(const Values& values) {
  return std::accumulate(values.begin(), values.end(), 0.0F);
}

Tensor Forward(const Tensor& x, const Tensor& w) {
  return Op("tanh")({Op("matmul")({x, w})});
}

Tensor Sum(const Tensor& x) { return Op("sum")({x}); }

// Another library's array, which counts as a leak until it is deleted.
struct Foreign : DLManagedTensorVersioned {
  Foreign(Values given, int64_t columns)
      : DLManagedTensorVersioned{},
        values(std::move(given)),
        shape{std::ssize(values) / columns, columns} {
    version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
    deleter = [](DLManagedTensorVersioned* self) {
      delete static_cast<Foreign*>(self);
    };
    dl_tensor = {.data = values.data(),
                 .device = {kDLCPU, 0},
                 .ndim = 2,
                 .dtype = kDtypeOf<float>,
                 .shape = shape.data()};
  }

  Values values;
  std::array<int64_t, 2> shape;
};

}  // namespace

const Device& Model::device() {
  if (device_.get() == nullptr) device_ = Device(spec_);
  return device_;
}

Values Model::Inputs() const {
  Values x(rows * kIn);
  for (size_t i = 0; i < x.size(); ++i)
    x[i] = static_cast<float>(i % 7) / 4 - 1;
  return x;
}

Tensor Model::OnDevice(const Values& values, int64_t columns) {
  return Tensor::FromVector(values, {std::ssize(values) / columns, columns},
                            device());
}

Variable& Model::CheckedVariable() {
  if (!variable_) return variable_.emplace(OnDevice(weights_, kOut));
  Variable& variable = *variable_;
  Tensor value;
  if (TpError* error =
          api->variable_read(current_context, variable.get(), value.out())) {
    if (error->code != TP_DATA_LOSS) Check(error);
    api->error_free(error);
    variable.Assign(OnDevice(weights_, kOut));
  } else {
    Expect(value, weights_);
  }
  return variable;
}

void Model::Eager() {
  const Device& home = device();
  const Tensor x = FromDlpack(new Foreign(Inputs(), kIn), home);
  const Tensor y = Forward(x, OnDevice(weights_, kOut));
  Check(api->wait(current_context, nullptr, y.get()));
  TpMemory memory = {.struct_size = sizeof memory};
  Check(api->device_memory(home.get(), &memory));
  y.ToString();

  const TpExport how = {.struct_size = sizeof how, .device = {kDLCPU, 0}};
  const DlpackPtr out = ToDlpack(y, &how);
  const Values expected = Forward(Inputs(), weights_);
  Expect({static_cast<float*>(out->dl_tensor.data), expected.size()}, expected);
  Expect(Op("mean")({y.To(Device("cpu")).To(home, TP_COPY_ALWAYS)}),
         {Sum(expected) / static_cast<float>(expected.size())});
}

void Model::Jitted() {
  Variable& w = CheckedVariable();
  if (!step_) {
    const auto body = [&w](const Tensors& args) -> Tensors {
      const Tensor y = Forward(args[0], w.Read());
      w.Assign(w.Read() * -1);
      return {y};
    };
    step_.emplace(body, kProgramsKept);
  }
  const Values expected = Forward(Inputs(), weights_);
  const Tensor y = (*step_)({OnDevice(Inputs(), kIn)})[0];
  for (float& weight : weights_) weight = -weight;
  Expect(y, expected);
  w.AssignAdd(Tensor(kRate));
  for (float& weight : weights_) weight += kRate;
  CheckedVariable();
}

void Model::Gradients() {
  const Tensor x = OnDevice(Inputs(), kIn);
  const Tensor w = OnDevice(weights_, kOut);
  const Values expected = Gradient(Inputs(), weights_);
  const Jit compiled([](const Tensors& args) -> Tensors {
    return {Sum(Forward(args[0], args[1]))};
  });
  Tape around;
  around.Watch(w);
  const Tensors one_step = around.Record([&] { return compiled({x, w}); });
  Expect(around.Gradient(one_step, {w})[0], expected);
  Tape reverse;
  reverse.Watch(w);
  const Tensor loss = reverse.Record([&] { return Sum(Forward(x, w)); });
  Expect(reverse.Gradient({loss}, {w})[0], expected);

  Tape forward(TP_TAPE_FORWARD);
  forward.Watch(w, OnDevice(Values(weights_.size(), 1), kOut));
  const Tensor product = forward.Record([&] { return w * w; });
  Values doubled = weights_;
  for (float& weight : doubled) weight *= 2;
  Expect(forward.Tangent(product), doubled);
}

void Model::Training() {
  Variable& w = CheckedVariable();
  if (!training_) {
    const auto body = [&w](const Tensors& args) -> Tensors {
      const auto first = [](const Tensors& given) { return Tensors{given[0]}; };
      const Tensors x = HostCall(first, args, {TypeOf(*args[0].get())});
      Tape tape;
      const Tensor loss = tape.Record([&] {
        const Tensors y = {Forward(x[0], w.Read())};
        return Sum(WithDerivative(first, y, y)[0]);
      });
      w.AssignAdd(tape.Gradient({loss}, {}, {w.get()})[0] * -kRate);
      return {loss};
    };
    training_.emplace(body, kProgramsKept);
  }
  const Values expected = {Sum(Forward(Inputs(), weights_))};
  const Values gradient = Gradient(Inputs(), weights_);
  const Tensor loss = (*training_)({OnDevice(Inputs(), kIn)})[0];
  for (size_t i = 0; i < gradient.size(); ++i) {
    weights_[i] -= kRate * gradient[i];
  }
  Expect(loss, expected);
  CheckedVariable();
}

void Model::Writes() {
  const Tensor w = OnDevice({1, 2, 3, 4}, 2).Mutable();
  const Tensor column = Op("select")({w}, {1, 0});
  const Jit total([&](const Tensors&) -> Tensors { return {Sum(column)}; });
  Expect(total({})[0], {4});
  Op("assign")({Op("matrix_transpose")({w}), 5}, {0, 1, 1});
  Expect(total({})[0], {10});

  Tape tape;
  tape.Watch(w);
  const Tensor loss = tape.Record([&] {
    const Tensor row = Op("select")({w}, {0, 0});
    Op("assign")({row, row * row});
    return Sum(w) + Sum(row);
  });
  Expect(tape.Gradient({loss}, {w})[0], {20, 8, 1, 1});
  const Tensor last = Tensor::FromVector<int64_t>({-1}, {1}, device());
  Op("assign_at")({w, last, 7}, {0, 2});
  Expect(w, {25, 4, 5, 7});
  Expect(total({})[0], {30});

  Tensor on_host;
  Check(api->mirror(current_context, column.get(), on_host.out()));
  if ((on_host->flags & TP_TENSOR_READ_ONLY) != 0) return;
  Op("assign")({on_host, 3});
  Expect(total({})[0], {6});
}

void Model::Parts() {
  const Tensor whole = Tensor::FromVector(Inputs(), {rows, kIn}, Device("cpu"));
  Tensor y = Forward(Shard(whole, device()), OnDevice(weights_, kOut));
  if (device()->hooks->pack != nullptr) y = Pack(Unpack(y), device());
  const Values expected = Forward(Inputs(), weights_);
  Expect(Unshard(y), expected);
  Expect(Op("all_reduce")({Sum(y)}), {Sum(expected)});
  const Jit gather([](const Tensors& args) -> Tensors {
    return {Op("all_gather")({Op("positive")(args)})};
  });
  Expect(gather({y})[0], expected);
  gather.Ir({TypeOf(*y.get())}, TP_STAGE_DEVICE);
}

void Model::FrontEnd() {
  const Device& home = device();
  const Tensor lent = FromDlpack(new Foreign(Inputs(), kIn), home);
  Tensor guarded;
  Check(
      api->protect_import(lent.get(), TP_TENSOR_COPY_ON_WRITE, guarded.out()));
  Tensor x;
  Check(api->promise_constant(guarded.get(), x.out()));
  const Tensor w = OnDevice(weights_, kOut);
  const Tensor unseen = Op("copy")({w});

  TpContext taped = {.struct_size = sizeof taped};
  Check(api->tape_new(0, &taped.recorder));
  const std::unique_ptr<TpRecorder, void (*)(TpRecorder*)> tape(
      taped.recorder, api->recorder_free);
  Check(api->tape_watch(nullptr, tape.get(), w.get(), nullptr));
  const TpMissedCall missed = {.struct_size = sizeof missed,
                               .op = Op("copy").get(),
                               .inputs = Lend({&w, 1}),
                               .results = Lend({&unseen, 1})};
  Check(api->tape_missed(tape.get(), &missed));
  if (api->tape_tracks(&taped, unseen.get()) == TP_UNTRACKED) {
    throw WrongValues();
  }
  Expect(Forward(x, unseen), Forward(Inputs(), weights_));
}

void Model::Profiled() {
  const Device& home = device();
  Check(api->profile_start());
  // A profile that cannot be written must stop all the same.
  const std::unique_ptr<const TpRuntime, void (*)(const TpRuntime*)> stop(
      api, [](const TpRuntime*) { api->error_free(api->profile_stop({})); });
  Jitted();
  Check(api->profile_fallback(
      "aten::erfcx", home.get(), "float32 [2]",
      [](void*) -> TpError* { return nullptr; }, nullptr));
  Check(api->profile_table({}));
}

void Model::SplitOps() {
  const Tensor x = Shard(OnDevice(Inputs(), kIn), device(), 0);
  const Tensor w = OnDevice(weights_, kOut);
  const Values expected = Forward(Inputs(), weights_);
  // An exchange, and then a pending sum.
  Tensor by_columns;
  Check(api->shard_level(current_context, x.get(), device().get(), 1, 0,
                         by_columns.out()));
  Expect(Forward(by_columns, Shard(w, device(), 0)), expected);
  by_columns.ToString();
  Expect(Shard(Unpack(x)[0], device(), 0), Inputs());

  const Tensor line =
      Shard(Tensor::FromVector<float>({3, 1, 2, 5, 4}, {5}, Device("cpu")),
            device(), 0);
  const Tensor places = Tensor::FromVector<int64_t>({4, 0}, {2}, device());
  Expect(Op("take")({line, places}, {0}), {4, 3});
  // The cuts of the two slices differ, and must be moved.
  Expect(Op("slice")({line}, {0, 3, 1}) + Op("slice")({line}, {2, 5, 1}),
         {5, 6, 6});
  Expect(Op("update")({line, 0}, {1, 4, 1}), {3, 0, 0, 0, 4});
  Expect(Op("sort")({line}), {1, 2, 3, 4, 5});  // A gather.
  Expect(Sum(Op("nn.softmax")({line})), {1});   // A decomposition.
}

void Model::SplitStep() {
  if (!variable_) variable_.emplace(Shard(OnDevice(weights_, kOut), device()));
  Variable& w = CheckedVariable();
  const Tensor x = Shard(OnDevice(Inputs(), kIn), device(), 1);
  const TpType type = TypeOf(*x.get());
  TpContext tracing = {.struct_size = sizeof tracing};
  Tensors values(1);
  Check(api->trace_begin(&type, 1, {}, &tracing.recorder, Out(values)));
  const std::unique_ptr<TpRecorder, void (*)(TpRecorder*)> trace(
      tracing.recorder, api->recorder_free);
  {
    const ContextScope scope(&tracing);
    values[0] = Forward(values[0], w.Read());
    w.Assign(w.Read() * -1);
  }
  TpFunction* function = nullptr;
  Check(api->trace_end(&tracing, trace.get(), Lend(values), &function));
  const std::unique_ptr<TpFunction, void (*)(TpFunction*)> step(
      function, api->function_free);

  Check(api->function_plan(nullptr, step.get(), Lend({&x, 1})));
  std::string text;
  Check(api->function_text(nullptr, step.get(), TP_STAGE_DEVICE, TP_FORMAT_TEXT,
                           SinkTo(text)));
  const Values expected = Forward(Inputs(), weights_);
  Tensor y;
  Check(api->function_call(nullptr, step.get(), Lend({&x, 1}), y.out(), 1));
  for (float& weight : weights_) weight = -weight;
  Expect(y, expected);
  CheckedVariable();
}

// Every operand is ones, so each result is a count of terms.
void Model::Layers() {
  const auto ones = [&](const std::vector<int64_t>& shape,
                        DLDataType dtype = kDtypeOf<float>) {
    return Op("ones")({}, {Ints(shape), dtype}, device());
  };
  const Tensor w = ones({2, 1, 2});
  const auto pooled = [&](const Tensors& args) -> Tensors {
    return {Op("nn.max_pool")({Op("nn.conv")({args[0], w})}, {2})};
  };
  const Tensors image = {ones({1, 1, 3})};
  Expect(pooled(image)[0], {2, 2});
  Expect(Jit(pooled)(image)[0], {2, 2});

  const Tensor bytes = ones({1, 32}, kDtypeOf<uint8_t>);
  const Tensor one = ones({1, 1});
  for (const int64_t count : {1, 7}) {
    Expect(Op("nn.quantized_matmul")({ones({count, 32}), bytes, one, one}, {8}),
           Values(count, 64));
  }
  const Tensor sum =
      Op("wide_matmul")({bytes, Op("matrix_transpose")({bytes})});
  Expect(Op("astype")({sum}, {kDtypeOf<float>}), {32});

  const Tensor& x = image[0];
  Tape tape;
  tape.Watch(x);
  const Tensor loss =
      tape.Record([&] { return Sum(Op("nn.attention")({x, x, x})); });
  Expect(tape.Gradient({loss}, {x})[0], {1, 1, 1});
}

void Model::Large() {
  constexpr int64_t kCount = 600'000;
  const Tensor ones = Op("ones")({}, {kCount, kDtypeOf<float>}, device());
  Expect(Sum(ones + ones), {2 * kCount});
}

void AddFixtures() {
  for (const char* folder :
       {TESTS_FOLDER "/fixtures", TESTS_FOLDER "/hardening"}) {
    Check(api->plugin_add_dir(folder));
  }
  api->warning_redirect({[](void*, const char*) {}});
}

}  // namespace tp::hardening
