// Fuzzes series of C calls, each of which may use the results of those before
// it: eagerly, under traces and under tapes.

#include <algorithm>
#include <cstring>
#include <memory>
#include <string>
#include <vector>

#include "tests/fuzz/arguments.h"

namespace tp::fuzz {
namespace {

using Recorder = std::unique_ptr<TpRecorder, void (*)(TpRecorder*)>;

// Reads each element, as a consumer would.
void Consume(const DLTensor& tensor, int32_t axis, const uint8_t* at) {
  const int64_t size = tensor.dtype.bits / 8;
  if (axis == tensor.ndim) {
    [[maybe_unused]] volatile uint8_t sink = at[0] + at[size - 1];
    return;
  }
  for (int64_t i = 0; i < tensor.shape[axis]; ++i) {
    Consume(tensor, axis + 1,
            i == 0 ? at : at + i * tensor.strides[axis] * size);
  }
}

// Unpacking also has the runtime check the parts against the whole.
bool HasSmallParts(const Tensor& tensor) {
  if (!IsSmall(tensor.shape())) return false;
  Tensors parts(tensor->device->num_components);
  if (tensor->device->hooks->unpack == nullptr ||
      (tensor->flags & TP_TENSOR_TRACED) != 0) {
    return true;
  }
  return Worked(api->unpack(nullptr, tensor.get(), Out(parts), parts.size())) &&
         std::ranges::all_of(parts, HasSmallParts);
}

class Session {
 public:
  explicit Session(Choices& in) : in_(in), any_(in) {}

  void Steps(size_t count) {
    static constexpr void (Session::* kSteps[])() = {
        &Session::Run,     &Session::Run,    &Session::Run,  &Session::Run,
        &Session::Run,     &Session::Run,    &Session::Run,  &Session::Make,
        &Session::Move,    &Session::Join,   &Session::Read, &Session::Export,
        &Session::Store,   &Session::Trace,  &Session::Tape, &Session::Split,
        &Session::Mutable, &Session::Mutable};
    while (count-- > 0 && !in_.empty()) (this->*in_.From(kSteps))();
  }

 private:
  const TpTensor* AnyTensor() {
    if (pool_.empty()) Make();
    return pool_.empty() ? nullptr : in_.From(pool_).get();
  }

  Tensors SomeTensors() {
    Tensors some;
    for (size_t n = 1 + in_.Below(3); n-- > 0;) some.emplace_back(AnyTensor());
    return some;
  }

  void Keep(const Tensor& tensor) {
    if (tensor && HasSmallParts(tensor)) pool_.push_back(tensor);
  }

  template <typename Function, typename... Args>
  void KeepResult(Function function, Args... args) {
    Tensor result;
    if (Worked(function(current_context, args..., result.out()))) Keep(result);
  }

  void Make() {
    TpDevice* device = any_.AnyDevice();
    const DLDataType dtype = any_.Dtype();
    Keep(any_.NewTensor(device, dtype, any_.Shape()));
  }

  void Run() {
    const TpOp& op = *any_.AnyOp();
    for (const Tensor& result : any_.Run(op, any_.AnyDevice(), pool_)) {
      // Its values are unspecified, so a bool's may be illegal.
      if (std::strncmp(op.name, "empty", 5) != 0) Keep(result);
    }
  }

  void Move() {
    const TpTensor* tensor = AnyTensor();
    TpDevice* device = any_.AnyDevice();
    KeepResult(api->transfer, tensor, device, any_.Copy());
  }

  void Mutable() {
    const TpTensor* tensor = AnyTensor();
    api->stamp(tensor);
    if (in_.OneIn(8)) {
      Tensor constant;
      if (Worked(api->promise_constant(tensor, constant.out()))) Keep(constant);
    } else if (in_.OneIn(8)) {
      Tensor guarded;
      if (Worked(api->protect_import(tensor, in_.Below(4), guarded.out()))) {
        Keep(guarded);
      }
    } else if (in_.OneIn(4)) {
      KeepResult(api->mirror, tensor);
    } else {
      KeepResult(api->make_mutable, tensor);
    }
  }

  void Split() {
    const TpTensor* tensor = AnyTensor();
    if (in_.OneIn(3)) {
      Tensors parts(1 + in_.Below(in_.OneIn(16) ? 3 : 2));
      if (Worked(
              api->unpack(current_context, tensor, Out(parts), parts.size()))) {
        for (const Tensor& part : parts) Keep(part);
      }
      return;
    }
    TpDevice* device = any_.AnyDevice();
    const int64_t axis = in_.OneIn(2) ? in_.Int() : 0;
    if (in_.OneIn(2)) return KeepResult(api->shard, tensor, device, axis);
    KeepResult(api->shard_level, tensor, device, axis, in_.Int());
  }

