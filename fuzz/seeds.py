"""Writes the fuzzer's seeds into a folder: a tiny valid model for each operator and each fusion."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from onnx import ModelProto, helper, numpy_helper, parser

# A seed is ONNX's text syntax for some nodes. It gets those of these values that it names, and its
# outputs are the results that no node reads.
INPUTS = {
    "x": (np.float32, ["n", 4, "h", 4]),
    "m": (np.float32, [4, 4]),
    "v": (np.float32, ["n"]),
    "half": (np.float16, ["n", 4]),
    "i": (np.int64, [4, 1]),
    "u": (np.uint8, [4, 4]),
    "b": (np.bool_, ["n", 4]),
    "size": (np.int64, [2]),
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


def scalar(name: str, value: float) -> str:
    return f"{name}=Constant<value=float{{{value}}}>()"


SCALES = "k=Constant<value=float[4]{1,1,2,1.5}>()"
FIRST = "k=Constant<value_int=1>()"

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
    "k=Transpose<perm=[0,1,3,2]>(x) r=MatMul(x,k) d=Mul(r,s) a=Add(d,v) p=Softmax<axis=-1>(a)"
    " y=MatMul(p,x)",
]

OLD = [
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


def build(text: str, opset: int) -> ModelProto:
    graph = parser.parse_graph(f"seed () => () {{ {text} }}")
    read = {name for node in graph.node for name in node.input}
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
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)


def seeds() -> Iterator[ModelProto]:
    yield from (build(text, 21) for text in CURRENT)
    yield from (build(text, 9) for text in OLD)
    yield build("y=RMSNormalization<axis=-1>(x,c) z=Swish<alpha=0.5>(x)", 24)
    yield parser.parse_model(FUNCTIONS)


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("folder", type=Path)
    folder = arguments.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    for number, model in enumerate(seeds()):
        (folder / f"seed-{number:03}.onnx").write_bytes(model.SerializeToString())


if __name__ == "__main__":
    main()
