#include "plugins/tpu/device/inputs.h"

#include <utility>

namespace tp::tpu {

void Inputs::Add(const TpTensor& tensor, std::shared_ptr<Storage> storage) {
  checks_.Inherit(Buffer::Of(tensor).checks());
  handles_.push_back(storage->handle());
  void* const address = storage->address();
  storages_.push_back(std::move(storage));
  if (address == nullptr || std::exchange(any_shared_, true)) return;
  if (!chip_.streams) return;
  // A new view waits for the default stream, and the work waits for all its
  // inputs. So one view is enough, however many are shared.
  view_ = ViewOf(chip_, address, tensor.dtype, ShapeOf(tensor));
  handles_.back() = view_.get();
}

void Inputs::Queued(const TpContext* context, const Chip& home,
                    pjrt::Buffer* result) {
  if (!any_shared_) return;
  const Event done = ReadyEvent(chip_.library, result);
  try {
    KeepUntilEnd(done, std::make_shared<decltype(storages_)>(storages_));
  } catch (...) {
    WaitForEnd(nullptr, done);
    throw;
  }
  if (chip_.streams && &home == &chip_) {
    chip_.streams->MakeWait(CudaStreams::kDefault, result);
  } else {
    WaitForEnd(context, done);
  }
}

}  // namespace tp::tpu
