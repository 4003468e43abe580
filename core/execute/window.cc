#include "core/execute/window.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <vector>

#include "core/device/registry.h"
#include "core/execute/activities.h"
#include "core/execute/execute.h"
#include "core/execute/indirect.h"
#include "core/execute/transfer.h"

namespace tensorplug {
namespace {

// A view as a slice of a dense tensor of shape `frame`, with its axes in
// another order.
struct Window {
  bool is_whole() const { return length == frame && !Contains(step, -1); }

  Dims frame;
  // By axis of the frame.
  Dims start;
  Dims stop;
  Dims step;
  Dims length;
  // By axis of the view: the frame's axis, or -1 if the view stays in place.
  Dims axes;
};

bool Advances(const Layout& view, size_t axis) {
  return view.shape[axis] > 1 && view.strides[axis] != 0;
}

// The view as a window of `frame`. Gives nullopt if an axis of the view crosses
// from one axis of the frame to another.
std::optional<Window> FitWindow(const Layout& view, Ints frame) {
  const size_t rank = frame.size();
  Window window = {ToDims(frame), Dims(rank),    Dims(rank),
                   Dims(rank, 1), Dims(rank, 1), Dims(view.shape.size(), -1)};
  Dims strides(rank);
  for (int64_t axis = std::ssize(frame) - 1, stride = 1; axis >= 0; --axis) {
    strides[axis] = stride;
    window.start[axis] = view.offset / stride % frame[axis];
    window.stop[axis] = window.start[axis] + 1;
    stride *= frame[axis];
  }
  for (size_t i = 0; i < view.shape.size(); ++i) {
    if (!Advances(view, i)) continue;
    const int64_t stride = view.strides[i];
    size_t axis = 0;
    while (axis < rank && strides[axis] > std::abs(stride)) ++axis;
    if (axis == rank || stride % strides[axis] != 0 ||
        window.length[axis] > 1) {
      return std::nullopt;
    }
    const int64_t step = window.step[axis] = stride / strides[axis];
    const int64_t last = window.start[axis] + (view.shape[i] - 1) * step;
    if (last < 0 || last >= frame[axis]) return std::nullopt;
    window.stop[axis] = step > 0 ? last + 1 : last > 0 ? last - 1 : -kEnd;
    window.length[axis] = view.shape[i];
    window.axes[i] = static_cast<int64_t>(axis);
  }
  return window;
}

// The same elements in the same order, with as few axes as can be.
Layout Merged(const Layout& view) {
  Layout merged = {.offset = view.offset};
  for (size_t i = 0; i < view.shape.size(); ++i) {
    if (view.shape[i] == 1) continue;
    if (!merged.shape.empty() &&
        merged.strides.back() == view.strides[i] * view.shape[i]) {
      merged.shape.back() *= view.shape[i];
      merged.strides.back() = view.strides[i];
    } else {
      merged.shape.push_back(view.shape[i]);
      merged.strides.push_back(view.strides[i]);
    }
  }
  return merged;
}

// A shape for `count` elements that has an axis for each of the view's strides.
Dims FrameFor(const Layout& view, int64_t count) {
  Dims strides = {1};
  for (const int64_t stride : view.strides) strides.push_back(std::abs(stride));
  std::ranges::sort(strides, std::greater());
  Dims frame;
  for (const int64_t stride : strides) {
    const int64_t inner = std::gcd(count, stride);
    if (inner < count) frame.push_back(count / inner);
    count = inner;
  }
  return frame;
}

// Tries the shape of `base` as the frame, and then a shape derived from the
// view's strides. If only the second fits, `view` is replaced by its merged
// form.
std::optional<Window> FindWindow(Layout& view, const Tensor& base) {
  if (auto window = FitWindow(view, base.dims())) return window;
  Layout merged = Merged(view);
  auto window = FitWindow(merged, FrameFor(merged, tp_num_elements(&base)));
  if (window) view = std::move(merged);
  return window;
}

// Where each of the view's elements is in the flattened base. It is on the CPU.
StatusOr<TensorRef> PlacesOf(const Context& context, const Layout& view) {
  TP_ASSIGN_OR_RETURN(Device * cpu, HostDevice());
  TP_ASSIGN_OR_RETURN(TensorRef places,
                      Upload(context, *cpu, kInt64, {}, &view.offset));
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    Dims along(view.shape.size(), 1);
    along[axis] = view.shape[axis];
    std::vector<int64_t> steps(view.shape[axis]);
    for (int64_t i = 0; i < std::ssize(steps); ++i) {
      steps[i] = i * view.strides[axis];
    }
    TP_ASSIGN_OR_RETURN(const TensorRef term,
                        Upload(context, *cpu, kInt64, along, steps.data()));
    TP_ASSIGN_OR_RETURN(
        places, Compute<"add">(context, *cpu, {places.get(), term.get()}));
  }
  return places;
}

// Applies ops to a tensor in turn: on its device until that lacks one, and from
// then on on the CPU.
class Steps {
 public:
  Steps(const Context& context, Tensor& x, bool ends_on_host)
      : context_(context), x_(&x), ends_on_host_(ends_on_host) {}