  void Join() {
    const Tensors parts = SomeTensors();
    if (in_.OneIn(2)) {
      KeepResult(api->unshard, parts[0].get(), in_.Int());
    } else {
      KeepResult(api->pack, any_.AnyDevice(), Lend(parts).data, parts.size());
    }
  }

  void Read() {
    const TpTensor* tensor = AnyTensor();
    std::string text;
    Worked(api->print(current_context, tensor,
                      static_cast<TpPrint>(in_.Below(4)), SinkTo(text)));
    const bool known = tensor != nullptr && IsSmall(ShapeOf(*tensor)) &&
                       tp_num_elements(tensor) >= 0;
    std::vector<uint8_t> bytes(known && !in_.OneIn(16) ? tp_num_bytes(tensor)
                                                       : in_.Byte());
    Worked(api->to_host(current_context, tensor, bytes.data(), bytes.size()));
  }

  template <typename Managed, typename To, typename From>
  void RoundTrip(To to, From from) {
    const TpTensor* tensor = AnyTensor();
    TpExport how = {sizeof how, any_.Copy(), {}, in_.Int()};
    if (in_.OneIn(2)) how.device = {kDLCPU, 0};
    if (in_.OneIn(8))
      how.device = {static_cast<DLDeviceType>(in_.Below(24)), 0};
    Managed* managed = nullptr;
    if (!Worked(to(current_context, tensor, &how, &managed))) return;
    DLTensor& out = managed->dl_tensor;
    Require(std::ranges::equal(Ints(out.shape, out.ndim), ShapeOf(*tensor)),
            "an export has the tensor's shape");
    if (tp_num_elements(tensor) > 0) {
      Consume(out, 0, static_cast<uint8_t*>(out.data) + out.byte_offset);
    }
    // Its holder is free to narrow it.
    if (out.ndim > 0 && in_.OneIn(3)) out.shape[0] /= 2;
    TpDevice* device = any_.AnyDevice();
    KeepResult(from, managed, device, any_.Copy());
  }

  void Export() {
    if (in_.OneIn(3)) {
      RoundTrip<DLManagedTensor>(api->to_dlpack_legacy,
                                 api->from_dlpack_legacy);
    } else {
      RoundTrip<DLManagedTensorVersioned>(api->to_dlpack, api->from_dlpack);
    }
  }

  void Store() {
    if (variable_ == nullptr) {
      TpVariable* made = nullptr;
      Worked(api->variable_new(current_context, AnyTensor(), &made));
      variable_.reset(made);
    }
    const TpTensor* value = AnyTensor();
    Worked(api->variable_assign(current_context, variable_.get(), value,
                                in_.OneIn(2)));
    KeepResult(api->variable_read, variable_.get());
  }

  void StepsUnder(const TpContext& context) {
    const ContextScope scope(&context);
    if (++depth_ < 4) Steps(1 + in_.Below(5));
    --depth_;
  }

  void Trace() {
    Tensors given = SomeTensors();
    std::vector<TpType> types;
    for (const Tensor& x : given) {
      types.push_back(x && !in_.OneIn(4)
                          ? TypeOf(*x.get())
                          : TpType{any_.AnyDevice(), any_.Dtype(), in_.Byte(),
                                   any_.Shape()});
    }
    TpContext child = {.struct_size = sizeof child, .parent = current_context};
    Tensors args(types.size());
    if (!Worked(api->trace_begin(types.data(), types.size(), {},
                                 &child.recorder, Out(args)))) {
      return;
    }
    const Recorder trace(child.recorder, api->recorder_free);
    // A traced tensor that escapes must be refused, but tests little else.
    const size_t outer = pool_.size();
    pool_.insert(pool_.end(), args.begin(), args.end());
    StepsUnder(child);
    const Tensor last = pool_.back();
    Tensors results = SomeTensors();
    results.push_back(last);
    pool_.resize(outer);
    if (in_.OneIn(16)) Keep(last);

    TpFunction* function = nullptr;
    std::vector<int32_t> replaces(results.size(), TP_NO_VALUE);
    replaces.back() = static_cast<int32_t>(in_.Int());
    if (!Worked(in_.OneIn(4)
                    ? api->trace_end_piece(&child, trace.get(), Lend(results),
                                           replaces.data(), &function)
                    : api->trace_end(&child, trace.get(), Lend(results),
                                     &function))) {
      return;
    }
    if (in_.OneIn(3)) Cache(function, given);
    if (in_.OneIn(3)) {
      Worked(api->function_plan(current_context, function,
                                Lend(in_.OneIn(8) ? SomeTensors() : given)));
    }
    std::string text;
    const auto stage = static_cast<TpStage>(in_.Below(5));
    Worked(api->function_text(current_context, function, stage,
                              static_cast<TpFormat>(in_.OneIn(4)),
                              SinkTo(text)));
    Tensors made(results.size());
    if (Worked(api->function_call(current_context, function, Lend(given),
                                  Out(made), made.size()))) {
      for (const Tensor& result : made) Keep(result);
    }
    api->function_free(function);
  }

