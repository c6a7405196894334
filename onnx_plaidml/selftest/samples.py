"""The models of the selftest: every schedule and type, at sizes that leave ragged edges."""

from math import inf, nan

from onnx_plaidml.dtypes import FLOAT64
from onnx_plaidml.selftest.sample import Sample

_SUMS = 2e-5
_SIXTEEN_BITS = 1e-2
_SPECIAL = {
    "a": [0, -0.0, inf, -inf, nan, 1, 0, inf, 2.5],
    "b": [0, 1, inf, 2, 1, 0, -3, -0.0, nan],
}

_ELEMENTWISE = {
    "arithmetic": Sample(
        """(float[1003] a, float[1003] b) => (sum, product, high, low, even, below, chosen) {
            sum = Add(a, b)  product = Mul(a, b)  high = Max(a, b)  low = Floor(a)  even = Round(a)
            below = Less(a, b)  size = Abs(b)  chosen = Where(below, a, size) }""",
        values=_SPECIAL,
    ),
    "division": Sample(
        """(float[4099] a, float[4099] b) => (quotient, root) {
            quotient = Div(a, b)  root = Sqrt(a) }""",
        values=_SPECIAL,
    ),
    "contraction": Sample(
        """(float[1003] a, float[1003] a_again) => (zero) {
            p = Mul(a, a)  q = Mul(a_again, a_again)  d = Sub(p, q)  zero = Sqrt(d) }"""
    ),
    "functions": Sample(
        """(float[1003] a, float[1003] b) => (exp, log, tanh, erf, sigmoid, sin, atan, power) {
            exp = Exp(a)  log = Log(b)  tanh = Tanh(a)  erf = Erf(a)  sigmoid = Sigmoid(a)
            sin = Sin(a)  atan = Atan(a)  power = Pow(sigmoid, erf) }""",
        1e-5,
    ),
    "integers": Sample(
        """(int64[67] a, int64[67] b, int8[67] c, uint32[67] d, uint32[67] e)
        => (product, quotient, rest, wrapped, mixed) {
            product = Mul(a, b)  quotient = Div(a, b)  rest = Mod(a, b)
            square = Mul(c, c)  wrapped = Mul(square, c)  mixed = BitwiseXor(d, e) }""",
        values={"a": [2**53 + 1, -(2**62) - 3], "b": [7, -1]},
    ),
    "casts": Sample(
        """(float[8] a, float[67] b, int64[67] c) => (long, byte, real, truth, half, brain) {
            long = Cast<to = 7>(a)  whole = Cast<to = 6>(b)  byte = Cast<to = 2>(whole)
            real = Cast<to = 1>(c)  truth = Cast<to = 9>(c)
            half = Cast<to = 10>(b)  short = Cast<to = 16>(b)  brain = Cast<to = 1>(short) }""",
        values={"a": [3e9, -7.9], "b": [300.5, -2.5], "c": [2**40 + 1]},
    ),
    "float64": Sample(
        """(double[19, 33] a, double[33, 21] w) => (y) { p = MatMul(a, w)  y = Tanh(p) }""",
        1e-12,
        needs=FLOAT64,
    ),
    "large": Sample(
        """(float[n] a) => (y) { y = Neg(a) }""", sizes=[{"n": 5}, {"n": 9}, {"n": 300_007}]
    ),
}

_PRODUCTS = {
    "products": Sample(
        """(float[67, 45] a, float[45, 70] w, float[70] wb, float[3, 17, 9] b, float[3, 9, 33] c,
            float[1, 2500] d, float[2500, 20] wd) => (dense, batched, deep) {
            dense = Gemm(a, w, wb)  batched = MatMul(b, c)  deep = MatMul(d, wd) }""",
        _SUMS,
    ),
    "convolutions": Sample(
        """(float[1, 32, 14, 13] x, float[32, 32, 3, 3] w, float[24, 32, 1, 1] w1,
            float[1, 3, 19, 17] image, float[16, 3, 5, 5] w2, float[16, 4, 2, 2] w3)
        => (y, down, up) {
            c = Conv<pads = [1, 1, 1, 1]>(x, w)  r = Relu(c)  y = Conv(r, w1)
            down = Conv<strides = [2, 2], pads = [2, 2, 2, 2]>(image, w2)
            up = ConvTranspose<strides = [2, 2]>(down, w3) }""",
        1e-4,
    ),
    "depthwise": Sample(
        """(float[1, 24, 11, 9] x, float[24, 1, 3, 3] w, float[18, 8, 1, 3] wg,
            float[1, 1, 10, 4] thin, float[1, 1, 4, 1] wt) => (grouped, narrow) {
            d = Conv<group = 24, pads = [1, 1, 1, 1]>(x, w)  grouped = Conv<group = 3>(d, wg)
            narrow = Conv<strides = [2, 2], pads = [2, 0, 2, 0]>(thin, wt) }""",
        _SUMS,
    ),
    "network": Sample(
        """(float[1, 3, 56, 56] x, float[64, 3, 3, 3] w1, float[64, 64, 3, 3] w2,
            float[64, 1, 3, 3] w3, float[96, 64, 1, 1] w4, float[96, 10] w5) => (y) {
            a = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(x, w1)  b = Relu(a)
            c = Conv<pads = [1, 1, 1, 1]>(b, w2)  d = Add(c, b)  e = HardSwish(d)
            f = Conv<group = 64, pads = [1, 1, 1, 1]>(e, w3)  g = Conv(f, w4)
            h = GlobalAveragePool(g)  i = Flatten(h)  y = MatMul(i, w5) }""",
        1e-4,
    ),
    "float16": Sample(
        """(float16[1, 16, 9, 9] x, float16[20, 16, 3, 3] w, float16[33, 40] a, float16[40, 36] wa)
        => (image, matrix) { image = Conv<pads = [1, 1, 1, 1]>(x, w)  matrix = MatMul(a, wa) }""",
        _SIXTEEN_BITS,
    ),
    "quantised": Sample(
        """(float[37, 50] x, int8[50, 34] w, uint8[1, 8, 9, 7] image, int8[12, 8, 3, 3] wc)
        => (codes, product, filtered) <float scale = {0.03}, uint8 zero = {120}> {
            codes = QuantizeLinear(x, scale, zero)  product = MatMulInteger(codes, w, zero)
            filtered = ConvInteger<pads = [1, 1, 1, 1]>(image, wc, zero) }"""
    ),
    "int8": Sample(
        """(int8[70, 200] a, int8[200, 72] w) => (y) { y = MatMulInteger(a, w) }""",
        values={"a": [-128, 127], "w": [-128, 127]},
    ),
    "deep": Sample(
        """(float[150, 328] a, float[328, 136] w) => (y) { p = MatMul(a, w)  y = Relu(p) }""", _SUMS
    ),
    "attention": Sample(
        """(float[b, n, 64] q, float[b, p, 64] past) => (y) <float scale = {0.125}> {
            k = Concat<axis = 1>(past, q)  t = Transpose<perm = [0, 2, 1]>(k)  s = MatMul(q, t)
            scaled = Mul(s, scale)  shares = Softmax(scaled)  y = MatMul(shares, k) }""",
        _SUMS,
        sizes=[{"b": 2, "n": 2, "p": 2}, {"b": 2, "n": 15, "p": 1}, {"b": 1, "n": 7, "p": 3}],
    ),
    "recurrent": Sample(
        """(float[6, 2, 10] x, float[1, 48, 10] w, float[1, 48, 12] wr) => (y) {
            y = LSTM<hidden_size = 12>(x, w, wr) }""",
        1e-4,
    ),
}

