"""Writes the fuzzer's seeds into a folder: a tiny valid model for each operator and each fusion."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import seeds_beyond_floats as more
from onnx import GraphProto, ModelProto, helper, numpy_helper, parser

# A seed is ONNX's text syntax for some nodes. It gets those of these values that it names, and its
# outputs are the results that no node reads.
INPUTS: dict[str, tuple[type, list[str | int]]] = {
    "x": (np.float32, ["n", 4, "h", 4]),
    "m": (np.float32, [4, 4]),
    "v": (np.float32, ["n"]),
    "half": (np.float16, ["n", 4]),
    "i": (np.int64, [4, 1]),
    "u": (np.uint8, [4, 4]),
    "b": (np.bool_, ["n", 4]),
    "size": (np.int64, [2]),
    "tokens": (np.float32, ["n", "length", 4]),
    "ids": (np.int32, ["n", "length"]),
    "each": (np.int64, ["n"]),
    "pixels": (np.uint8, ["n", 1, 4, 4]),
}
WEIGHTS = {
    "w1": (4, 4, 1, 1),
    "w3": (4, 4, 3, 3),
    "wide": (16, 4, 3, 3),
    "deep": (16, 16, 3, 3),
    "depthwise": (4, 1, 3, 3),
    "grouped": (4, 2, 3, 3),
    "line": (4, 4, 3),
    "w": (4, 4),
    "c": (4,),
    "channels": (4, 1, 1),
    "grid": (4, 2, 2, 2),
    "s": (),
    "rnn": (2, 4, 4),
    "gru": (1, 12, 4),
    "lstm": (1, 16, 4),
    "qkv": (4, 12),
    "qkv_bias": (12,),
    "taps": (4, 1, 2),
    "angles": (4, 2),
    "theta": (1, 2, 3),
    "scores": (2, 2, 4),
}

UNARY = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Dropout Erf Exp Flatten Floor
    GlobalAveragePool GlobalMaxPool HardSwish Identity IsNaN Log Mish Neg NonZero Reciprocal Relu
    Round Sigmoid Sign Sin Sinh Size Softplus Softsign Sqrt Tan Tanh"""
WITH_ALPHA = "Celu Elu HardSigmoid LeakyRelu Selu ThresholdedRelu"
WITH_AXIS = "ArgMax ArgMin Flatten Hardmax LogSoftmax LpNormalization Softmax"
BINARY = "Add Div Equal Greater GreaterOrEqual Less LessOrEqual Max Min Mul Pow PRelu Sub Sum"
REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"
WINDOW = "kernel_shape=[3,3], strides=[2,1], pads=[1,1,1,1], dilations=[1,1]"
SAME = "<pads=[1,1,1,1]>"


def ints(name: str, *values: int) -> str:
    return f"{name}=Constant<value=int64[{len(values)}]{{{','.join(map(str, values))}}}>()"


def integer(name: str, value: int) -> str:
    return f"{name}=Constant<value_int={value}>()"


def scalar(name: str, value: float) -> str:
    return f"{name}=Constant<value=float{{{value}}}>()"


SCALES = "k=Constant<value=float[4]{1,1,2,1.5}>()"
FIRST = integer("k", 1)
ZERO_POINT = "k=Constant<value=uint8{3}>()"

