// Sharing memory through DLPack.

#include <fmt/format.h>

#include <atomic>
#include <memory>

#include "tests/conformance/case.h"
#include "tests/conformance/hook_spy.h"
#include "tests/conformance/layout.h"
#include "tests/conformance/progress.h"
#include "tests/conformance/tested_device.h"

namespace tp::conformance {
namespace {

bool InHostMemory(const TestedDevice& tested) {
  return tested.device()->dl_device.device_type == kDLCPU;
}

// Null if the device declines.
DlpackPtr TryExport(const Tensor& tensor) {
  const TpExport how = {.struct_size = sizeof how, .copy = TP_COPY_NEVER};
  try {
    const HookScope running("export_dlpack");
    return ToDlpack(tensor, &how);
  } catch (const Error& error) {
    if (error.code() != TP_INVALID_ARGUMENT) throw;
    return nullptr;
  }
}

// Makes an export look like another library's, which the runtime cannot take
// back without asking the device.
struct ForeignExport : DLManagedTensorVersioned {
  using Flag = std::shared_ptr<std::atomic<bool>>;

  static DLManagedTensorVersioned* Of(DlpackPtr original, Flag deleted) {
    auto* foreign =
        new ForeignExport{*original, std::move(original), std::move(deleted)};
    foreign->deleter = [](DLManagedTensorVersioned* managed) {
      const std::unique_ptr<ForeignExport> self(
          static_cast<ForeignExport*>(managed));
      *self->deleted = true;
    };
    return foreign;
  }

  DlpackPtr original;
  Flag deleted;
};

// Empty if the device declines.
Tensor TryImport(DlpackPtr memory, const Device& device,
                 const ForeignExport::Flag& deleted) {
  try {
    return FromDlpack(ForeignExport::Of(std::move(memory), deleted), device,
                      TP_COPY_NEVER);
  } catch (const Error& error) {
    if (error.code() != TP_INVALID_ARGUMENT) throw;
    return {};
  }
}

// Calls `attempt` on arrays in every layout that the device can have.
void ForEachLayout(const TestedDevice& tested,
                   const std::function<bool(const Array&, Layout)>& attempt) {
  constexpr size_t kWithoutStrides = 2;
  const size_t layouts =
      tested.Declares(TP_DEVICE_STRIDED) ? kLayouts.size() : kWithoutStrides;
  bool accepted = false;
  for (const Shape& shape : {Shape{0}, Shape{}, Shape{3, 5}, Shape{65537}}) {
    for (const DLDataType dtype : NumericDtypes()) {
      for (size_t i = 0; i < layouts && tested.Holds(dtype); ++i) {
        const Array array = Fitted(Noise(dtype, shape), kLayouts[i]);
        BeginStep(
            fmt::format("{}, {}", ArrayText(array), LayoutName(kLayouts[i])));
        accepted = attempt(array, kLayouts[i]) || accepted;
      }
    }
  }
  if (!accepted) throw Unsupported("the device declines every tensor");
}

// Reads an export as a consumer would, with no help from the device if it can.
// Empty if there is no way to.
Tensor ReadExport(const TestedDevice& tested, DlpackPtr memory) {
  return TryImport(std::move(memory),
                   InHostMemory(tested) ? Reference() : tested.device(),
                   std::make_shared<std::atomic<bool>>());
}

void Export(TestedDevice& tested) {
  RequireHook(tested.hooks().export_dlpack, "export_dlpack");
  ForEachLayout(tested, [&](const Array& array, Layout layout) {
    DlpackPtr memory = TryExport(UploadAs(array, layout, tested.device()));
    if (memory == nullptr) return false;
    if (array.size() > 0 && memory->dl_tensor.data == nullptr) {
      throw Violation(kExport, "an address or a handle", "null");
    }
    if (const Tensor seen = ReadExport(tested, std::move(memory))) {
      ExpectSame(kExport, array, Download(seen));
    }
    return true;
  });
}

void ExportPending(TestedDevice& tested) {
  RequireHook(tested.hooks().export_dlpack, "export_dlpack");
  constexpr int64_t kLength = int64_t{1} << 18;
  BeginStep("the result of a chain of ops, exported without a wait");
  const Array expected = Download(tested.SubmitChain(Reference(), 0, kLength));
  DlpackPtr memory = TryExport(tested.SubmitChain(tested.device(), 0, kLength));
  const Tensor seen = memory ? ReadExport(tested, std::move(memory)) : Tensor();
  if (!seen) throw Unsupported("the kit cannot read the device's exports");
  ExpectSame(kExport, expected, Download(seen));
}

// Every device can do this, with or without the hooks.
void ThroughHost(TestedDevice& tested) {
  ForEachLayout(tested, [&](const Array& array, Layout layout) {
    const Tensor tensor =
        FromDlpack(ToDlpack(UploadAs(array, layout, Reference())).release(),
                   tested.device(), TP_COPY_ALWAYS);
    const TpExport how = {.struct_size = sizeof how, .device = {kDLCPU, 0}};
    ExpectSame(
        kExport, array,
        Download(FromDlpack(ToDlpack(tensor, &how).release(), Reference())));
    return true;
  });
}

bool ImportOne(const TestedDevice& tested, const Array& array, Layout layout) {
  const Device& producer = InHostMemory(tested) ? Reference() : tested.device();
  DlpackPtr memory = TryExport(UploadAs(array, layout, producer));
  if (memory == nullptr) return false;
  if (InHostMemory(tested) && layout == Layout::kOffset) {
    // Moves the offset from `data` into `byte_offset`, as some producers do.
    DLTensor& source = memory->dl_tensor;
    source.byte_offset = array.bytes.size();
    source.data = static_cast<char*>(source.data) - source.byte_offset;
  }
  const auto deleted = std::make_shared<std::atomic<bool>>();
  Tensor tensor = TryImport(std::move(memory), tested.device(), deleted);
  const bool accepted = static_cast<bool>(tensor);
  if (accepted) {
    tested.Drain();
    if (*deleted && array.size() > 0) {
      throw Violation(kDeleter, "no call while the tensor lives", "a call");
    }
    ExpectSame(kImport, array, Download(tensor));
    tensor = {};
  }
  tested.Drain();
  if (!Eventually([&] { return deleted->load(); })) {
    throw Violation(kDeleter,
                    accepted ? "a call once the tensor is gone"
                             : "a call from the hook that declined",
                    "none");
  }
  if (spy.repeated_deletions > 0) {
    throw Violation(kDeleter, "one call", "a second one");
  }
  return accepted;
}

void Import(TestedDevice& tested) {
  RequireHook(tested.hooks().import_dlpack, "import_dlpack");
  ForEachLayout(tested, [&](const Array& array, Layout layout) {
    return ImportOne(tested, array, layout);
  });
}

constexpr Case kCases[] = {
    {"dlpack.through_host", kExport, ThroughHost},
    {"dlpack.export", kExport, Export},
    {"dlpack.export_pending", kExport, ExportPending},
    {"dlpack.import", kImport, Import},
};

}  // namespace

std::span<const Case> DlpackCases() { return kCases; }

}  // namespace tp::conformance
