// The mpi device: a composite device with one component in each rank of an MPI
// job. Parts cross the network from host memory.

#include <algorithm>
#include <cstddef>
#include <deque>
#include <memory>
#include <span>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "plugins/parallel/composite/composite.h"
#include "plugins/parallel/mpi/mailbox.h"
#include "plugins/parallel/mpi/reduction.h"
#include "plugins/parallel/mpi/world.h"

namespace tp::parallel {
namespace {

using Bytes = std::span<std::byte>;

// MPI counts in `int`.
constexpr size_t kChunkBytes = size_t{1} << 30;

template <typename Visit>
void ForEachChunk(size_t size, Visit visit) {
  for (size_t start = 0; start < size; start += kChunkBytes) {
    visit(start, static_cast<int>(std::min(kChunkBytes, size - start)));
  }
}

bool IsDense(const Tensor& x) {
  int64_t stride = 1;
  for (int32_t axis = x->rank - 1; axis >= 0; --axis) {
    if (x->shape[axis] > 1 && x->strides[axis] != stride) return false;
    stride *= x->shape[axis];
  }
  return true;
}

// The memory of `x`, which is dense and on the host. It lasts as long as `x`.
Bytes BytesOf(const TpContext* context, const Tensor& x) {
  DLManagedTensorVersioned* managed = nullptr;
  Check(api->to_dlpack(context, x.get(), nullptr, &managed));
  const DLTensor memory = managed->dl_tensor;
  managed->deleter(managed);
  return {static_cast<std::byte*>(memory.data) + memory.byte_offset,
          tp_num_bytes(x.get())};
}

// Pieces of memory, at their absolute addresses, as one element of a datatype.
class Layout {
 public:
  explicit Layout(std::span<const Bytes> pieces) {
    std::vector<int> lengths;
    std::vector<MPI_Aint> addresses;
    for (const Bytes piece : pieces) {
      ForEachChunk(piece.size(), [&](size_t start, int length) {
        lengths.push_back(length);
        CheckMpi(MPI_Get_address(&piece[start], &addresses.emplace_back()));
      });
    }
    if (lengths.empty()) return;
    CheckMpi(MPI_Type_create_hindexed(static_cast<int>(lengths.size()),
                                      lengths.data(), addresses.data(),
                                      MPI_BYTE, &type));
    count = 1;
    CheckMpi(MPI_Type_commit(&type));
  }
  Layout(const Layout&) = delete;
  ~Layout() {
    if (count != 0) MPI_Type_free(&type);
  }

  MPI_Datatype type = MPI_BYTE;
  int count = 0;
};

// The send or the receive arguments of MPI_Alltoallw. `pieces` has the same
// number for each rank, in order.
struct Side {
  Side(std::span<const Bytes> pieces, size_t ranks) : displacements(ranks) {
    const size_t run = pieces.size() / ranks;
    for (size_t rank = 0; rank < ranks; ++rank) {
      const Layout& layout =
          layouts.emplace_back(pieces.subspan(rank * run, run));
      counts.push_back(layout.count);
      types.push_back(layout.type);
    }
  }

  std::deque<Layout> layouts;
  std::vector<int> counts;
  std::vector<int> displacements;
  std::vector<MPI_Datatype> types;
};

// A call of MPI that keeps `owned` alive. `args` are those before the
// communicator.
template <auto kBlocking, auto kNonblocking>
World::Call MakeCall(auto owned, auto... args) {
  return
      [owned = std::move(owned), args...](MPI_Comm comm, MPI_Request* request) {
        CheckMpi(request != nullptr ? kNonblocking(args..., comm, request)
                                    : kBlocking(args..., comm));
      };
}

class MpiNetwork : public Network {
 public:
  explicit MpiNetwork(TpDevice& device)
      : host_((device.components[0]->flags & TP_DEVICE_HOST) != 0
                  ? Device(device.components[0])
                  : Device("cpu")) {
    device.total_components = world_.size();
    device.first_component = world_.rank();
  }

  Fingerprints* fingerprints() override {
    return world_.size() > 1 ? &world_.fingerprints() : nullptr;
  }

  void Rendezvous(Deadline deadline, const std::string& signature, Ints shapes,
                  const std::function<void(Ints)>& body) override {
    world_.Rendezvous(deadline, signature, shapes, body);
  }

  void AnnounceFailure(Deadline deadline, const Error& error) override {
    world_.AnnounceFailure(deadline, error);
  }