CURRENT = [
    *(f"y={op}(x)" for op in UNARY.split()),
    *(f"y={op}<alpha=0.5>(x)" for op in WITH_ALPHA.split()),
    *(f"y={op}<axis=1>(x)" for op in WITH_AXIS.split()),
    *(f"y={op}(x,c) z={op}(i,i)" for op in BINARY.split()),
    *(f"{ints('k', 2, 3)} y=Reduce{op}<keepdims=1>(x,k)" for op in REDUCTIONS.split()),
    *(f"y={op}(b,b) z=Not(y)" for op in ("And", "Or", "Xor")),
    *(f"y=Bitwise{op}(i,i) z=BitwiseNot(y)" for op in ("And", "Or", "Xor")),
    *(f"y={op}Pool<{WINDOW}, ceil_mode=1>(x)" for op in ("Average", "Lp", "Max")),
    *(f"y=Conv<{WINDOW}, group={n}>(x,{w},c)" for n, w in [(1, "w3"), (2, "grouped")]),
    *(f'{SCALES} y=Resize<mode="{mode}">(x,,k)' for mode in ("nearest", "linear", "cubic")),
    *(f'y=GridSample<mode="{mode}">(x,grid)' for mode in ("nearest", "linear", "cubic")),
    *(
        f'{ints("k", 0, 0, 1, 2, 0, 0, -1, 1)} y=Pad<mode="{mode}">(x,k,s)'
        for mode in ("constant", "edge", "reflect", "wrap")
    ),
    'y=Gelu<approximate="tanh">(x) z=IsInf<detect_negative=0>(x) q=Shrink<lambd=0.5>(x)',
    'y=Mod<fmod=1>(x,c) z=Mod(i,i) q=BitShift<direction="LEFT">(u,u)',
    "y=Cast<to=7>(x) z=CastLike(x,half) q=Add(half,half)",
    "y=Clip(x,s,s) z=Where(b,c,s) q=Mean(x,c,s)",
    'y,z=MaxPool<kernel_shape=[2,2], auto_pad="SAME_UPPER", storage_order=1>(x)',
    'y=AveragePool<kernel_shape=[2,2], auto_pad="VALID", count_include_pad=1>(x)',
    f"y=ConvTranspose<{WINDOW}, output_padding=[1,0], group=1>(x,w3,c)",
    'y=ConvTranspose<output_shape=[7,7], strides=[2,2], auto_pad="SAME_LOWER">(x,w3)',
    f"{ints('k', 0, 4, -1)} r=Reshape<allowzero=0>(x,k) y=Conv<strides=[2]>(r,line)",
    f'{ints("k", 3, 7)} y=Resize<axes=[2,3], mode="linear", antialias=1>(x,,,k)',
    f"{SCALES} r=Constant<value=float[8]{{0,0,0.2,0,1,1,0.8,2}}>()"
    ' y=Resize<coordinate_transformation_mode="tf_crop_and_resize">(x,r,k)',
    "y=Gemm<alpha=0.5, beta=2.0, transA=1, transB=1>(m,w,c) z=MatMul(x,m) q=MatMul(c,x)",
    "y=MatMulInteger(u,u)",
    f"{SCALES} r=Resize(x,,k) j=Concat<axis=1>(r,r) y=Conv<group=2>(j,w1)",
    "r=Conv(x,w1) k=Conv(x,w1,c) j=Concat<axis=1>(r,k) e=Relu(j) y=Concat<axis=1>(j,e)",
    "y=SimplifiedLayerNormalization<axis=-1>(x,c)",
    "y=InstanceNormalization(x,c,c) z=GroupNormalization<num_groups=2>(x,c,c)",
    "y,z,q=LayerNormalization<axis=-1, epsilon=0.01>(x,c,c)",
    "y=Gather<axis=1>(x,i) z=GatherElements<axis=1>(m,i) q=GatherND<batch_dims=0>(m,i)",
    'r=Cast<to=1>(i) y=ScatterElements<axis=1, reduction="add">(m,i,r) z=ScatterND(m,i,w)',
    f"{ints('k', 2)} y,z=TopK<axis=1, largest=1, sorted=1>(x,k)",
    f"{FIRST} y=CumSum<exclusive=1, reverse=1>(x,k) z=Trilu<upper=0>(x,k)",
    f"{FIRST} r=Size(v) y=Range(k,r,k) z=Range(s,s,s)",
    'r=DepthToSpace<blocksize=2, mode="CRD">(x) y=SpaceToDepth<blocksize=2>(r)',
    f"{ints('k', 2, 1)} y=Tile(m,k) z=Tile(m,size) q=ConstantOfShape(size)",
    f"{ints('k', 3, 1, 4)} y=Expand(v,k) r=Expand(s,size) z=Relu(r)",
    f"{ints('k', 1)} r=Unsqueeze(x,k) y=Squeeze(r,k) z=Squeeze(x)",
    f"{ints('k', -1, 0)} {ints('e', -9, 3)} {ints('a', 2, 1)} {ints('d', -1, 2)}"
    " r=Slice(x,k,e,a,d) y=Relu(r)",
    "r=Shape<start=1, end=-1>(x) y=ConstantOfShape<value=int32[1]{1}>(r)",
    f"{ints('k', 0)} {ints('e', -1)} r=Shape(x) g=Gather(r,k) j=Concat<axis=0>(g,e) y=Reshape(x,j)",
    "r=Relu(v) k=NonZero(r) g=Gather(r,k) y=Softmax(g)",
    'y,z=RNN<hidden_size=4, direction="bidirectional", clip=2.0>(tokens,rnn,rnn)',
    "y,z=GRU<hidden_size=4, linear_before_reset=1, layout=1>(tokens,gru,gru)",
    "k=Cast<to=6>(each) y,z,q=LSTM<hidden_size=4, input_forget=0, layout=1>(tokens,lstm,lstm,,k)",
    f"{ZERO_POINT} r=QuantizeLinear<axis=1>(x,s,k) y=DequantizeLinear<axis=1>(r,c)",
    "r,d,k=DynamicQuantizeLinear(m) y=QLinearMatMul(r,d,k,u,s,k,s,k)",
    f"{ZERO_POINT} y=QLinearConv{SAME}(pixels,s,k,pixels,s,k,s,k) z=ConvInteger(pixels,pixels,k,k)",
    f"{ints('k', 2)} y=NonMaxSuppression<center_point_box=1>(rnn,scores,k,s,s)",
    f"{ints('k', 0, 0, 0, 0)} y=RoiAlign<output_height=2, output_width=2, sampling_ratio=0,"
    " spatial_scale=1.0>(x,w,k)",
    "k=Constant<value=float[1,5]{0,0,0,2,3}>()"
    " y=MaxRoiPool<pooled_shape=[2,2], spatial_scale=1.0>(x,k)",
    "k=Greater(v,s) y=Compress<axis=0>(x,k) z=EyeLike<k=1, dtype=7>(m) q=Det(m)",
    f"{integer('k', 3)} {ints('e', 0, 1)} y=OneHot<axis=1>(i,k,e)",
    "y=ReverseSequence<batch_axis=0, time_axis=1>(x,each)",
    "y,z,q,r=Unique<axis=1, sorted=0>(x)",
    f"{FIRST} {integer('e', 6)} {ints('a', 3)} r=Unsqueeze(tokens,a) y=DFT<onesided=1>(r,e,k)",
    f"{FIRST} {ints('e', 0, -1, 1)} r=Reshape(x,e) y=STFT<onesided=1>(r,k,c)",
    f"{integer('k', 5)} y=HannWindow<periodic=0>(k) z=HammingWindow(k) q=BlackmanWindow(k)",
    f"{integer('k', 4)} {integer('e', 16)} {scalar('a', 8)} y=MelWeightMatrix(k,e,e,s,a)",
    f"{ints('k', 1, 1, 2, 3)} y=AffineGrid<align_corners=1>(theta,k)",
    f"{ints('k', 3, 7)} y=CenterCropPad<axes=[2,3]>(x,k)",
    f"{ints('k', 3, 3)} {ints('e', 2, 2)}"
    " y=Col2Im<strides=[1,1], pads=[0,0,0,0], dilations=[1,1]>(rnn,k,e)",
    "y=DeformConv<offset_group=2, strides=[1,1], pads=[0,0,0,0], group=1>(x,w1,x,c)",
    "r,k=MaxPool<kernel_shape=[1,2]>(x) y=MaxUnpool<kernel_shape=[1,2], strides=[1,1]>(r,k)",
    "y=LRN<size=3, beta=0.5>(x) z=GlobalLpPool<p=3>(x) q=MeanVarianceNormalization<axes=[0,2]>(x)",
    "r=Cast<to=1>(b) y=NegativeLogLikelihoodLoss<ignore_index=2>(r,each,c)"
    ' z,q=SoftmaxCrossEntropyLoss<reduction="none">(r,each)',
    'y=Einsum<equation="...ij,jk->...ki">(x,w) z=Einsum<equation="ii">(m)',
    # What the passes rewrite.
    f"r=Conv{SAME}(x,w3) k=BatchNormalization(r,c,c,c,c) g=Sigmoid(k) e=Mul(k,g) y=Add(e,x)",
    f"r=Conv{SAME}(x,wide) k=Conv{SAME}(r,deep) e=Add(k,r) y=Relu(e)",
    "r=Conv<pads=[1,1,1,1], group=4>(x,depthwise) k=Mul(r,channels) y=Add(k,channels)",
    f"{ints('k', 1, 3)} r=Conv(x,w1) a,d=Split<axis=1>(r,k) e=Relu(d) y=Concat<axis=1>(a,d,e)",
    "a,d=Split<axis=3, num_outputs=2>(x) r=Transpose<perm=[0,1,3,2]>(a) y=MatMul(r,d)",
    f"{ints('k', 0, 0, 1, 1, 0, 0, 1, 1)} r=Pad(x,k) y=Conv(r,w3)",
    f"{ints('k', -1, 4)} r=MatMul(x,w) a=Add(r,c) e=Reshape(a,k) y=Relu(e) z=MatMul(x,w)",
    f"{scalar('k', 1.4142135)} {scalar('a', 1)} {scalar('d', 0.5)}"
    " r=Div(x,k) e=Erf(r) g=Add(e,a) j=Mul(x,g) y=Mul(j,d)",
    f"{ints('k', -1)} {scalar('two', 2)} r=ReduceMean(x,k) d=Sub(x,r) p=Pow(d,two)"
    " a=ReduceMean(p,k) e=Add(a,s) g=Sqrt(e) j=Div(d,g) q=Mul(j,c) y=Add(q,c)",
    "r=ConvTranspose(x,w3,c) k=BatchNormalization(r,c,c,c,c) y=Mul(k,channels)",
    "r=Conv(x,w1) e=Relu(r) k=Conv<pads=[1,1,1,1], group=4>(e,depthwise) p=Conv(k,w1) y=Add(p,x)",
    f"{ints('k', 1)} r=ReduceMax(x,k) d=Sub(x,r) e=Exp(d) a=ReduceSum(e,k) y=Div(e,a)",
    "k=Transpose<perm=[0,1,3,2]>(x) r=MatMul(x,k) d=Mul(r,s) a=Add(d,v) p=Softmax<axis=-1>(a)"
    " y=MatMul(p,x)",
]