  // `indices` are on the CPU.
  template <OpName Name>
  Status Run(std::initializer_list<tp::Attr> attrs, Tensor* indices = nullptr) {
    Call call(BuiltIn<Name>(), &x_->home());
    call.inputs = {x_.get()};
    for (const TpAttr& attr : attrs) call.attrs.push_back(attr);
    if (indices != nullptr) {
      call.inputs.push_back(call.converted.emplace_back(indices).get());
    }
    return Run(call);
  }

  Status Reshape(Ints shape) {
    if (std::ranges::equal(x_->dims(), shape)) return OkStatus();
    return Run<"reshape">({shape});
  }

  // Moves the tensor to the CPU now, if that is where it will end. Call it once
  // no later step makes the tensor smaller.
  Status MoveToHostIfWanted() {
    if (!ends_on_host_) return OkStatus();
    TP_ASSIGN_OR_RETURN(Device * cpu, HostDevice());
    TP_ASSIGN_OR_RETURN(x_, Transfer(context_, *x_, *cpu));
    return OkStatus();
  }

  TensorRef& tensor() { return x_; }

 private:
  Status Run(Call& call) {
    Device& device = *call.device;
    const bool has_indices = call.inputs.size() > 1;
    const bool holds_inputs =
        !has_indices || device.Holds(device.Narrowed(kInt64));
    if (has_indices) {
      const Tensor& given = call.input(1);
      TP_ASSIGN_OR_RETURN(call.converted.emplace_back(),
                          holds_inputs
                              ? Transfer(context_, call.input(1), device)
                              : Tensor::Slot(device, kInt64, given.dims()));
      call.inputs[1] = call.converted.back().get();
    }
    TP_RETURN_IF_ERROR(call.Bind());
    Status status = RunOnDevice(context_, call);
    if (IsDeclined(status)) {
      if (has_indices) call.inputs[1] = call.converted[0].get();
      if (!ends_on_host_) TP_RETURN_IF_ERROR(CheckMayFallBack(context_, call));
      const auto run = [&](const Context& inner) {
        return RunOnHost(inner, call);
      };
      const auto describe = [&] {
        return DetourActivity(RanAs::kFallback, context_, call);
      };
      status = ends_on_host_ ? run(context_) : Measure(context_, describe, run);
      if (status.ok() && !ends_on_host_) CountFallback(call);
    }
    if (status.ok()) x_ = std::move(call.results[0].tensor);
    return status;
  }

