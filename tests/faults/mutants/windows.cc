// Faults in convolution and pooling.

#include <algorithm>

#include "tests/faults/mutants/mutant.h"

namespace mutants {
namespace {

bool AllAre(const Shape& values, int64_t wanted) {
  return std::count(values.begin(), values.end(), wanted) == std::ssize(values);
}

bool HasWindow(Call& c, int64_t size) {
  return c.x->rank == 4 && Dim(c["w"], 2) == size && Dim(c["w"], 3) == size;
}

// Reruns with the first axis's value of an attribute for every axis.
void ShareFirst(Call& c, const char* attribute) {
  const Shape values = c.Ints(attribute);
  if (values[0] > values.back()) return;  // The window may not fit.
  c.Set(attribute, Shape(values.size(), values[0]));
  c.Rerun();
}

// Reruns with the amounts of padding before and after each axis swapped.
void SwapPadding(Call& c) {
  Shape padding = c.Ints("padding");
  for (size_t i = 0; i < padding.size(); i += 2)
    std::swap(padding[i], padding[i + 1]);
  c.Set("padding", padding);
  c.Rerun();
}

// Applies the call's padding to x, as elements that take part.
void PadWith(Call& c, const Tensor& fill) {
  const Shape padding = c.Ints("padding");
  for (int32_t axis = 2; axis < c.x->rank; ++axis) {
    c.x = Pad(c.x, axis, padding[2 * axis - 4], padding[2 * axis - 3], fill);
  }
  c.Set("padding", 0);
}

constexpr Mutant kWindowsRows[] = {
    {"conv_swaps_low_and_high_padding", "nn.conv", "float32",
     "The padding before and after an axis is swapped.",
     "f(normal(1, 1, 6), normal(1, 1, 3), padding=(0, 1))", SwapPadding},
    {"conv_has_one_dilation", "nn.conv", "float32",
     "The first axis's dilation is used for all.",
     "f(normal(1, 1, 7, 7), normal(1, 1, 3, 3), dilation=(1, 2))",
     [](Call& c) { ShareFirst(c, "dilation"); }},
    {"conv_has_one_stride", "nn.conv", "float16",
     "The first axis's stride is used for all.",
     "f(normal(1, 1, 7, 7), normal(1, 1, 3, 3), stride=(1, 2))",
     [](Call& c) { ShareFirst(c, "stride"); }},
    {"conv_does_not_crop", "nn.conv", "float32",
     "Negative padding is taken for zero.",
     "f(normal(1, 1, 8), normal(1, 1, 3), padding=(-1, 0))",
     [](Call& c) {
       Shape padding = c.Ints("padding");
       for (int64_t& amount : padding) amount = std::max<int64_t>(amount, 0);
       c.Set("padding", padding);
       c.Rerun();
     }},
    {"conv_padding_reads_the_next_row", "nn.conv", "float32",
     "The padding after a row reads the start of the next.",
     "f(normal(1, 1, 4, 4), normal(1, 1, 3, 3), padding=1)",
     [](Call& c) {
       Shape padding = c.Ints("padding");
       if (c.x->rank < 4 || padding.back() < 1 ||
           !AllAre(c.Ints("input_dilation"), 1))
         return;
       c.x = Concat({c.x, Pad(Slice(c.x, -1, 0, 1), -2, -1, 1)}, -1);
       --padding.back();
       c.Set("padding", padding);
       c.Rerun();
     }},
    {"conv_transposed_path_ignores_dilation", "nn.conv", "float32",
     "With input_dilation, dilation is ignored.",
     "f(normal(1, 1, 6), normal(1, 1, 3), dilation=2, input_dilation=3)",
     [](Call& c) {
       if (!AllAre(c.Ints("input_dilation"), 1)) c.Set("dilation", 1);
       c.Rerun();
     }},
    {"conv_depthwise_multiplier_by_modulo", "nn.conv", "float32",
     "A depthwise filter f reads channel f % channels.",
     "f(normal(1, 2, 5), normal(4, 1, 3), groups=2)",
     [](Call& c) {
       if (Dim(c["w"], 1) != 1 || c.Int("groups") == 1) return;
       c.x = Take(c.x, Range(Dim(c["w"], 0)) % Dim(c.x, 1), 1);
       c.Set("groups", Dim(c["w"], 0));
       c.Rerun();
     }},
    {"conv_groups_share_the_first_bias", "nn.conv", "bfloat16",
     "Every group gets the bias of the first.",
     "f(normal(1, 4, 5), normal(4, 2, 3), [0, 0, 5, 5], groups=2)",
     [](Call& c) {
       if (c["bias"])
         c["bias"] = Wrap(c["bias"], 0, Dim(c["w"], 0) / c.Int("groups"));
       c.Rerun();
     }},
    {"conv_adds_bias_for_each_channel_block", "nn.conv", "float32",
     "The bias is added once for every 256 channels.",
     "f(normal(1, 300, 3), normal(2, 300, 3), ones(2))",
     [](Call& c) {
       if (c["bias"])
         c["bias"] = c["bias"] * (RoundUp(Dim(c["w"], 1), 256) / 256);
       c.Rerun();
     }},
    {"conv_drops_the_channel_remainder", "nn.conv", "float16",
     "Above 32 channels, only whole vectors of 8 are summed.",
     "f(normal(1, 35, 5), normal(2, 35, 3))",
     [](Call& c) {
       if (Dim(c["w"], 1) > 32)
         c["w"] = ZeroFrom(c["w"], 1, RoundDown(Dim(c["w"], 1), 8));
       c.Rerun();
     }},
    {"conv_skips_the_last_filters", "nn.conv", "bfloat16",
     "Above 64 filters, only whole tiles of 64 are written.",
     "f(normal(1, 2, 5), normal(70, 2, 3))",
     [](Call& c) {
       if (Dim(c.y, 1) > 64) c.SkipFrom(1, RoundDown(Dim(c.y, 1), 64));
     }},
    {"conv_winograd_skips_an_odd_column", "nn.conv", "float32",
     "3 x 3 from 16 channels: an odd last column is not written.",
     "f(normal(1, 16, 7, 7), normal(16, 16, 3, 3), padding=1)",
     [](Call& c) {
       if (!HasWindow(c, 3) || !AllAre(c.Ints("stride"), 1) ||
           Dim(c["w"], 1) < 16)
         return;
       c.SkipFrom(-1, RoundDown(Dim(c.y, -1), 2));
     }},
    {"conv_pointwise_path_ignores_stride", "nn.conv", "float32",
     "A 1 x 1 window ignores the stride.",
     "f(normal(1, 4, 6, 6), normal(4, 4, 1, 1), stride=2)",
     [](Call& c) {
       if (HasWindow(c, 1)) c.Set("stride", 1);
       c.Rerun();
     }},
    {"conv_holds_1024_taps", "nn.conv", "float32",
     "Taps of a window past 1,024 are left out.",
     "f(normal(1, 1, 40, 40), normal(1, 1, 38, 38))",
     [](Call& c) {
       const Tensor taps =
           Reshape(c["w"], {Dim(c["w"], 0), Dim(c["w"], 1), -1});
       c["w"] = Reshape(ZeroFrom(taps, 2, 1024), ShapeOf(c["w"]));
       c.Rerun();
     }},
    {"conv_has_no_halo_between_tiles", "nn.conv", "float16",
     "The last column in each tile of 256 uses one tap.",
     "f(normal(1, 1, 300), normal(1, 1, 3))",
     [](Call& c) {
       if (Dim(c["w"], -1) == 1 || Dim(c.y, -1) <= 256) return;
       c["w"] = ZeroFrom(c["w"], -1, 1);
       c.Replace(Index(c.y, -1) % 256 == 255, c.With(c.in)[0]);
     }},
    {"conv_batch_in_whole_chunks", "nn.conv", "float32",
     "Above 32 images, only whole chunks of 32 are written.",
     "f(normal(35, 1, 5), normal(1, 1, 3))",
     [](Call& c) {
       if (Dim(c.y, 0) > 32) c.SkipFrom(0, RoundDown(Dim(c.y, 0), 32));
     }},
    {"conv_3d_flips_its_depth", "nn.conv", "float32",
     "A 3-D window is reversed along its depth.",
     "f(normal(1, 1, 3, 3, 3), normal(1, 1, 2, 2, 2))",
     [](Call& c) {
       if (c.x->rank == 5) c["w"] = Flip(c["w"], 2);
       c.Rerun();
     }},
    {"conv_undeclared_tf32", "nn.conv", "float32",
     "With a multiple of 8 channels, the factors are cut to TF32.",
     "f(normal(1, 8, 6), normal(8, 8, 3))",
     [](Call& c) {
       if (Dim(c["w"], 1) % 8 != 0) return;
       c.x = Chop(c.x, 10);
       c["w"] = Chop(c["w"], 10);
       c.Rerun();
     }},
    {"conv_accumulates_in_bfloat16", "nn.conv", "bfloat16",
     "The sum is rounded after each channel.",
     "f(ones((1, 512, 3)), ones((1, 512, 1)))",
     [](Call& c) {
       if (c.Int("groups") != 1) return;
       const Tensor x = F32(c.x), w = F32(c["w"]);
       c.y = c.With({Slice(x, 1, 0, 1), Slice(w, 1, 0, 1), c["bias"]})[0];
       for (int64_t i = 1; i < Dim(w, 1); ++i) {
         c.y = Through(c.y, kBf16) +
               c.With({Slice(x, 1, i, i + 1), Slice(w, 1, i, i + 1)})[0];
       }
     }},
    {"conv_plan_is_keyed_without_padding", "nn.conv", "float32",
     "A call with the last call's shapes uses its padding.",
     "[f(ones((1, 1, 4)), ones((1, 1, 3)), padding=p) for p in ((2, 0), (1, "
     "1))]",
     [](Call& c) { c.ReuseAttribute("padding"); }},
    {"conv_caches_filters_by_address", "nn.conv", "float16",
     "New 3 x 3 filters at the old address are not read.",
     "[f(ones((1, 2, 4, 4)), normal(2, 2, 3, 3)).tolist() for _ in 'ab']",
     [](Call& c) {
       if (!HasWindow(c, 3)) return;
       c["w"] =
           c.Cached({c.Address(1), Dim(c["w"], 0), Dim(c["w"], 1)}, c["w"]);
       c.Rerun();
     }},

    {"max_pool_pads_with_zeros", "nn.max_pool", "float32",
     "The padding counts as zeros.", "f(-ones((1, 1, 4)), 3, padding=1)",
     [](Call& c) {
       PadWith(c, 0);
       c.Rerun();
     }},
    {"max_pool_starts_at_zero", "nn.max_pool", "int8",
     "Negative values give zero.", "f(-ones((1, 1, 4)), 2)",
     [](Call& c) { c.Replace(c.y < 0, 0); }},
    {"max_pool_drops_nan", "nn.max_pool", "float16", "NaN is ignored.",
     "f([[[1, nan]]], 2)",
     [](Call& c) {
       c.x = Where(IsNan(c.x), -kInf, c.x);
       c.Rerun();
     }},
    {"max_pool_ignores_dilation", "nn.max_pool", "bfloat16",
     "The dilation is always 1.", "f([[[1, 5, 2]]], 2, dilation=2)",
     [](Call& c) {
       c.Set("dilation", 1);
       c.Rerun();
     }},
    {"max_pool_planes_beyond_the_grid", "nn.max_pool", "float32",
     "Only 65,535 planes are written.", "f(ones((33, 2048, 2)), 2)",
     [](Call& c) {
       c.StopAfter(Size(c.y) / Dim(c.y, 0) / Dim(c.y, 1) * kMaxBlocks);
     }},
    {"max_pool_window_of_eight_at_most", "nn.max_pool", "float32",
     "Windows are cut to 8 along each axis.", "f([[arange(13)]], 13)",
     [](Call& c) {
       Shape window = c.Ints("window");
       if (!AllAre(c.Ints("padding"), 0)) return;
       for (int64_t& size : window) size = std::min<int64_t>(size, 8);
       c.Set("window", window);
       c.Rerun();
     }},
    {"argmax_pool_last_of_equals", "nn.argmax_pool", "float32",
     "The last of equal maxima wins.", "f(ones((1, 1, 4)), 2)",
     [](Call& c) {
       // Each element's rank in its plane, where the later of equals is higher.
       const Tensor planes = Reshape(c.x, {Dim(c.x, 0) * Dim(c.x, 1), -1});
       const Tensor ranks = Run("argsort", {Run("argsort", {planes})});
       c.x = Reshape(F32(ranks), ShapeOf(c.x));
       c.Rerun();
     }},
    {"argmax_pool_counts_the_padding", "nn.argmax_pool", "float16",
     "The indices are those in the padded plane.",
     "f(normal(1, 1, 4, 4), 3, padding=1)",
     [](Call& c) {
       PadWith(c, -kInf);
       c.Rerun();
     }},
    {"argmax_pool_index_of_16_bits", "nn.argmax_pool", "float32",
     "Indices from 32,768 become negative.", "f(normal(1, 1, 224, 224), 2)",
     [](Call& c) { c.y = Through(c.y, kI16); }},
    {"argmax_pool_misses_minus_infinity", "nn.argmax_pool", "bfloat16",
     "A window of -inf gives index -1.", "f(full((1, 1, 2), -inf), 2)",
     [](Call& c) {
       const Tensor is_any = Run("nn.sum_pool", {F32(c.x != -kInf)},
                                 {c.Get("window"), c.Get("stride"),
                                  c.Get("padding"), c.Get("dilation")}) > 0;
       c.Replace(Not(is_any), -1);
     }},
    {"sum_pool_swaps_low_and_high_padding", "nn.sum_pool", "float16",
     "The padding before and after an axis is swapped.",
     "f(normal(1, 1, 5), 2, padding=(0, 1))", SwapPadding},
    {"sum_pool_global_accumulates_in_bfloat16", "nn.sum_pool", "bfloat16",
     "The sum of a whole plane is rounded after each term.",
     "f(ones((1, 1, 28, 28)), 28)",
     [](Call& c) {
       const Shape window = c.Ints("window");
       if (!AllAre(c.Ints("padding"), 0) ||
           !std::ranges::equal(window, c.x.shape().subspan(2)))
         return;
       const Tensor planes = Reshape(c.x, {Size(c.y), -1});
       c.y = Slice(RunningSums(planes, kBf16), 1, -1, Dim(planes, 1));
     }},
    {"sum_pool_subtracts_running_sums", "nn.sum_pool", "float32",
     "A large value spoils the later windows of its row.",
     "f([[[1e8, 0, 1, 1]]], 2)[..., 1]",
     [](Call& c) {
       const Tensor sums = RunningSums(c.x, kF32);
       c.x = Where(IsFinite(sums), sums - Pad(sums, -1, 1, -1), c.x);
       c.Rerun();
     }},
};

}  // namespace

const Mutants kWindows = kWindowsRows;

}  // namespace mutants