NEWEST = [
    "y=RMSNormalization<axis=-1>(x,c) z=Swish<alpha=0.5>(x) q=LogCumSumExp<axis=1>(x)",
    "y=BitCast<to=6>(x) z=SwiGLU(x,x) q=GeGLU(x,x)",
    f"{FIRST} y=Log1p(x) z=Expm1(x) q=CumProd(x,k)",
    f"{integer('k', 4)} r=Pack<bits=2, axis=1>(u) y=Unpack<bits=2, axis=1>(r,k)",
    'y=TensorScatter<axis=1, mode="circular">(x,x,each)',
    "y,z,q,r=Attention<is_causal=1, softcap=2.0, qk_matmul_output_mode=1>(x,x,x,,x,x)",
    "y=Attention<q_num_heads=2, kv_num_heads=2, left_window_size=2>(tokens,tokens,tokens,,,,each)",
    "k=Cast<to=7>(ids) y=RotaryEmbedding<num_heads=1, interleaved=1, rotary_embedding_dim=4>"
    "(tokens,angles,angles,k)",
    'y,z=LinearAttention<q_num_heads=2, kv_num_heads=2, update_rule="gated">'
    "(tokens,tokens,tokens,,tokens)",
    "y=GroupedMatMul<transB=1>(m,rnn,i)",
    'r=Transpose<perm=[0,2,1]>(tokens) y,z=CausalConvWithState<activation="silu">(r,taps,c)',
]