  const Context& context_;
  TensorRef x_;
  const bool ends_on_host_;
};

// The order for permute_dims that gives the frame's axes as the view has them.
Dims OrderOf(const Window& window) {
  Dims order = AllAxes(std::ssize(window.frame));
  auto next = order.begin();
  for (const int64_t axis : window.axes) {
    if (axis < 0) continue;
    while (window.length[next - order.begin()] == 1) ++next;
    *next++ = axis;
  }
  return order;
}

// Cuts the window out of the frame. `shape` is the one that is wanted later.
Status Cut(Steps& steps, const Window& window, Ints shape) {
  if (window.is_whole()) return OkStatus();
  TP_RETURN_IF_ERROR(steps.Reshape(window.frame));
  // One op does for x[i] what would otherwise take two.
  const int64_t axis = std::ranges::mismatch(window.length, window.frame).in1 -
                       window.length.begin();
  if (shape.size() + 1 == window.frame.size() && axis <= std::ssize(shape) &&
      !Contains(window.step, -1)) {
    Dims others = window.frame;
    others.erase(others.begin() + axis);
    if (window.length[axis] == 1 && CountOf(window.length) == CountOf(others)) {
      return steps.Run<"select">({axis, window.start[axis]});
    }
  }
  return steps.Run<"slice">(
      {Ints(window.start), Ints(window.stop), Ints(window.step)});
}

Status ReadView(const Context& context, Steps& steps, const Layout& given) {
  Layout view = given;
  const std::optional<Window> window = FindWindow(view, *steps.tensor());
  if (!window) {
    TP_ASSIGN_OR_RETURN(const TensorRef places, PlacesOf(context, view));
    TP_RETURN_IF_ERROR(
        steps.Reshape({{tp_num_elements(steps.tensor().get())}}));
    return steps.Run<"take">({}, places.get());
  }
  Dims unrepeated = view.shape;
  for (size_t i = 0; i < unrepeated.size(); ++i) {
    if (!Advances(view, i)) unrepeated[i] = 1;
  }
  TP_RETURN_IF_ERROR(Cut(steps, *window, given.shape));
  TP_RETURN_IF_ERROR(steps.MoveToHostIfWanted());
  if (const Dims order = OrderOf(*window); !std::ranges::is_sorted(order)) {
    TP_RETURN_IF_ERROR(steps.Reshape(window->length));
    TP_RETURN_IF_ERROR(steps.Run<"permute_dims">({Ints(order)}));
  }
  if (unrepeated != view.shape) {
    // Broadcasting adds leading axes by itself.
    const Ints have = steps.tensor()->dims();
    const bool fits =
        have.size() <= unrepeated.size() &&
        std::ranges::equal(have, Ints(unrepeated).last(have.size()));
    if (!fits) TP_RETURN_IF_ERROR(steps.Reshape(unrepeated));
    TP_RETURN_IF_ERROR(steps.Run<"broadcast_to">({Ints(view.shape)}));
  }
  return steps.Reshape(given.shape);
}

// `value` lines up with the view, from the last axis. The result is a view of
// it that lines up with the window's frame.
StatusOr<TensorRef> Aligned(const Context& context, Tensor& value,
                            const Layout& given, const Layout& view,
                            const Window& window) {
  if (value.rank == 0) return TensorRef(&value);
  TensorRef x = MakeIndirect(value);
  if (tp_num_elements(&value) == 1) return x->View({});
  if (view.shape != given.shape) {
    Device& device = value.home();
    TP_ASSIGN_OR_RETURN(x, Compute<"broadcast_to">(context, device, {x.get()},
                                                   {Ints(given.shape)}));
    TP_ASSIGN_OR_RETURN(
        x, Compute<"reshape">(context, device, {x.get()}, {Ints(view.shape)}));
    if (!x->indirect()) x = MakeIndirect(*x);
  }
  Dims shape(window.frame.size(), 1);
  Dims strides(shape.size(), 1);
  for (int32_t back = 1; back <= x->rank; ++back) {
    const int64_t axis = window.axes.end()[-back];
    if (axis < 0) continue;
    shape[axis] = x->shape[x->rank - back];
    strides[axis] = x->strides[x->rank - back];
  }
  // `update` adds leading axes by itself.
  const size_t rank = std::max<size_t>(
      shape.end() -
          std::ranges::find_if(shape, [](int64_t n) { return n > 1; }),
      std::min<size_t>(shape.size(), value.rank));
  return x->View(Ints(shape).last(rank), Ints(strides).last(rank));
}

// For a view that is no window. A device without integers leaves it to the CPU.
Status InsertByPlaces(const Context& context, TensorRef& base,
                      const Layout& view, Tensor& value) {
  TP_ASSIGN_OR_RETURN(TensorRef places, PlacesOf(context, view));
  TP_RETURN_IF_ERROR(Reshape(context, base, {{tp_num_elements(base.get())}}));
  Device& device = base->home();
  if (device.Holds(device.Narrowed(kInt64))) {
    TP_ASSIGN_OR_RETURN(places, Transfer(context, *places, device));
    return Overwrite(BindAndExecute, context, BuiltIn<"put">(), base,
                     {{places.get(), &value}});
  }
  const TensorRef slot = Tensor::Slot(device, kInt64, places->dims());
  Call call(BuiltIn<"put">(), &device, {{base.get(), slot.get(), &value}});
  TP_RETURN_IF_ERROR(call.Bind());
  call.inputs[1] = places.get();
  TP_RETURN_IF_ERROR(FallBack(context, call));
  base = std::move(call.results[0].tensor);
  return OkStatus();
}

}  // namespace

StatusOr<TensorRef> Extract(const Context& context, Tensor& base,
                            const Layout& view) {
  if (Contains(view.shape, 0)) {
    return Upload(context, base.home(), base.dtype, view.shape, nullptr);
  }
  Steps steps(context, base, /*ends_on_host=*/false);
  TP_RETURN_IF_ERROR(ReadView(context, steps, view));
  return Transfer(context, *steps.tensor(), base.home());
}

StatusOr<TensorRef> ExtractToHost(const Context& context, Tensor& base,
                                  const Layout& view) {
  if (Contains(view.shape, 0)) {
    TP_ASSIGN_OR_RETURN(Device * cpu, HostDevice());
    return Upload(context, *cpu, base.dtype, view.shape, nullptr);
  }
  Steps steps(context, base, /*ends_on_host=*/true);
  TP_RETURN_IF_ERROR(ReadView(context, steps, view));
  TP_RETURN_IF_ERROR(steps.MoveToHostIfWanted());
  return std::move(steps.tensor());
}

Status Insert(const Context& context, TensorRef& base, const Layout& given,
              Tensor& value) {
  if (Contains(given.shape, 0)) return OkStatus();
  Layout view = given;
  const std::optional<Window> window = FindWindow(view, *base);
  if (!window) return InsertByPlaces(context, base, view, value);
  TP_ASSIGN_OR_RETURN(const TensorRef aligned,
                      Aligned(context, value, given, view, *window));
  TP_RETURN_IF_ERROR(Reshape(context, base, window->frame));
  const TpAttr bounds[] = {tp::Attr(Ints(window->start)),
                           tp::Attr(Ints(window->stop)),
                           tp::Attr(Ints(window->step))};
  return Overwrite(BindAndExecute, context, BuiltIn<"update">(), base,
                   {{aligned.get()}}, bounds);
}

Status Reshape(const Context& context, TensorRef& x, Ints shape) {
  if (std::ranges::equal(x->dims(), shape)) return OkStatus();
  TP_ASSIGN_OR_RETURN(
      x, Compute<"reshape">(context, x->home(), {x.get()}, {shape}));
  return OkStatus();
}

}  // namespace tensorplug