  // Also runs steps in place of the body of the function that it finds.
  void Cache(TpFunction* function, const Tensors& args) {
    if (cache_ == nullptr) {
      TpCache* made = nullptr;
      Worked(api->cache_new(in_.Below(3), &made));
      cache_.reset(made);
    }
    intptr_t dropped = 0;
    Worked(api->cache_add(current_context, cache_.get(),
                          in_.OneIn(4) ? any_.Shape() : TpInts{}, Lend(args),
                          function, in_.Int(), &dropped));
    TpLookup found{};
    Worked(api->cache_find(current_context, cache_.get(), {},
                           Lend(in_.OneIn(4) ? SomeTensors() : args), &found));
    const auto body = [](void* self) -> TpError* {
      static_cast<Session*>(self)->StepsUnder(*current_context);
      return nullptr;
    };
    Worked(api->function_run_body(current_context, found.function, body, this));
    api->function_free(found.function);
  }

  void Miss(TpRecorder* tape) {
    const Tensors inputs = SomeTensors();
    const Tensors results = SomeTensors();
    const TpMissedCall call = {
        .struct_size = in_.OneIn(16) ? in_.Below(8) * 8 : sizeof call,
        .op = in_.OneIn(4) ? nullptr : any_.AnyOp(),
        .variable = in_.OneIn(4) ? variable_.get() : nullptr,
        .inputs = Lend(inputs),
        .results = Lend(results)};
    Worked(api->tape_missed(tape, &call));
  }

  void Tape() {
    TpContext child = {.struct_size = sizeof child, .parent = current_context};
    const uint32_t flags = in_.Below(6);
    if (!Worked(api->tape_new(flags, &child.recorder))) return;
    const Recorder tape(child.recorder, api->recorder_free);
    const bool forward = flags == TP_TAPE_FORWARD;
    const Tensors sources = SomeTensors();
    for (const Tensor& source : sources) {
      const TpTensor* tangent = in_.OneIn(8) ? AnyTensor()
                                : forward    ? source.get()
                                             : nullptr;
      Worked(
          api->tape_watch(current_context, tape.get(), source.get(), tangent));
    }
    StepsUnder(child);
    if (in_.OneIn(4)) Miss(tape.get());
    api->tape_tracks(&child, AnyTensor());
    const TpTensor* target = pool_.empty() ? nullptr : pool_.back().get();
    if (forward) return KeepResult(api->tape_tangent, tape.get(), target);
    const TpTensor* seed = in_.OneIn(4) ? AnyTensor() : nullptr;
    Tensors results(sources.size());
    const TpGradient request = {.struct_size = sizeof request,
                                .targets = {&target, 1},
                                .seeds = &seed,
                                .sources = Lend(sources),
                                .results = Out(results)};
    if (Worked(api->tape_gradient(current_context, tape.get(), &request))) {
      for (const Tensor& result : results) Keep(result);
    }
  }

  Choices& in_;
  Arguments any_;
  Tensors pool_;
  std::unique_ptr<TpVariable, void (*)(TpVariable*)> variable_{
      nullptr, api->variable_release};
  std::unique_ptr<TpCache, void (*)(TpCache*)> cache_{nullptr, api->cache_free};
  int depth_ = 0;
};

}  // namespace

void Fuzz(Choices& in) {
  const TpContext context = {.struct_size = sizeof context, .threads = 1};
  const ContextScope scope(&context);
  Session(in).Steps(16);
}

}  // namespace tp::fuzz