MICROSOFT = [
    f"{outputs}=com.microsoft.{call}"
    for outputs, call in [
        ("y", "Attention<num_heads=2, unidirectional=1>(tokens,qkv,qkv_bias,ids)"),
        ("y", "MultiHeadAttention<num_heads=2>(tokens,tokens,tokens,qkv_bias,ids)"),
        ("y,z", "EmbedLayerNormalization(ids,ids,w,w,w,c,c,ids)"),
        ("y", "SkipLayerNormalization(tokens,tokens,c,c,c)"),
        ("y", 'FusedConv<activation="LeakyRelu", activation_params=[0.1]>(x,w1,c,x)'),
        ("y", "FusedMatMul<alpha=0.5, transB=1>(x,w)"),
        ("y", "BiasGelu(x,c)"),
        ("y", "FastGelu(x,c)"),
        ("y", "Gelu(x)"),
        ("y", "QuickGelu<alpha=1.7>(x)"),
    ]
]

OLD = [
    "r=Cast<to=1>(i) y=Scatter<axis=1>(m,i,r)",
    "y=Softmax<axis=1>(x) z=Clip<min=0.0, max=6.0>(x) q=ReduceSum<axes=[1]>(x)",
    "y=Slice<starts=[1], ends=[3], axes=[1]>(x) z,q=Split<axis=1, split=[1,3]>(x)",
    "r=Unsqueeze<axes=[0]>(x) y=Squeeze<axes=[0]>(r) z,q=TopK<k=2>(x)",
    f"{SCALES} y=Upsample(x,k) z=Pad<pads=[0,0,1,1,0,0,1,1], value=1.0>(x)",
]