  Tensor Reduce(const TpContext* context, const Tensor& x,
                std::string_view name) override {
    const Tensor staged = Stage(context, x);
    Tensor total = Allocate(context, x.shape(), x->dtype);
    const Bytes in = BytesOf(context, staged);
    const Bytes out = BytesOf(context, total);
    const Reduction reduction(name, x->dtype);
    std::vector<World::Call> calls;
    ForEachChunk(in.size(), [&](size_t start, int length) {
      calls.push_back(MakeCall<MPI_Allreduce, MPI_Iallreduce>(
          std::pair(staged, total), &in[start], &out[start],
          length / (x->dtype.bits / 8), reduction.type, reduction.op));
    });
    world_.Transfer(std::move(calls));
    return total;
  }

  Tensor Broadcast(const TpContext* context, const Tensor& x,
                   const Shape& shape, size_t root) override {
    const auto sender = static_cast<int>(root);
    Tensor value = sender == world_.rank() ? Stage(context, x)
                                           : Allocate(context, shape, x->dtype);
    const Bytes bytes = BytesOf(context, value);
    std::vector<World::Call> calls;
    ForEachChunk(bytes.size(), [&](size_t start, int length) {
      calls.push_back(MakeCall<MPI_Bcast, MPI_Ibcast>(
          value, &bytes[start], length, MPI_BYTE, sender));
    });
    world_.Transfer(std::move(calls));
    return value;
  }

  std::vector<Tensor> Exchange(const TpContext* context,
                               std::span<const Tensor> outgoing,
                               std::span<const Shape> incoming) override {
    const size_t run = outgoing.size() / world_.size();
    std::vector<Tensor> staged(outgoing.size());
    std::vector<Tensor> received(outgoing.size());
    std::vector<Bytes> out(outgoing.size());
    std::vector<Bytes> in(outgoing.size());
    for (size_t i = 0; i < outgoing.size(); ++i) {
      // A gather sends the same run to all.
      const bool repeated =
          i >= run && outgoing[i].get() == outgoing[i - run].get();
      staged[i] = repeated ? staged[i - run] : Stage(context, outgoing[i]);
      if (static_cast<int>(i / run) == world_.rank()) {
        received[i] = staged[i];
        continue;
      }
      received[i] = Allocate(context, incoming[i], outgoing[i]->dtype);
      out[i] = BytesOf(context, staged[i]);
      in[i] = BytesOf(context, received[i]);
    }
    const auto sends = std::make_shared<Side>(out, world_.size());
    const auto receives = std::make_shared<Side>(in, world_.size());
    world_.Transfer({MakeCall<MPI_Alltoallw, MPI_Ialltoallw>(
        std::tuple(staged, received, sends, receives), MPI_BOTTOM,
        sends->counts.data(), sends->displacements.data(), sends->types.data(),
        MPI_BOTTOM, receives->counts.data(), receives->displacements.data(),
        receives->types.data())});
    return received;
  }

 private:
  Tensor Stage(const TpContext* context, const Tensor& x) const {
    const Tensor moved = x.To(host_, TP_COPY_IF_NEEDED, context);
    return IsDense(moved) ? moved : moved.To(host_, TP_COPY_ALWAYS, context);
  }

  Tensor Allocate(const TpContext* context, Ints shape,
                  DLDataType dtype) const {
    static const Op empty("empty");
    return empty({}, {shape, dtype}, host_, context);
  }

  World& world_ = World::Get();
  const Device host_;
};

class Mpi : public Composite {
 public:
  explicit Mpi(TpDevice& device)
      : Composite(device, std::make_unique<MpiNetwork>(device)) {}

  void Wait(const TpContext* context, const TpTensor* tensor) {
    Composite::Wait(context, tensor);
    if (tensor == nullptr) world_.Meet({context, timeout()});
  }

  void RunTogether(const TpContext* context, TpError* (*body)(void*),
                   void* argument) {
    world_.RunTogether(context, timeout(), [&] { Check(body(argument)); });
  }

  void NoteFailure(const char* message) { world_.NoteFailure(message); }

 private:
  World& world_ = World::Get();
};

}  // namespace
}  // namespace tp::parallel

TpError* tp_plugin_entry(const TpRuntime* runtime, const TpPlugin** plugin) {
  using tp::parallel::Mpi;
  return tp::Entry<Mpi>(runtime, plugin,
                        {.kind = "mpi",
                         .flags = TP_DEVICE_THREAD_SAFE,
                         .options = Mpi::kOptions,
                         .min_components = 1,
                         .max_components = 1});
}
