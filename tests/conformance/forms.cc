#include "tests/conformance/forms.h"

#include <algorithm>
#include <cstdlib>
#include <string_view>
#include <utility>

namespace tp::conformance::form {
namespace {

// Sets the attributes of windows over an image of the last two lengths. Each is
// often plain, and often the same on all axes, as the fast paths want them.
struct Windows {
  explicit Windows(Draft& d) {
    const Shape plane(d.lengths.end() - 2, d.lengths.end());
    image = plane;
    if (d.high_rank > 0) {
      image.resize(3 + d.high_rank % 2, 2);
    } else if (plane[0] == 1 && d.Coin()) {
      image = {plane[1]};
    }
    const auto each_axis = [&](int64_t plain, int64_t most, size_t count) {
      const int64_t form = d.Below(4);
      Shape values(count, form < 2 ? plain : plain + 1 + d.Below(most - plain));
      for (int64_t& value : values) {
        if (form == 3) value = plain + d.Below(most - plain + 1);
      }
      return values;
    };
    const size_t rank = image.size();
    const bool few = CountOf(d.lengths) <= kSmall && rank <= 2;
    window.assign(rank, few ? d.OneOf({3, 3, 1, 2, 4, 5, 7}) : d.OneOf({3, 1}));
    if (d.Below(4) == 0) window.back() = 1 + d.Below(few ? 11 : 3);
    const Shape dilation =
        few && d.Coin() ? each_axis(1, 3, rank) : Shape(rank, 1);
    const Shape padding = each_axis(0, rank <= 2 ? 3 : 1, 2 * rank);
    for (size_t i = 0; i < rank; ++i) {
      image[i] = std::max(image[i], (window[i] - 1) * dilation[i] + 2);
    }
    d.Set("window", window);
    d.Set("stride", each_axis(1, 3, rank));
    d.Set("dilation", dilation);
    d.Set("padding", padding);
    if (few && d.Below(3) == 0) d.Set("input_dilation", each_axis(1, 3, rank));
  }