_OTHERS = {
    "pools": Sample(
        """(float[1, 8, 13, 5] a, float[1, 8, 10, 8] b, float[2, 5, 9, 37] c)
        => (mean, high, wide) {
            mean = AveragePool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(a)
            high = MaxPool<kernel_shape = [4, 1], strides = [2, 1], pads = [2, 0, 2, 0]>(b)
            wide = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(c) }""",
        _SUMS,
    ),
    "reductions": Sample(
        """(float[37, 301] a, float[50021] b) => (rows, columns, all, best)
        <int64[1] first = {0}, int64[1] last = {1}> {
            rows = ReduceSum(a, last)  columns = ReduceMax(a, first)  all = ReduceL2(b)
            best = ArgMax<axis = 1>(a) }""",
        _SUMS,
    ),
    "normalisations": Sample(
        """(float[21, 100] a, float[100] w, float[2, 6, 9, 11] x, float[6] ws, float[6] wb)
        => (shares, layer, instance) {
            shares = Softmax(a)  layer = LayerNormalization(a, w)
            instance = InstanceNormalization(x, ws, wb) }""",
        _SUMS,
    ),
    "layout": Sample(
        """(float[3, 37, 45] a, float[3, 45, 2] b) => (joined, padded, reversed)
        <int64[6] pads = {0, 2, 1, 0, 1, 3}, int64[1] from = {40}, int64[1] to = {2},
         int64[1] axis = {2}, int64[1] step = {-3}> {
            t = Transpose<perm = [0, 2, 1]>(a)  joined = Concat<axis = 2>(t, b)
            padded = Pad<mode = "reflect">(a, pads)  reversed = Slice(a, from, to, axis, step) }"""
    ),
    "indexing": Sample(
        """(float[11, 23] a, int64[40] rows, int32[11, 23] b, int64[30, 23] places, int32[30, 23] c)
        => (gathered, scattered) {
            gathered = Gather(a, rows)
            scattered = ScatterElements<reduction = "add">(b, places, c) }"""
    ),
    "ordered": Sample(
        """(float[5, 333] a, float[40, 11] b) => (top, places, running, best, order)
        <int64[1] k = {7}, int64 axis = {1}> {
            top, places = TopK(a, k)  running = CumSum(a, axis)  best, order = TopK(b, k) }""",
        _SUMS,
    ),
    "long_rows": Sample(
        """(float[9001] a, int64[9001] places, int32[9001] n, float[11] b, int32[11] m)
        => (top, order, added, last, counted) <int64[1] k = {1000}> {
            top, order = TopK(a, k)  added = ScatterElements<reduction = "add">(b, places, a)
            last = ScatterElements(b, places, a)
            counted = ScatterElements<reduction = "add">(m, places, n) }""",
        _SUMS,
    ),
    "sampling": Sample(
        """(float[1, 4, 12, 15] x, float[1, 7, 9, 2] grid, float[2, 4] boxes)
        => (resized, warped, regions) <float[4] scales = {1, 1, 2, 1.5}, int64[2] images = {0, 0}> {
            resized = Resize<mode = "linear">(x, , scales)  warped = GridSample(x, grid)
            regions = RoiAlign<output_height = 7, output_width = 7>(x, boxes, images) }""",
        _SUMS,
        values={"boxes": [0, 0, 14, 7, 1.5, 2, 9, 11]},
    ),
}

SAMPLES = _ELEMENTWISE | _PRODUCTS | _OTHERS
