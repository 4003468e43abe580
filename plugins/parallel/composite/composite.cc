#include "plugins/parallel/composite/composite.h"

#include <algorithm>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "plugins/parallel/composite/collectives/ops.h"
#include "plugins/parallel/composite/program.h"
#include "support/device_facts.h"

namespace tp::parallel {
namespace {

void RunOp(Components& components, const TpContext* context,
           const TpCall* call) {
  const int64_t work = components.Work(*call);
  components.Execute(
      context, *call, work,
      [&components, work](const Scope& scope, const TpCall& own,
                          std::span<Parts> results) {
        components.FanOut(
            scope, own, work, results,
            [](size_t /*i*/, const TpContext* share, const TpCall& inner) {
              return api->run(share, &inner);
            });
      });
  if (Fingerprints* prints = components.fingerprints()) prints->NoteOp(*call);
}

std::string Indented(const std::string& text, size_t spaces) {
  std::string indented;
  for (size_t i = 0; i < text.size(); ++i) {
    indented += text[i];
    if (text[i] == '\n' && text[i + 1] != '\n') indented.append(spaces, ' ');
  }
  return indented;
}

}  // namespace

Composite::Composite(TpDevice& device, std::unique_ptr<Network> network)
    : components_(device, network ? network->fingerprints() : nullptr),
      mesh_(components_),
      network_(std::move(network)) {
  Ops::Get();
  const std::span devices(device.components, device.num_components);
  for (const TpDevice* component : devices) {
    first_on_device_.push_back(std::ranges::find(devices, component) -
                               devices.begin());
    if ((component->flags & TP_DEVICE_FORK_SAFE) == 0) {
      device.flags &= ~uint32_t{TP_DEVICE_FORK_SAFE};
    }
  }
  DLDataType dtype;
  for (size_t i = 0; api->dtype_at(i, &dtype); ++i) {
    const auto holds = [&](const TpDevice* component) {
      return support::Holds(*component, dtype);
    };
    if (std::ranges::all_of(devices, holds)) dtypes_.push_back(dtype);
  }
  if (dtypes_.empty()) {
    throw Error(TP_INVALID_ARGUMENT, "the components share no dtype");
  }
  device.dtypes = dtypes_.data();
  device.num_dtypes = dtypes_.size();
  // A component that holds int64 would return int64 indices, so the flag needs
  // every component to lack it.
  const auto lacks_int64 = [](const TpDevice* component) {
    return !support::Holds(*component, kDtypeOf<int64_t>);
  };
  if (std::ranges::all_of(devices, lacks_int64)) {
    device.flags |= TP_DEVICE_INT32_INDICES;
  }
}

template <typename Copy>
void Composite::Replicate(const TpContext* context, TpTensor* result,
                          const Copy& copy) {
  // If all the components are one device, there is only one copy to make. No
  // work is declared then, so that the copy gets all the threads.
  const int64_t work =
      std::ranges::max(first_on_device_) == 0 ? 0 : tp_num_elements(result);
  const TpCall call = {.results = &result, .num_results = 1};
  // The job declares no work, since even a large copy between CPUs is not worth
  // running under the Watchdog.
  components_.Execute(
      context, call, 0,
      [this, copy, work](const Scope& scope, const TpCall& /*call*/,
                         std::span<Parts> results) {
        const Parts& parts = results[0] = components_.NewParts();
        components_.Map(scope, work, [&](size_t i, const TpContext* share) {
          if (first_on_device_[i] != i) return;
          Check(copy(share, components_[i].device, parts[i].out()));
        });
        for (size_t i = 0; i < first_on_device_.size(); ++i) {
          if (first_on_device_[i] != i) parts[i] = parts[first_on_device_[i]];
        }
      });
}

void Composite::CopyToDevice(const TpContext* context, const void* host,
                             TpTensor* result) {
  // `host` is gone once the call is abandoned, so a watched job reads a copy.
  std::shared_ptr<char[]> staged;
  if (host != nullptr && components_.NeedsWatching(context, 0)) {
    const size_t size = tp_num_bytes(result);
    staged.reset(new char[size]);
    std::copy_n(static_cast<const char*>(host), size, staged.get());
    host = staged.get();
  }
  Replicate(context, result,
            [staged, host, dtype = result->dtype,
             shape = Shape(result->shape, result->shape + result->rank)](
                const TpContext* share, TpDevice* device, TpTensor** part) {
              return api->from_host(share, device, dtype,
                                    {shape.data(), shape.size()}, host, part);
            });
  if (Fingerprints* prints = components_.fingerprints()) {
    prints->NoteUpload(*result, host);
  }
}

void Composite::CopyFromPeer(const TpContext* context, const TpTensor* source,
                             TpTensor* result) {
  if (tp_num_elements(source) == TP_UNKNOWN_DIM) {
    throw Error(TP_DECLINED, "the source has no one shape");
  }
  if (components_.fingerprints() != nullptr) {
    throw Error(TP_DECLINED, "the elements are hashed on the host");
  }
  Replicate(context, result,
            [held = Tensor(source)](const TpContext* share, TpDevice* device,
                                    TpTensor** part) {
              return api->transfer(share, held.get(), device, TP_COPY_ALWAYS,
                                   part);
            });
}

void Composite::CopyFromDevice(const TpContext* context, const TpTensor* tensor,
                               void* host) {
  if (tensor->varies != 0) {
    throw Error(TP_FAILED_PRECONDITION,
                "the tensor is not replicated, so it has no one value; "
                "use unpack or unshard");
  }
  const auto leaf =
      std::make_shared<Tensor>(FirstLeaf(context, PartOf(tensor, 0)));
  if (components_.NeedsWatching(context, 0)) {
    components_.RunJob(context, 0, [this, leaf](const Scope& scope) {
      scope.On(mesh_.leaf(0),
               [&] { *leaf = scope.Move(*leaf, Device("cpu").get()); });
    });
  }
  Scope{context}.On(mesh_.leaf(0), [&] {
    Check(api->to_host(context, leaf->get(), host, tp_num_bytes(tensor)));
  });
}

void Composite::Deallocate(void* payload) {
  if (Fingerprints* prints = components_.fingerprints()) {
    prints->Forget(payload);
  }
  delete[] static_cast<Tensor*>(payload);
}

void Composite::Summarize(const TpContext* context, const TpTensor* tensor,
                          TpSink sink) {
  const auto text = std::make_shared<std::string>();
  const TpDevice& device = components_.device();
  const std::string rank =
      network_ == nullptr
          ? ""
          : "rank " + std::to_string(device.first_component) + " of " +
                std::to_string(device.total_components) + ", ";
  components_.RunJob(
      context, 0,
      [this, text, rank, held = Tensor(tensor)](const Scope& scope) {
        components_.Map(scope, 0, [&](size_t i, const TpContext* share) {
          const Tensor& part = PartOf(held.get(), i);
          const std::string label = rank + part->device->name + ": ";
          *text += (i == 0 ? "{" : ",\n ") + label +
                   Indented(part.ToString(TP_PRINT_SUMMARY, share),
                            1 + label.size());
        });
      });
  sink.write(sink.state, (*text + "}").c_str());
}

TpKernel Composite::FindKernel(const TpOp* op, DLDataType /*operands*/,
                               DLDataType /*result*/, void** state) {
  if ((op->flags & TP_OP_COLLECTIVE) == 0) {
    *state = &components_;
    return Hook<&RunOp>;
  }
  *state = &collectives_;
  return Collectives::Find(*op);
}

void Composite::Pack(const TpContext* context, const TpTensor* const* parts,
                     TpTensor* result) {
  if (network_ != nullptr) {
    const Ints own = ShapeOf(*parts[0]);
    std::string signature = "pack or shard(" + std::to_string(own.size()) +
                            "-d " + api->dtype_name(result->dtype);
    // Each process assumes that the inner levels are replicated elsewhere as
    // they are here, so the processes must agree on that too.
    for (size_t level = 1; level < mesh_.depth(); ++level) {
      if ((result->varies >> level & 1) != 0) continue;
      signature += ", replicated on level " + std::to_string(level);
    }
    signature += ")";
    network_->Rendezvous({context, components_.timeout()}, signature, own,
                         [&](Ints all) {
                           std::ranges::copy(own, result->shape);
                           for (size_t i = 0; i < all.size(); ++i) {
                             const size_t axis = i % own.size();
                             if (all[i] == own[axis]) continue;
                             result->shape[axis] = TP_UNKNOWN_DIM;
                           }
                         });
  }
  Parts held = components_.NewParts();
  for (size_t i = 0; i < components_.size(); ++i) held[i] = Tensor(parts[i]);
  components_.Fill(result, std::move(held));
}

void Composite::Unpack(const TpContext* /*context*/, const TpTensor* tensor,
                       TpTensor** parts) {
  for (size_t i = 0; i < components_.size(); ++i) {
    parts[i] = api->retain(PartOf(tensor, i).get());
  }
}

void Composite::Supports(const TpCall* call) {
  if ((call->op->flags & TP_OP_COLLECTIVE) != 0) {
    throw Error(TP_DECLINED, "the components meet for a collective");
  }
}

void Composite::Compile(const TpContext* /*context*/, const TpProgram* program,
                        TpExecutable* result) {
  Install(std::make_unique<Program>(components_, *program), result);
}

}  // namespace tp::parallel