  Shape image;
  Shape window;
};

}  // namespace

// ----- Elementwise ops and creation.

void Unary(Draft& d) {
  d.Input(d.AnyShape());
  d.Set("approximate", d.Coin());
  if (d.Is("full_like")) d.Input({});
}

void Broadcasting(Draft& d) {
  const int inputs = d.Is("where") ? 3 : 2;
  const Shape shape = Joined({d.Coin() ? Shape() : Shape{2}, d.AnyShape()});
  const int64_t whole = d.Below(inputs + 2);
  for (int i = 0; i < inputs; ++i) {
    d.Input(whole == i || whole == inputs ? shape : d.Broadcast(shape));
  }
}

void Clip(Draft& d) {
  const Shape shape = d.AnyShape();
  d.Input(shape);
  d.MaybeInput(d.Broadcast(shape));
  d.MaybeInput(d.Broadcast(shape));
}

void Conversion(Draft& d) {
  Shape shape = d.AnyShape();
  if (d.Is("bitcast")) shape.back() *= 4;
  d.Input(shape);
  d.Set("dtype", d.OneOf({kDtypeOf<float>, kBfloat16, kFloat16,
                          kDtypeOf<int32_t>, kDtypeOf<uint8_t>}));
}

void Creation(Draft& d) {
  d.Set("shape", d.AnyShape());
  if (!d.Is("zeros") && !d.Is("ones")) d.Input({});  // A value or a seed.
  d.Set("low", d.OneOf({0, -7, 1000}));
  d.Set("high", d.OneOf({1001, 50257, 2000000011}));
}

void Range(Draft& d) {
  const int64_t start = d.OneOf({0, 0, 3, -100, 20000001});
  const int64_t step = d.OneOf({1, 1, 3, -2});
  const int64_t stop = start + step * d.lengths[0];
  const bool fractions = IsInexact(d.call.dtype) && d.Coin();
  for (const auto& [name, value] :
       {std::pair{"start", start}, {"stop", stop}, {"step", step}}) {
    d.Set(name, fractions ? Attr(static_cast<double>(value) / 10) : value);
  }
  d.Set("num", d.lengths[0]);
  d.Set("endpoint", d.Coin());
}

void Diagonals(Draft& d) {
  const int64_t rows = d.lengths[1];
  const int64_t columns = d.lengths[2];
  const auto offset =
      d.OneOf<int64_t>({0, 0, 1, -1, columns / 2, -rows / 2, columns, -rows});
  if (!d.Is("eye")) d.Input(Joined({d.Axes(d.lengths[0]), {rows, columns}}));
  d.Set("n_rows", rows);
  d.Set("n_cols", columns);
  d.Set("k", offset);
  d.Set("offset", offset);
}

// ----- Ops along axes.

void Reduction(Draft& d) {
  const auto [shape, axis] = d.AnyLine();
  const int64_t form = d.Below(8);
  Shape axes;
  for (int64_t i = 0; i < std::ssize(shape); ++i) {
    if (d.high_rank > 0 ? d.Coin() : (i == axis) == (form > 1)) {
      axes.push_back(i);
    }
  }
  d.Input(shape);
  if (d.Is("argmax") || d.Is("argmin")) {
    if (form > 0) d.Set("axis", axis);
  } else if (form > 0) {
    d.Set("axis", axes);
  }
  d.Set("keepdims", d.Coin());
  int64_t count = 1;
  for (const int64_t each : axes) count *= shape[each];
  d.Set("correction", std::min(d.Below(3), count - 1));
}

void AlongAxis(Draft& d) {
  const Draft::Line line = d.AnyLine();
  const int64_t length = line.length();
  d.Input(line.shape);
  d.Set("axis", line.axis);
  const bool option = d.Coin();
  d.Set("include_initial", option);
  d.Set("descending", option);
  if (d.Is("diff")) d.Set("n", option ? 1 : 2);
  if (d.Is("select")) d.Set("index", option ? length - 1 : d.Below(length));
  if (d.Is("repeat")) d.Set("repeats", d.OneOf({2, 3, 1, 5}));
  if (d.Is("top_k")) {
    d.Set("mode", option ? "largest" : "smallest");
    d.Set("k", std::min(length,
                        d.OneOf<int64_t>({1, 5, 50, length / 2 + 1, length})));
  }
}

void Fourier(Draft& d) {
  const Draft::Line line = d.AnyLine();
  d.Input(line.shape);
  d.Set("axis", line.axis);
  d.Set("n", line.length() + d.OneOf<int64_t>({0, 0, 3, -line.length() / 2}));
  d.Set("norm", d.OneOf({"backward", "ortho", "forward"}));
}

void Norm(Draft& d) {
  const int64_t width = d.lengths[1];
  d.Input(Joined({d.Axes(d.lengths[0]), {width}}));
  d.MaybeInput({width});
  if (d.Is("nn.layer_norm")) d.MaybeInput({width});
  d.Set("eps", d.OneOf({1e-5, 0.25, 1e-12, 0.01}));
}

void Search(Draft& d) {
  d.Input(d.Is("isin") ? d.Axes(d.lengths[0]) : Shape{d.lengths[0]});
  d.Input(d.Is("isin") ? Shape{d.lengths[1]} : d.Axes(d.lengths[1]));
  if (d.Is("searchsorted")) d.MaybeInput({d.lengths[0]});
  d.Set("side", d.OneOf({"left", "right"}));
  d.Set("invert", d.Coin());
}

// ----- Products.

void MatrixProduct(Draft& d) {
  const Shape batch = d.Axes(d.lengths[0]);
  const int64_t rows = d.lengths[1];
  const int64_t columns = d.lengths[2];
  const int64_t depth = d.lengths[3];
  const int64_t whole = d.Below(d.high_rank > 0 ? 6 : 3);
  Shape a = whole == 0 || whole == 2 ? batch : d.Broadcast(batch);
  Shape b = whole == 1 || whole == 2 ? batch : d.Broadcast(batch);
  const bool row = a.empty() && rows == 1 && d.Coin();
  const bool column = b.empty() && columns == 1 && d.Coin();
  d.Input(row ? Shape{depth} : Joined({a, {rows, depth}}));
  d.Input(column ? Shape{depth} : Joined({b, {depth, columns}}));
}

void VectorProduct(Draft& d) {
  const Draft::Line line = d.AnyLine();
  d.Input(line.shape);
  d.Input(d.Coin() ? line.shape
                   : Shape(line.shape.begin() + line.axis, line.shape.end()));
  d.Set("axis", line.axis - std::ssize(line.shape));
}

void TensorProduct(Draft& d) {
  const Shape& n = d.lengths;
  const bool crossed = d.Coin();
  d.Input({n[1], n[0], n[3]});
  d.Input(crossed ? Shape{n[3], n[2], n[0]} : Shape{n[0], n[3], n[2]});
  d.Set("axes1", Shape{1, 2});
  d.Set("axes2", crossed ? Shape{2, 0} : Shape{0, 1});
}

void QuantizedProduct(Draft& d) {
  const int64_t columns = d.lengths[1];
  const int64_t bits = d.OneOf({4, 8});
  const int64_t group = d.OneOf({2, 16, 32, 64, 128});
  const int64_t groups = (d.lengths[2] + group - 1) / group + d.Below(2);
  d.Input(Joined({d.Axes(d.lengths[0]), {groups * group}}));
  d.Input({columns, groups * group * bits / 8});
  d.Input({columns, groups});
  d.Input({columns, groups});
  d.Set("bits", bits);
}

void Convolution(Draft& d) {
  const Windows windows(d);
  int64_t in = d.lengths[1];
  int64_t out = d.lengths[2];
  int64_t groups = 1;
  if (const int64_t form = d.Below(6); form == 0) {
    groups = std::exchange(in, 1);
    out = 1 + d.Below(2);
  } else if (form == 1) {
    groups = 2 + d.Below(2);
  }
  d.Input(Joined({{d.lengths[0], in * groups}, windows.image}));
  d.Input(Joined({{out * groups, in}, windows.window}));
  d.MaybeInput({out * groups});
  d.Set("groups", groups);
}

void Pool(Draft& d) {
  d.Input(Joined({{d.lengths[0], d.lengths[1]}, Windows(d).image}));
}

void Attention(Draft& d) {
  const bool plain = d.Is("nn.attention");
  const Shape batch = d.Axes(d.lengths[0]);
  const int64_t key_heads = d.lengths[1];
  const int64_t heads = key_heads * (plain ? 1 : d.OneOf({1, 2, 3}));
  const int64_t width = d.lengths[2];
  const int64_t value_width = d.OneOf({width, width, width, width / 2 + 2});
  const int64_t queries = d.lengths[3];
  const int64_t keys = d.lengths[4];
  d.Input(Joined({batch, {heads, queries, width}}));
  d.Input(Joined({batch, {key_heads, keys, width}}));
  d.Input(Joined({batch, {key_heads, keys, value_width}}));
  if (d.Is("nn.attention_backward")) {
    d.Input(Joined({batch, {heads, queries, value_width}}));
  }
  for (int i = 0; i < (plain ? 1 : 2); ++i) {
    const Shape outer = d.Broadcast(Joined({batch, {heads, queries}}));
    d.MaybeInput(Joined({outer, {keys}}));
  }
  if (d.Coin()) d.Set("scale", d.OneOf({1.0, 0.03, -0.25}));
  if (d.Coin()) {
    d.Set("causal", plain ? Attr(true) : d.OneOf({"first", "last"}));
  }
}

void Factorisation(Draft& d) {
  const Shape batch = d.Axes(d.lengths[0]);
  const int64_t side = d.lengths[1];
  const bool oblong =
      d.Is("linalg.qr") || d.Is("linalg.svd") || d.Is("linalg.svdvals");
  const int64_t more = oblong ? d.OneOf({0, 3}) : 0;
  d.Input(Joined(
      {batch, d.Coin() ? Shape{side + more, side} : Shape{side, side + more}}));
  if (d.Is("linalg.solve")) d.Input(Joined({batch, {side, 1 + d.Below(9)}}));
  d.Set("full_matrices", d.Coin());
  d.Set("mode", d.OneOf({"reduced", "complete"}));
}

// ----- Ops that move elements.

void Indexing(Draft& d) {
  const Draft::Line line = d.AnyLine();
  const int64_t count = d.lengths[3];
  d.Input(line.shape);
  d.Set("axis", line.axis);
  if (d.Is("take_along_axis")) return d.Input(line.With({count}));
  const Shape indices =
      count % 2 == 0 && d.Coin() ? Shape{2, count / 2} : Shape{count};
  d.Input(indices);
  if (d.Is("take") || d.Is("take_at")) return;
  const Shape values = line.With(indices);
  d.Input(d.Below(4) == 0 ? d.Broadcast(values) : values);
}

void Slicing(Draft& d) {
  const Shape shape = d.AnyShape();
  Shape starts;
  Shape stops;
  Shape steps;
  Shape counts;
  for (const int64_t n : shape) {
    const bool whole = d.Below(d.high_rank > 0 ? 4 : 2) > 0;
    const int64_t low =
        whole ? 0 : d.OneOf<int64_t>({0, 1 % n, 3 % n, n / 2, n - 1});
    // A part may be whole vectors that do not start at one.
    const int64_t cut = whole ? 0 : d.OneOf<int64_t>({0, 1, (n - low) % 8});
    const int64_t high = std::max(n - cut, low + 1);
    const int64_t step = d.OneOf({1, 1, 1, 1, 1, 2, 3, -1, -2, 7, -5});
    starts.push_back(step > 0 ? low : high - 1);
    stops.push_back(step > 0 ? high : low - 1 - n);
    steps.push_back(step);
    counts.push_back((high - low - 1) / std::abs(step) + 1);
  }
  d.Input(shape);
  if (!d.Is("slice")) d.Input(d.Coin() ? counts : d.Broadcast(counts));
  d.Set("start", starts);
  d.Set("stop", stops);
  d.Set("step", steps);
}

void Joining(Draft& d) {
  const Draft::Line line = d.AnyLine();
  const bool uneven = d.Is("concat") && d.Coin();
  for (int64_t i = 0; i <= d.lengths[3]; ++i) {
    d.Input(uneven && d.Coin() ? line.With({d.Below(line.length() + 3)})
                               : line.shape);
  }
  d.Set("axis", line.axis + (d.Is("stack") ? d.Below(2) : 0));
}

void Reordering(Draft& d) {
  const Shape shape = d.AnyShape();
  const Shape order = d.Permutation(shape.size());
  const Shape some(order.begin(), order.end() - d.Below(std::ssize(order)));
  d.Input(shape);
  d.Set("axes", order);
  d.Set("axis", some);
  d.Set("source", some);
  d.Set("destination", d.Permutation(some.size()));
  d.Set("shape", Shape(shape.rbegin(), shape.rend()));
  if (!d.Is("roll")) return;
  Shape shifts;
  for (const int64_t axis : some) {
    shifts.push_back(d.Below(5 * shape[axis]) - 2 * shape[axis]);
  }
  d.Set("shift", shifts);
}

void Expansion(Draft& d) {
  const Shape shape = d.AnyShape();
  const Shape small = d.Broadcast(shape);
  d.Input(d.Is("sum_like") ? shape : small);
  if (d.Is("sum_like")) d.Input(small);
  if (d.Is("broadcast_like")) d.Input(shape);
  d.Set("shape", shape);
}

void Tiling(Draft& d) {
  Shape shape = d.AnyShape();
  Shape repetitions(shape.size(), 1);
  for (size_t i = 0; i < shape.size(); ++i) {
    if (d.Coin()) repetitions[i] = std::exchange(shape[i], 1 + d.Below(2));
  }
  d.Input(shape);
  d.Set("repetitions", repetitions);
}

void Padding(Draft& d) {
  const Shape shape = d.AnyShape();
  d.Input(shape);
  d.MaybeInput({});
  for (const std::string_view name : {"low", "high", "interior"}) {
    Shape amounts(shape.size());
    for (size_t i = 0; i < shape.size(); ++i) {
      if (d.Below(shape.size() > 3 || name == "interior" ? 5 : 2) > 0) continue;
      const int64_t crop = shape[i] > 2 && name != "interior" ? -1 : 1;
      amounts[i] = d.OneOf<int64_t>({1, 2, crop});
    }
    d.Set(name, amounts);
  }
}

}  // namespace tp::conformance::form
