#include "core/device/device.h"

#include <absl/strings/str_join.h>

#include <bit>

#include "core/base/growable.h"
#include "core/device/registry.h"

namespace tensorplug {
namespace {

Status CheckComponentCount(const Plugin& plugin, size_t count) {
  const size_t min = plugin.min_components;
  const size_t max = std::max(min, plugin.max_components);
  if (count >= min && count <= max) return OkStatus();
  const std::string wanted = max == 0     ? "no"
                             : min == max ? std::to_string(min)
                                          : fmt::format("{} to {}", min, max);
  return Invalid("{} takes {} component device{}, not {}", plugin.kind, wanted,
                 max == 1 ? "" : "s", count);
}

}  // namespace

StatusOr<Ref<Device>> Device::Start(const Plugin& plugin, Spec spec,
                                    std::vector<Ref<Device>> components) {
  TP_RETURN_IF_ERROR(CheckComponentCount(plugin, components.size()));
  if (spec.options.empty() || !plugin.options_add_devices) {
    TP_ASSIGN_OR_RETURN(const int32_t count, plugin.CountDevices());
    if (spec.ordinal >= count) {
      return Invalid("the {} plugin has {} device{}", plugin.kind, count,
                     count == 1 ? "" : "s");
    }
  }
  auto device = Ref<Device>::Adopt(
      new Device(plugin, std::move(spec), std::move(components)));
  TP_RETURN_IF_ERROR(device->BindOptions(plugin));
  TP_RETURN_IF_ERROR(device->Open(plugin));
  return device;
}

Device::Device(const Plugin& plugin, Spec spec,
               std::vector<Ref<Device>> components)
    : TpDevice{.struct_size = sizeof(TpDevice),
               .kind = plugin.kind,
               .ordinal = spec.ordinal,
               .num_components = components.size(),
               .hooks = plugin.hooks,
               .flags = plugin.flags,
               .dl_device = {kDLExtDev, spec.ordinal},
               .total_components = components.size(),
               .path = plugin.path.empty() ? nullptr : plugin.path.c_str()},
      spec_(std::move(spec)),
      name_(CanonicalName(spec_)),
      components_(std::move(components)) {
  for (const auto& component : components_) {
    component_pointers_.push_back(component.get());
  }
  this->components = component_pointers_.data();
  name = name_.c_str();
}

Device::~Device() {
  routes_.Clear();
  if (hooks_.close != nullptr && !forked_) hooks_.close(state);
  for (const auto& head : kernels_) {
    for (const CachedKernel* entry = head; entry != nullptr;) {
      delete std::exchange(entry, entry->next);
    }
  }
}

Status Device::BindOptions(const Plugin& plugin) {
  std::vector<std::string> known;
  for (const char* const* option = plugin.options;
       option != nullptr && *option != nullptr; ++option) {
    known.emplace_back(*option);
  }
  option_values_.resize(known.size());
  options = option_values_.data();
  for (const auto& [option, value] : spec_.options) {
    const auto found = std::find(known.begin(), known.end(), option);
    if (found == known.end()) {
      return Invalid("unknown option {}; {} takes {}", option, kind,
                     known.empty() ? "none" : absl::StrJoin(known, ", "));
    }
    option_values_[found - known.begin()] = value.c_str();
  }
  return OkStatus();
}

Status Device::Open(const Plugin& plugin) {
  if (plugin.open != nullptr) {
    TP_RETURN_IF_ERROR(UnlessDeclined(ToStatus(plugin.open(this))));
  }
  hooks_ = KnownFields(hooks);
  hooks = &hooks_;
  if (dtypes != nullptr) {
    dtypes_.assign(dtypes, dtypes + num_dtypes);
    if (dtypes_.empty()) return Invalid("it lists dtypes, but num_dtypes is 0");
    dtypes = dtypes_.data();
  }
  num_dtypes = dtypes_.size();
  if (shards()) {
    if (!has_parts() || hooks_.pack != nullptr || strided() ||
        components_.size() != 1 || !components_[0]->composite()) {
      return Invalid(
          "a device that shards has unpack but no pack, has one composite "
          "component, and is not strided");
    }
  } else if ((hooks_.pack == nullptr) != (hooks_.unpack == nullptr) ||
             (composite() && (components_.empty() || strided()))) {
    return Invalid(
        "a composite device has both pack and unpack, has components, and is "
        "not strided");
  }
  abi_version_ = plugin.abi_version;
  // A wrapper may have copied the flags of the device that it wraps.
  if (plugin.abi_version < TP_ABI(1, 1) || !components_.empty()) {
    flags &= ~(TP_DEVICE_HOST | TP_DEVICE_FLAT | TP_DEVICE_ALL_COLLECTIVES);
  }
  if (!components_.empty()) flags &= ~TP_DEVICE_ATOMIC_RUNS;
  // ABI 1.0 let any device flush, without saying so.
  if (plugin.abi_version < TP_ABI(1, 1)) flags |= TP_DEVICE_FLUSHES_SUBNORMALS;
  // It computes on its components, so its arithmetic is theirs.
  for (const Ref<Device>& part : components_) {
    flags |=
        part->flags & (TP_DEVICE_FLUSHES_SUBNORMALS | TP_DEVICE_TF32_PRODUCTS |
                       TP_DEVICE_BFLOAT16_PRODUCTS);
  }
  if (is_host() && (!strided() || dl_device.device_type != kDLCPU ||
                    !hooks_.import_dlpack || !hooks_.export_dlpack)) {
    return Invalid(
        "a host device is strided, and imports and exports kDLCPU memory");
  }
  if (total_components < num_components ||
      first_component > total_components - num_components) {
    return Invalid(
        "{} components from first_component {} on do not lie within "
        "total_components {}",
        num_components, first_component, total_components);
  }
  return CheckRequiredHooks(hooks_);
}

bool Device::TryRetain() {
  int64_t refs = refs_.load();
  while (refs != 0 && !refs_.compare_exchange_weak(refs, refs + 1)) {
  }
  return refs != 0;
}

void Device::TearDown() {
  ForgetDevice(*this);
  delete this;
}

Status Device::CheckHolds(DLDataType dtype) const {
  if (Holds(dtype)) return OkStatus();
  return Fail(TP_UNIMPLEMENTED, "the device does not hold {}",
              DtypeName(dtype));
}

DLDataType Device::StandIn(DLDataType lacking) const {
  constexpr std::pair<DLDataType, DLDataType> kStandIns[] = {
      {kInt64, kInt32},     {kUint64, kUint32},        {kUint64, kInt32},
      {kFloat64, kFloat32}, {kComplex128, kComplex64},
  };
  for (const auto& [wide, narrow] : kStandIns) {
    if (lacking == wide && Holds(narrow)) return narrow;
  }
  return lacking;
}

void Device::WhenFree(DeferredTask* task) {
  if (thread_safe()) {
    task->run(task);
  } else {
    const Ref<Device> alive(this);  // The task may drop the last reference.
    lock_.Post(task);
  }
}

bool Device::Understands(const TpOp& op) const {
  return abi_version_ >= TP_ABI(1, 1) ||
         std::none_of(op.params, op.params + op.num_params,
                      [](auto* param) { return param->kind == TP_BYTES; });
}

StatusOr<Kernel> Device::AnswerOf(const TpOp& op, DLDataType operands,
                                  DLDataType result) {
  const std::tuple question(&op, std::bit_cast<uint32_t>(operands),
                            std::bit_cast<uint32_t>(result));
  if (const auto found = answers_.find(question); found != answers_.end()) {
    return found->second;
  }
  Kernel kernel = {.state = state, .result = result};
  const Status status = ToStatus(hooks_.find_kernel(
      state, &op, operands, result, &kernel.run, &kernel.state));
  TP_RETURN_IF_ERROR(UnlessDeclined(status));
  if (!status.ok()) kernel.run = nullptr;
  return answers_[question] = kernel;
}

StatusOr<bool> Device::HasKernel(const TpOp& op, DLDataType operands,
                                 DLDataType result) {
  if (hooks_.find_kernel == nullptr || !Understands(op)) return false;
  TP_RETURN_IF_ERROR(CheckUsable());
  const std::lock_guard guard(lock_);
  TP_ASSIGN_OR_RETURN(const Kernel kernel, AnswerOf(op, operands, result));
  return kernel.run != nullptr;
}

StatusOr<Kernel> Device::AskForKernel(const TpOp& op, size_t op_index,
                                      DLDataType operands, DLDataType result) {
  if (hooks_.find_kernel == nullptr || !Understands(op)) return Kernel();
  TP_RETURN_IF_ERROR(CheckUsable());
  const std::lock_guard guard(lock_);
  if (const Kernel* known = KnownKernel(op_index, operands, &result)) {
    return *known;
  }
  TP_ASSIGN_OR_RETURN(const Kernel kernel, AnswerOf(op, operands, result));
  kernels_[op_index].store(
      new CachedKernel{operands, kernel, kernels_[op_index].load()},
      std::memory_order_release);
  return kernel;
}

void Device::AfterFork() {
  lock_.Reset();
  forked_ = (flags & TP_DEVICE_FORK_SAFE) == 0;
}

Status Device::Failed(TpError* error) const noexcept {
  if (error->code != TP_DECLINED) NoteFailure(error->message);
  return ToStatus(error);
}

void Device::NoteFailure(const char* message) const noexcept {
  if (shards()) component(0).NoteFailure(message);
  if (hooks_.note_failure == nullptr || forked_) return;
  hooks_.note_failure(state, message);
}

Status Device::ForkError() const {
  return Fail(TP_FAILED_PRECONDITION,
              "{} was opened before this process forked, and is not fork-safe; "
              "open it only in the child, or spawn the child instead",
              name_);
}

}  // namespace tensorplug
