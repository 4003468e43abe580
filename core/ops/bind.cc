// Binding a call: the checks and defaults that are applied once, before any
// device sees it.

#include <absl/strings/str_join.h>

#include "core/device/registry.h"
#include "core/ops/call.h"
#include "core/ops/narrowing.h"

namespace tensorplug {
namespace {

Status BindInputs(Call& call) {
  const Signature& signature = call.op->signature;
  if (signature.variadic) {
    if (call.inputs.empty()) return Invalid("needs at least one tensor");
  } else if (call.inputs.size() > signature.inputs.size()) {
    return Invalid("takes {} input{}, not {}", signature.inputs.size(),
                   signature.inputs.size() == 1 ? "" : "s", call.inputs.size());
  } else if (call.inputs.size() < signature.inputs.size()) {
    call.inputs.resize(signature.inputs.size());
  }
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const TpParam& param = call.op->input_param(i);
    const TpTensor* input = call.inputs[i];
    if (input == nullptr) {
      if ((param.flags & TP_PARAM_OPTIONAL) != 0) continue;
      return Invalid("input {} is missing", param.name);
    }
    if (param.kind <= TP_OPERANDS) continue;
    // An additive mask, read as true and false, would attend to just the wrong
    // keys; hence no conversion.
    const bool is_index = param.kind == TP_INDICES;
    if (is_index ? CategoryOf(input->dtype) != kIntegers
                 : input->dtype != DtypeOfKind(param.kind)) {
      return Fail(TP_UNIMPLEMENTED, "{} must be {}, not {}", param.name,
                  is_index ? "integers" : DtypeName(DtypeOfKind(param.kind)),
                  DtypeName(input->dtype));
    }
  }
  return OkStatus();
}

Status BindAttr(Call& call, const TpParam& param) {
  TpAttr& attr = call.attrs[param.position];
  if (attr.kind == TP_NONE) {
    if ((param.flags & TP_PARAM_OPTIONAL) == 0) {
      return Invalid("attribute {} is missing", param.name);
    }
    attr = param.default_value;
    if (attr.kind == TP_NONE) return OkStatus();
  }
  if (attr.kind != param.kind) {
    TP_RETURN_IF_ERROR(CheckKind(param, attr.kind));
    if (param.kind == TP_FLOAT) attr = tp::Attr(static_cast<double>(attr.i));
    if (param.kind == TP_INTS) call.SetInts(param.position, {&attr.i, 1});
  }
  if (attr.kind == TP_BOOL) attr.i = attr.i != 0 ? 1 : 0;
  return CheckAttr(param, attr);
}

Status BindAttrs(Call& call) {
  const std::vector<const TpParam*>& params = call.op->signature.attrs;
  if (call.attrs.size() > params.size()) {
    return Invalid("takes {} attribute{}, not {}", params.size(),
                   params.size() == 1 ? "" : "s", call.attrs.size());
  }
  if (params.empty()) return OkStatus();
  call.attrs.resize(params.size());
  for (const TpParam* param : params) {
    TP_RETURN_IF_ERROR(BindAttr(call, *param));
  }
  return OkStatus();
}

// Chooses the device. Host scalars follow the other inputs there, as do 0-d
// tensors of a host device that are not written to.
Status Place(Call& call) {
  Device* follower = nullptr;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const TpTensor* input = call.inputs[i];
    if (input == nullptr || input->device == nullptr) continue;
    Device* device = Device::From(input->device);
    if (device == call.device) continue;
    if (input->rank == 0 && device->is_host() &&
        !(i == 0 && call.op->def.writes)) {
      if (follower == nullptr) follower = device;
    } else if (call.device == nullptr) {
      call.device = device;
    } else {
      const Device* first = std::exchange(call.device, nullptr);
      return Invalid(
          "cannot mix devices {} and {}; move the inputs with to_device",
          first->name, device->name);
    }
  }
  if (call.device == nullptr) {
    TP_ASSIGN_OR_RETURN(call.device, OrDefault(follower));
  }
  return OkStatus();
}

uint32_t Varies(const Call& call) {
  uint32_t varies = 0;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const TpTensor* input = call.inputs[i];
    if (input != nullptr &&
        !(call.op->GivesOnlyShape(i) && IsKnown(ShapeOf(*input)))) {
      call.input(i).SyncVaries();
      varies |= input->varies;
    }
  }
  return varies;
}

Status RefuseDtype(const Call& call) {
  std::vector<const char*> accepted;
  for (const auto& [category, name] : {std::pair{kBools, "bool"},
                                       {kIntegers, "integers"},
                                       {kFloats, "floats"},
                                       {kComplexes, "complex numbers"}}) {
    if ((call.op->def.accepts & category) != 0) accepted.push_back(name);
  }
  return Fail(TP_UNIMPLEMENTED, "takes {}, not {}",
              absl::StrJoin(accepted, " or "), DtypeName(call.operands));
}

}  // namespace

Status Call::Bind() {
  const OpDef& def = op->def;
  if (!def.internal) TP_RETURN_IF_ERROR(BindInputs(*this));
  TP_RETURN_IF_ERROR(BindAttrs(*this));
  if (def.internal) {
    for (const TpTensor* input : inputs) {
      if (input != nullptr) Tensor::From(input)->SyncVaries();
    }
    return def.shape(*this);
  }
  TP_RETURN_IF_ERROR(Place(*this));
  if (device->composite()) varies = Varies(*this);
  TP_RETURN_IF_ERROR(def.dtype(*this));
  if ((CategoryOf(operands) & def.accepts) == 0) return RefuseDtype(*this);
  const bool lacks_dtypes = device->dtypes != nullptr;
  if (lacks_dtypes) NarrowDtypes(*this);
  TP_RETURN_IF_ERROR(def.shape(*this));
  if (lacks_dtypes) TP_RETURN_IF_ERROR(NarrowResults(*this));
  for (Result& result : results) {
    result.device = device;
    result.varies = varies;
    TP_RETURN_IF_ERROR(CheckSize(result.shape, result.dtype));
  }
  return OkStatus();
}

}  // namespace tensorplug
