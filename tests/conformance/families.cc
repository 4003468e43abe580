#include "tests/conformance/families.h"

#include <algorithm>

#include "tests/conformance/forms.h"

namespace tp::conformance {
namespace {

constexpr Family kUnary = {"nn.relu nn.sigmoid nn.silu copy stop_gradient",
                           form::Unary,
                           {16},
                           "[2051]",
                           "[1029*1021]; [64*7, 3072]",
                           18,
                           true};

constexpr Family kBinary = {
    "",
    form::Broadcasting,
    {16, 16},
    "[2051] [2051]",
    "[1029*1021] [1029*1021]; [64*7, 768] [768]; [2*1, 64, 28, 28] [64, 1, 1]; "
    "[5, 1] [1, 5]; [8] [8, 1]; [2, 3, 1] [3, 2]; [8, 8] [8]; [8, 8] [8, 1]",
    16,
    true};

constexpr Family kFamilies[] = {
    kUnary,
    {"nn.gelu",
     form::Unary,
     {16},
     "[2051]; [2051] approximate=True",
     kUnary.for_shapes,
     18,
     true},
    {"where",
     form::Broadcasting,
     {16, 16},
     "[2051] [2051] [2051]",
     "[1029*1021] [1029*1021] [1029*1021]; [128, 128] [12*1, 128, 128] []",
     16,
     true},
    {"clip",
     form::Clip,
     {16, 16},
     "[2051] [2051] [2051]; [259] [] []",
     "[1029*1021] [] []",
     16,
     true},
    {"astype",
     form::Conversion,
     {16},
     "[2051] dtype=float32; [2051] dtype=bfloat16; [2051] dtype=float16; "
     "[2051] dtype=int32; [515] dtype=bool; [515] dtype=float64; "
     "[515] dtype=int8; [515] dtype=uint8; [515] dtype=int16; "
     "[515] dtype=uint16; [515] dtype=uint32; [515] dtype=int64; "
     "[515] dtype=uint64; [67] dtype=complex64",
     "[1029*1021] dtype=bfloat16; [1029*1021] dtype=float32",
     18,
     true},
    {"bitcast",
     form::Conversion,
     {14},
     "[2052] dtype=float32; [68] dtype=int32; [68] dtype=uint8"},
    {"zeros_like ones_like", form::Unary, {16}, "", kUnary.for_shapes},
    {"full_like", form::Unary, {16}, "[67] []", "[1029*1021] []"},
    {"flatnonzero", form::Unary, {16, 16}, "[67]; [5003]", "[1048583]"},
    {"zeros ones", form::Creation, {16}, "", "shape=[16777259]"},
    {"full", form::Creation, {16}, "[] shape=[67]", "[] shape=[16777259]"},
    {"random.uniform random.normal",
     form::Creation,
     {16},
     "[] shape=[2051]",
     "[] shape=[1048583]"},
    {"random.integers", form::Creation, {16}, "[] shape=[67] low=-3 high=1000"},
    {"arange",
     form::Range,
     {16},
     "",
     "start=1048583; start=0.0 stop=8751.0 step=0.125"},
    {"linspace", form::Range, {16}, "", "start=-3.0 stop=5.0 num=70001"},
    {"eye", form::Diagonals, {16, 16, 16}, "", "n_rows=1031"},
    {"tril triu linalg.diagonal",
     form::Diagonals,
     {16, 16, 16},
     "[5, 7]",
     "[1049*251, 2, 3]"},

    {"sum prod max min mean var std logsumexp count_nonzero any all",
     form::Reduction,
     {16, 16, 16},
     "[3, 67] axis=[1]; [37, 5] axis=[0]; [2, 4100] axis=[1]; "
     "[4100, 2] axis=[0]; [70001]",
     "[1049*251, 5] axis=[1]; [1048583]; [2, 50257] axis=[1]; "
     "[128, 768] axis=[0]; [8, 64, 14, 14] axis=[0, 2, 3]; "
     "[2*1, 2048, 7, 7] axis=[2, 3]; [4103, 259] axis=[0]; "
     "[259, 4103] axis=[1]; [5, 1031, 67] axis=[1]"},
    {"argmax argmin",
     form::Reduction,
     {16, 16, 16},
     "[3, 67] axis=1; [37, 5] axis=0; [2, 4100] axis=1; [4100, 2] axis=0; "
     "[70001]",
     "[1049*251, 5] axis=1; [3, 151936] axis=1; [16777260]"},
    {"nn.softmax nn.log_softmax cumulative_sum cumulative_prod",
     form::AlongAxis,
     {16, 16, 16},
     "[9, 67] axis=1; [37, 5] axis=0; [4, 4100] axis=1; [2051, 2] axis=0; "
     "[70001] axis=0",
     "[1049*251, 5] axis=1; [1048583] axis=0; [2, 151936] axis=1; "
     "[12*1, 197, 197] axis=2; [2053, 131] axis=0; [131, 2053] axis=1"},
    {"sort argsort",
     form::AlongAxis,
     {16, 16, 16},
     "[3, 67]; [37, 5] axis=0 descending=True; [2, 4100] descending=True; "
     "[4100]",
     "[263*251, 5]; [151936]",
     16},
    {"top_k",
     form::AlongAxis,
     {16, 16, 16},
     "[3, 67] k=5; [37, 5] k=37 axis=0 mode='smallest'; [2, 4100] k=300",
     "[263*251, 8] k=2; [151936] k=50",
     16},
    {"diff", form::AlongAxis, {16, 16, 16}, "[3, 67]", "[1049*251, 5]"},
    {"select",
     form::AlongAxis,
     {16, 16, 16},
     "",
     "[1049*251, 5] axis=1 index=3"},
    {"repeat",
     form::AlongAxis,
     {16, 16, 16},
     "",
     "[1049*251, 2] repeats=3 axis=1; [3] repeats=300; [2] repeats=70001"},
    {"fft.fft fft.ifft fft.rfft fft.irfft",
     form::Fourier,
     {10, 14, 10},
     "[3, 20]",
     "[263*251, 4]; [30, 400]",
     14},
    {"nn.layer_norm",
     form::Norm,
     {16, 16},
     "[5, 67] [67] [67]; [3, 768] eps=1e-12; [2, 4100] [4100] [4100]",
     "[1049*251, 8] [8] [8]; [64*7, 768] [768] [768]; [2, 12288] [12288]"},
    {"nn.rms_norm",
     form::Norm,
     {16, 16},
     "[5, 67] [67]; [3, 768] eps=1e-6; [2, 4100] [4100]",
     "[1049*251, 8] [8]; [16*7, 4096] [4096]; [3, 5120] [5120]"},
    {"searchsorted",
     form::Search,
     {16, 16},
     "[67] [67]; [67] [67] side='right'; [4100] [515]"},
    {"isin", form::Search, {13, 13}, "[67] [9]"},

    {"matmul wide_matmul",
     form::MatrixProduct,
     {16, 16, 16, 16},
     "[5, 7] [7, 3]; [16, 32] [32, 16]; [3, 1] [1, 3]; [2, 4100] [4100, 3]; "
     "[2, 128] [128, 128]",
     "[1049*251, 5] [5, 4]; [263*251, 2, 3] [263*251, 3, 2]; "
     "[32*4, 768] [768, 768]; [1, 768] [768, 3072]; [4, 11008] [11008, 32]; "
     "[12*1, 128, 64] [12*1, 64, 128]; [1, 64] [64, 50257]; "
     "[16*16, 2048] [2048, 128]; [343*3, 1027] [1027, 1025]; [67, 9] [9, 69]; "
     "[131, 9] [9, 133]; [259, 9] [9, 261]; [16, 16] [16, 16]; "
     "[3, 12, 5, 8] [3, 12, 8, 5]; [2, 40, 3, 4] [2, 40, 4, 3]; "
     "[5, 4103] [4103, 67]; [67, 4103] [4103, 5]; [1, 4103] [4103, 259]; "
     "[261, 1031] [1031, 1]; [133, 1031] [1031, 131]",
     24},
    {"vecdot",
     form::VectorProduct,
     {16, 16, 16},
     "[3, 67] [3, 67]; [4100] [4100]",
     "[1049*251, 5] [1049*251, 5]"},
    {"linalg.tensordot", form::TensorProduct, {8, 12, 12, 12}},
    {"nn.quantized_matmul",
     form::QuantizedProduct,
     {10, 12, 13},
     "[3, 64] [5, 32] [5, 2] [5, 2] bits=4; "
     "[3, 64] [5, 64] [5, 1] [5, 1] bits=8",
     "[1, 4096] [128, 2048] [128, 32] [128, 32] bits=4",
     20},
    {"nn.conv",
     form::Convolution,
     {12, 12, 12, 12, 14},
     "[2, 3, 6, 7] [4, 3, 3, 3] [4] padding=[1]; [1, 515, 4] [2, 515, 3]",
     "[263*251, 2, 4] [2, 2, 3]; "
     "[1, 3, 224, 224] [8, 3, 7, 7] stride=[2] padding=[3]; "
     "[2*1, 64, 28, 28] [64, 64, 3, 3] [64] padding=[1]; "
     "[1, 256, 14, 14] [512, 256, 1, 1] stride=[2]; "
     "[1, 96, 28, 28] [96, 1, 7, 7] [96] padding=[3] groups=96; "
     "[1, 3, 64, 64] [96, 3, 16, 16] [96] stride=[16]; "
     "[1, 80, 3000] [8, 80, 3] [8] padding=[1]; "
     "[2, 64, 11, 9] [64, 1, 3, 3] [64] groups=64 dilation=[2, 3] padding=[2, "
     "1]; "
     "[2, 64, 11, 9] [128, 1, 3, 5] groups=64 stride=[2, 1] padding=[0, 1, 2, "
     "1]; "
     "[2, 64, 8, 10] [64, 64, 3, 3] padding=[1, 0]; "
     "[1, 64, 9, 8] [64, 64, 3, 3] [64] padding=[0, 1, 2, 0]; "
     "[1, 64, 9, 8] [64, 64, 3, 3] dilation=[2] padding=[2]; "
     "[1, 64, 9, 8] [64, 32, 3, 3] groups=2 stride=[1, 2]; "
     "[2, 67, 9, 8] [69, 67, 1, 1] [69] padding=[1, 0]; "
     "[1, 32, 9, 11] [32, 32, 3, 3] padding=[1]; "
     "[4, 2, 30, 30] [4, 2, 28, 28]; [1, 1, 35, 37] [2, 1, 33, 35]; "
     "[1, 2, 4110] [2, 2, 4100]; "
     "[1, 2, 9, 9] [2, 2, 3, 3] padding=[-1, 2, 1, -2]",
     20},
    {"nn.max_pool nn.argmax_pool nn.sum_pool",
     form::Pool,
     {12, 12, 12, 14},
     "[2, 3, 9, 8] window=[3] stride=[2] padding=[1]; [1, 2, 8, 8] window=[2]; "
     "[1, 2, 33, 35] window=[33, 35]",
     "[263*251, 2, 4] window=[2]; "
     "[1, 8, 112, 112] window=[3] stride=[2] padding=[1]; "
     "[1, 2048, 7, 7] window=[7]; [1, 1, 300, 300] window=[2]",
     16},
    {"nn.attention",
     form::Attention,
     {8, 7, 9, 12, 13},
     "[2, 9, 8] [2, 11, 8] [2, 11, 8] [2, 9, 11]; "
     "[9, 16] [9, 16] [9, 16] causal=True; "
     "[5, 8] [1100, 8] [1100, 8] [5, 1100]; [3, 8] [300, 8] [300, 8]; "
     "[1, 4] [2100, 4] [2100, 4]",
     "[263*251, 2, 4] [263*251, 3, 4] [263*251, 3, 4]; "
     "[12*1, 197, 64] [12*1, 197, 64] [12*1, 197, 64]; "
     "[1, 256, 128] [1, 256, 128] [1, 256, 128] causal=True; "
     "[1100, 8] [1100, 8] [1100, 8] causal=True",
     21},
    {"nn.grouped_attention",
     form::Attention,
     {8, 7, 9, 12, 13},
     "[4, 9, 8] [2, 11, 8] [2, 11, 8] [4, 9, 11]; "
     "[4, 9, 8] [2, 11, 8] [2, 11, 8] None [9, 11] causal='last'; "
     "[2, 3, 8] [1, 1100, 8] [1, 1100, 8] None [2, 3, 1100]",
     "[263*251, 2, 1, 4] [263*251, 1, 3, 4] [263*251, 1, 3, 4]; "
     "[32, 1, 128] [8, 300, 128] [8, 300, 128] causal='last'; "
     "[4, 128, 64] [2, 384, 64] [2, 384, 64] causal='last'",
     21},
    {"nn.attention_backward",
     form::Attention,
     {6, 6, 8, 11, 11},
     "[4, 9, 8] [2, 11, 8] [2, 11, 8] [4, 9, 8] [4, 9, 11]",
     "[2, 128, 64] [2, 128, 64] [2, 128, 64] [2, 128, 64] causal='first'",
     18},
    {"linalg.cholesky linalg.inv linalg.det linalg.slogdet "
     "linalg.svdvals linalg.eigh linalg.eigvalsh",
     form::Factorisation,
     {8, 6},
     "[2, 2]; [2, 3, 3]; [6, 6]",
     "[263*251, 2, 2]",
     8},
    {"linalg.eig linalg.eigvals",
     form::Factorisation,
     {8, 6},
     "[2, 2]; [2, 3, 3]; [6, 6]",
     "",
     8},
    {"linalg.qr",
     form::Factorisation,
     {8, 6},
     "[2, 3, 3]; [6, 4]; [3, 5]; [6, 4] mode='complete'",
     "[300, 5]; [5, 300]",
     8},
    {"linalg.svd",
     form::Factorisation,
     {8, 6},
     "[2, 3, 3]; [6, 4]; [3, 5]",
     "[300, 5] full_matrices=False; [5, 300] full_matrices=False",
     8},
    {"linalg.solve",
     form::Factorisation,
     {8, 7},
     "[2, 2] [2]; [6, 6] [6, 2]",
     "[263*251, 2, 2] [263*251, 2, 1]; [5, 5] [5, 67]; [3, 3] [3, 1100]",
     8},

    {"take",
     form::Indexing,
     {16, 16, 16, 16},
     "[67] [67]; [9, 5] [37] axis=0",
     "[1049*251, 5] [3] axis=1; [1048583] [515]; [50257, 32] [4, 128] axis=0"},
    {"take_along_axis",
     form::Indexing,
     {16, 16, 16, 16},
     "[5, 67] [5, 9]",
     "[1049*251, 5] [1049*251, 2]; [3, 151936] [3, 50]"},
    {"put scatter_add",
     form::Indexing,
     {16, 16, 16, 16},
     "[67] [67] [67]; [9, 5] [37] [37, 5] axis=0; [3] [4100] [4100]",
     "[1048583] [515] [515]; [30522, 16] [512] [512, 16] axis=0"},
    {"take_at assign_at", form::Indexing, {12, 16, 12, 12}},
    {"slice",
     form::Slicing,
     {16, 16, 16},
     "",
     "[1049*251, 5] start=[0, 1] stop=[2147483647, 5] step=[1, 1]; "
     "[4, 80] start=[0, 3] stop=[4, 67] step=[1, 1]; "
     "[3, 1000] start=[0, 1] stop=[3, 1000] step=[1, 300]"},
    {"update assign",
     form::Slicing,
     {16, 16, 16},
     "",
     "[1049*251, 5] [1049*251, 4] start=[0, 1] stop=[2147483647, 5] step=[1, "
     "1]; "
     "[4, 80] [4, 64] start=[0, 3] stop=[4, 67] step=[1, 1]"},
    {"concat stack",
     form::Joining,
     {16, 16, 16, 9},
     "[3, 5] [3, 5] axis=1",
     "[1049*251, 3] [1049*251, 3] axis=1; [3] [64]; "
     "[4, 5] [4, 3] [4, 16] axis=1",
     16},
    {"permute_dims",
     form::Reordering,
     {16, 16, 16},
     "[5, 7] axes=[1, 0]",
     "[2100007, 2] axes=[1, 0]; [263*251, 2, 3] axes=[0, 2, 1]; "
     "[8, 8] axes=[1, 0]; [64, 64] axes=[1, 0]; [64, 128] axes=[1, 0]; "
     "[2*1, 128, 12, 64] axes=[0, 2, 1, 3]; [1025, 1027] axes=[1, 0]; "
     "[2*1, 64, 28, 28] axes=[0, 2, 3, 1]"},
    {"matrix_transpose",
     form::Reordering,
     {16, 16, 16},
     "",
     "[1049*251, 2, 3]; [8, 8]; [64, 64]; [64, 128]"},
    {"flip",
     form::Reordering,
     {16, 16, 16},
     "",
     "[1049*251, 5] axis=[1]; [67]"},
    {"roll",
     form::Reordering,
     {16, 16, 16},
     "",
     "[1049*251, 5] shift=[2] axis=[1]; [70001] shift=[66000]"},
    {"moveaxis reshape", form::Reordering, {16, 16, 16}},
    {"broadcast_to",
     form::Expansion,
     {16, 16, 16},
     "",
     "[1021] shape=[16433, 1021]; [70001, 1] shape=[70001, 3]"},
    {"broadcast_like sum_like", form::Expansion, {16, 16, 16}},
    {"tile",
     form::Tiling,
     {16, 16, 16},
     "",
     "[1049*251, 2] repetitions=[1, 3]; [3] repetitions=[70001]",
     16},
    {"pad",
     form::Padding,
     {16, 16, 16},
     "[3, 5] [] low=[1, 2] high=[2, 1]",
     "[1049*251, 3] [] low=[0, 1] high=[0, 2]; [3] [] low=[300] high=[70001]",
     16},
};

// Whether it has nothing but `count` operands, and a sample of scalars.
bool MapsElements(const TpOp& op, size_t count) {
  const TpSample* first = api->op_sample(&op, 0);
  return first != nullptr && op.num_params == count &&
         first->num_inputs == count && HasOperands(op) &&
         support::IsBuiltIn(op) &&
         std::all_of(first->shapes, first->shapes + count,
                     [](const TpAttr& shape) { return shape.ints.size == 0; });
}

}  // namespace

bool IsAmong(const TpOp& op, std::string_view names) {
  while (!names.empty()) {
    const std::string_view name = names.substr(0, names.find(' '));
    if (name == op.name) return true;
    names.remove_prefix(std::min(name.size() + 1, names.size()));
  }
  return false;
}

const Family* FamilyOf(const TpOp& op) {
  for (const Family& family : kFamilies) {
    if (IsAmong(op, family.ops)) return &family;
  }
  if (MapsElements(op, 1)) return &kUnary;
  return MapsElements(op, 2) ? &kBinary : nullptr;
}

}  // namespace tp::conformance