FUNCTIONS = """<ir_version: 8, opset_import: ["": 21, "own": 1]>
    calls (float[n] x) => (float[n] y) { y = own.Outer<slope=0.5>(x) }
    <domain: "own", opset_import: ["": 21, "own": 1]>
    Outer<slope>(a) => (b) { c = LeakyRelu<alpha: float = @slope>(a) b = own.Inner(c) }
    <domain: "own", opset_import: ["": 21]>
    Inner(a) => (b) { b = Add(a, a) }"""


def names_read(graph: GraphProto) -> Iterator[str]:
    for node in graph.node:
        yield from node.input
        for attribute in node.attribute:
            yield from names_read(attribute.g)


def build(text: str, opset: int, classical_opset: int = 4) -> ModelProto:
    graph = parser.parse_graph(f"seed () => () {{ {text} }}")
    read = set(names_read(graph))
    declared = parser.parse_graph(f"inputs ({', '.join(more.INPUTS)}) => () {{}}").input
    graph.input.extend(value for value in declared if value.name in read)
    for name, constant in more.CONSTANTS.items():
        if name in read:
            graph.initializer.append(numpy_helper.from_array(constant, name))
    for name, (dtype, shape) in INPUTS.items():
        if name in read:
            element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
            graph.input.append(helper.make_tensor_value_info(name, element, shape))
    rng = np.random.default_rng(0)
    for name, sizes in WEIGHTS.items():
        if name in read:
            weight = np.asarray(rng.uniform(0.1, 1, sizes), np.float32)
            graph.initializer.append(numpy_helper.from_array(weight, name))
    for node in graph.node:
        unread = [name for name in node.output if name not in read]
        graph.output.extend(helper.make_tensor_value_info(name, 1, None) for name in unread)
    versions = {"": opset, "ai.onnx.ml": classical_opset}
    domains = sorted({"", *(node.domain for node in graph.node)})
    opsets = [helper.make_opsetid(domain, versions.get(domain, 1)) for domain in domains]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8)


def seeds() -> Iterator[ModelProto]:
    current = CURRENT + MICROSOFT + more.CONTROL + more.CONTAINERS + more.STRINGS + more.RANDOM
    current += more.TRAINING + more.CLASSICAL + more.QUANTIZED + more.MICROSOFT
    yield from (build(text, 21) for text in current)
    yield from (build(text, 21, classical_opset=5) for text in more.CLASSICAL_5)
    yield from (build(text, 8) for text in more.OPSET_8)
    yield from (build(text, 9) for text in OLD)
    yield from (build(text, 29) for text in NEWEST + more.SMALL_TYPES)
    yield parser.parse_model(FUNCTIONS)
    # Where ranks are open, the shape rules have checked less by the time that weights are packed.
    for text in current:
        model = build(text, 21)
        for value in model.graph.input:
            if value.type.HasField("tensor_type"):
                value.type.tensor_type.ClearField("shape")
        if model.graph.initializer or text in more.CLASSICAL:
            yield model


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("folder", type=Path)
    folder = arguments.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    for number, model in enumerate(seeds()):
        (folder / f"seed-{number:03}.onnx").write_bytes(model.SerializeToString())


if __name__ == "__main__":
    main()
