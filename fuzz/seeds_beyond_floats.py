"""Seeds for control flow, containers, strings, small types, classical models and quantisation."""

import numpy as np

# Values that a seed gets by naming them, in ONNX's text syntax.
INPUTS = [
    "bool flag",
    "int64 count",
    "string[n] words",
    "string[n,2] pairs",
    "seq(float[n,4]) list",
    "seq(string[n]) lines",
    "optional(float[n]) maybe",
    "optional(seq(float[n])) maybe_list",
    "map(string, float) by_name",
    "map(int64, float) by_number",
    "float[n,4] rows",
    "int4[n,4] nibbles",
    "float8e4m3fn[n,4] minifloats",
    "complex64[n] waves",
    "uint8[n,4,h,4] bytes",
    "uint8[n,length,4] byte_tokens",
]
CONSTANTS = {
    "yes": np.array(True),
    "zero": np.array(0),
    "one": np.array(1),
    "three": np.array(3),
    "first": np.array([0]),
    "cuts": np.array([1, 3]),
    "vocabulary": np.array(["a", "", "Né b"], object),
    "z8": np.array(3, np.uint8),
    "zi8": np.array(0, np.int8),
    "wu8": np.arange(16, dtype=np.uint8).reshape(4, 4),
    "wi8": np.arange(-8, 8, dtype=np.int8).reshape(4, 4),
    "qkv8": np.arange(-24, 24, dtype=np.int8).reshape(4, 12),
    "kernel8": np.arange(-72, 72, dtype=np.int8).reshape(4, 4, 3, 3),
    "depthwise8": np.arange(-18, 18, dtype=np.int8).reshape(4, 1, 3, 3),
    "bias32": np.arange(4, dtype=np.int32),
    "packed": np.arange(32, dtype=np.uint8).reshape(4, 1, 8),
    "gates8": np.arange(-32, 32, dtype=np.int8).reshape(1, 4, 16),
    "block18": np.arange(18, dtype=np.uint8),
    "block34": np.arange(34, dtype=np.uint8),
    "unit": np.array([0.1], np.float32),
    "z1": np.array([0], np.int8),
}


def branches(then: str, otherwise: str) -> str:
    """Each branch's result is `t` or `f`."""
    return f"<then_branch=a()=>(t){{{then}}}, else_branch=b()=>(f){{{otherwise}}}>"


def loop(nodes: str, results: str = "next") -> str:
    """A body that reads `step` and `state`. The first of its results is the next state."""
    return f"<body=b(step,go,state)=>(again,{results}){{again=Identity(go) {nodes}}}>"


SCAN_BODY = "body=b(sum,item)=>(next,kept){next=Add(sum,item) kept=Mul(next,c)}"

CONTROL = [
    f"y=If{branches('t=Relu(x)', 'f=Conv(x,w1)')}(flag)",
    f"y=If{branches('t=MatMul(x,w)', 'f=Flatten(x)')}(yes)",
    f"k=Size(v) e=Equal(k,one) y=If{branches('t=Squeeze(v,first)', 'f=Identity(v)')}(e)",
    f"y=If{branches('t=SequenceConstruct(rows)', 'f=Identity(list)')}(flag)",
    f"y=If{branches('t=Optional(v)', 'f=Identity(maybe)')}(flag)",
    f"y,z=Loop{loop('next=MatMul(state,w) item=Cast<to=1>(step)', 'next,item')}(count,yes,x)",
    f"y=Loop{loop('next=Concat<axis=0>(state,v)')}(three,,v)",
    f"e=SequenceEmpty() y=Loop{loop('next=SequenceInsert(state,v)')}(count,flag,e)",
    f"y=Loop{loop('next=StringConcat(state,words)')}(three,yes,words)",
    f"y=Loop{loop('next=If' + branches('t=Neg(state)', 'f=Add(state,c)') + '(flag)')}(three,yes,m)",
    "y=Loop<body=b(step,go,state)=>(again,next){again=Less(step,three) next=Relu(state)}>(,yes,x)",
    f"y,z=Scan<num_scan_inputs=1, {SCAN_BODY}>(c,rows)",
    f"y,z=Scan<num_scan_inputs=1, scan_input_axes=[-1], scan_input_directions=[1],"
    f" scan_output_axes=[1], scan_output_directions=[1], {SCAN_BODY}>(c,m)",
    "y=ai.onnx.preview.FlexAttention<scale=0.5, score_mod=b(score)=>(t){t=Tanh(score)}>(x,x,x)",
    "y,z=SequenceMap<body=b(item,other)=>(t,f){t=Add(item,other) f=Shape(item)}>(list,c)",
]

OPSET_8 = [f"y,z=Scan<num_scan_inputs=1, directions=[1], {SCAN_BODY}>(each,rows,tokens)"]

CONTAINERS = [
    "r=SequenceConstruct(x,x,x,x) k=SequenceErase(r,one) y=SequenceAt(k,count) z=SequenceLength(k)",
    "r=SequenceInsert(list,rows,count) y=ConcatFromSequence<axis=0>(r) z=SequenceErase(list)",
    "r=SplitToSequence<axis=1, keepdims=0>(x) y=ConcatFromSequence<axis=-1, new_axis=1>(r)",
    "y=SplitToSequence<axis=1>(x,cuts) z=SplitToSequence(words,three) q=Identity(list)",
    "r=SequenceEmpty<dtype=8>() y=SequenceInsert(r,words) z=ConcatFromSequence<axis=0>(lines)",
    "y=OptionalHasElement(maybe) z=OptionalGetElement(maybe_list) q=OptionalHasElement()",
    "r=Optional(list) y=OptionalGetElement(r) z=Optional<type=float[2]>() q=Identity(maybe)",
]

NGRAMS = "min_gram_length=1, max_gram_length=2, max_skip_count=1, ngram_counts=[0,2]"

STRINGS = [
    "y=StringConcat(words,words) z=Equal(pairs,pairs) q=Concat<axis=0>(words,vocabulary)",
    'y,z=StringSplit<delimiter=" ", maxsplit=2>(words) q,r=StringSplit(pairs)',
    'y=StringNormalizer<case_change_action="UPPER", is_case_sensitive=0, stopwords=["a"]>(words)',
    'y=RegexFullMatch<pattern="(a|[0-9]+)*.?b{0,2}$">(pairs)',
    f'y=TfIdfVectorizer<mode="TFIDF", {NGRAMS}, ngram_indexes=[0,1,2], pool_int64s=[0,1,1,2],'
    " weights=[0.5,1.0,2.0]>(ids)",
    f'y=TfIdfVectorizer<mode="TF", {NGRAMS}, ngram_indexes=[2,1,0],'
    ' pool_strings=["1","","1",""]>(pairs)',
    "r=Cast<to=8>(x) y=Cast<to=11>(r) k=Cast<to=8>(i) z=Cast<to=6>(k) q=CastLike(words,s)",
    "y=Gather(vocabulary,i) z=Transpose(pairs) q=Tile(pairs,size) r=Where(flag,words,words)",
    "y,z,q,r=Unique(words) e=Slice(pairs,size,cuts) g=Expand(vocabulary,size)",
]

SMALL_TYPES = [
    *(f"r=Cast<to={to}, saturate={to % 2}>(x) y=Cast<to=1>(r)" for to in range(16, 29)),
    "y=Cast<to=10>(nibbles) z=Transpose(nibbles) q=CastLike(x,minifloats)",
    "y=DequantizeLinear(nibbles,s) z=DequantizeLinear<axis=1>(minifloats,c)",
    "y=QuantizeLinear<output_dtype=22, axis=1, block_size=2>(m,angles)",
    "k=Constant<value=int4[3]{113,8}>() e=Constant<value=float8e5m2[2]{60,124}>()"
    " y=Cast<to=1>(k) z=Cast<to=1>(e)",
    *(
        f'y=DequantizePacked<format="gguf:{name}", shape=[1,32]>(block{size})'
        for name, size in [("q4_0", 18), ("q8_0", 34)]
    ),
    "y=Concat<axis=0>(waves,waves) z=Gather(waves,i)",
    "k=Cast<to=10>(w) r=MatMul(half,k) e=Softmax(r) y=Add(e,half) z=ReduceSum(half)",
]

RANDOM = [
    "y=RandomNormal<shape=[2,3], seed=1.0, scale=2.0>() z=RandomUniform<shape=[4], dtype=11>()",
    "y=RandomNormalLike<mean=1.0>(x) z=RandomUniformLike<low=-1.0, high=2.0, dtype=10>(i)",
    "y=Bernoulli<dtype=9>(w) z=Multinomial<sample_size=3, dtype=7>(rows)",
    "y,z=Dropout<seed=1>(x,s,yes)",
]

TRAINING = [
    "y,z=ai.onnx.preview.training.Adagrad<decay_factor=0.1>(s,count,m,m,w)",
    "y,z,q=ai.onnx.preview.training.Adam<alpha=0.9>(s,count,m,m,w,w)",
    'y,z=ai.onnx.preview.training.Momentum<alpha=0.9, beta=1.0, mode="nesterov",'
    " norm_coefficient=0.1>(s,count,m,m,w)",
]

TREES = (
    "nodes_treeids=[0,0,0,1], nodes_nodeids=[0,1,2,0], nodes_featureids=[3,0,0,0],"
    ' nodes_modes=["BRANCH_LEQ","LEAF","LEAF","LEAF"], nodes_values=[0.5,0.0,0.0,0.0],'
    " nodes_truenodeids=[1,0,0,0], nodes_falsenodeids=[2,0,0,0],"
    " nodes_missing_value_tracks_true=[1,0,0,0], base_values=[0.1,0.2]"
)
LEAVES = (
    "{0}_treeids=[0,0,1], {0}_nodeids=[1,2,0], {0}_ids=[0,1,1], {0}_weights=[0.25,0.5,1.0]"
).format
EIGHT = "[0.1,0.2,0.3,0.4,-0.5,0.6,0.7,0.8]"
VECTORS = (
    f"support_vectors={EIGHT}, coefficients=[1.0,-1.0], rho=[0.1], kernel_params=[0.5,1.0,2.0]"
)

CLASSICAL = [
    f"{outputs}=ai.onnx.ml.{call}"
    for outputs, call in [
        ("y", "ArrayFeatureExtractor(rows,i)"),
        ("y", "Binarizer<threshold=0.5>(rows)"),
        ("y", 'CastMap<cast_to="TO_STRING", map_form="SPARSE", max_map=5>(by_number)'),
        ("y", 'CategoryMapper<cats_strings=["1","a"], cats_int64s=[4,5], default_int64=-1>(words)'),
        ("y", 'DictVectorizer<string_vocabulary=["1","","a"]>(by_name)'),
        ("y", "DictVectorizer<int64_vocabulary=[2,0,7]>(by_number)"),
        ("y", "FeatureVectorizer<inputdimensions=[3,5]>(rows,rows)"),
        ("y", "Imputer<imputed_value_floats=[1.0,2.0,3.0,4.0], replaced_value_float=0.0>(rows)"),
        ("y", 'LabelEncoder<keys_int64s=[0,2], values_strings=["a","b"], default_string="c">(i)'),
        ("y", "LabelEncoder<keys_tensor=float[2]{0,1}, values_tensor=int16[2]{3,4}>(rows)"),
        (
            "y,z",
            f"LinearClassifier<coefficients={EIGHT}, intercepts=[0.1,0.2],"
            ' classlabels_strings=["a","b"], post_transform="SOFTMAX">(rows)',
        ),
        ("y", f"LinearRegressor<coefficients={EIGHT}, intercepts=[0.1,0.2], targets=2>(rows)"),
        ("y", 'Normalizer<norm="L2">(rows)'),
        ("y", 'OneHotEncoder<cats_strings=["1","a"], zeros=1>(pairs)'),
        ("y", "Scaler<offset=[1.0], scale=[1.0,2.0,3.0,4.0]>(rows)"),
        (
            "y,z",
            f'SVMClassifier<{VECTORS}, kernel_type="RBF", vectors_per_class=[1,1],'
            " classlabels_ints=[3,4], prob_a=[-1.0], prob_b=[0.1]>(rows)",
        ),
        ("y", f'SVMRegressor<{VECTORS}, kernel_type="POLY", n_supports=2>(rows)'),
        (
            "y,z",
            f"TreeEnsembleClassifier<{TREES}, {LEAVES('class')}, classlabels_int64s=[3,4],"
            ' post_transform="LOGISTIC">(rows)',
        ),
        (
            "y",
            f"TreeEnsembleRegressor<{TREES}, {LEAVES('target')}, n_targets=2,"
            ' aggregate_function="MAX", post_transform="PROBIT">(rows)',
        ),
        ("y", 'ZipMap<classlabels_strings=["a","b","c","d"]>(rows)'),
        ("y", "ZipMap<classlabels_int64s=[3,2,1,0]>(rows)"),
    ]
]

CLASSICAL_5 = [
    "y=ai.onnx.ml.TreeEnsemble<n_targets=2, aggregate_function=1, tree_roots=[0],"
    " nodes_featureids=[0,3], nodes_modes=uint8[2]{0,6}, nodes_splits=float[2]{0.5,0},"
    " membership_values=float[3]{0,1,nan}, nodes_truenodeids=[1,0], nodes_trueleafs=[0,1],"
    " nodes_falsenodeids=[2,1], nodes_falseleafs=[1,1], leaf_targetids=[0,1,1],"
    " leaf_weights=float[3]{1,2,3}>(rows)"
]

FROM_BYTES = "d=DequantizeLinear(bytes,s,z8)"
TO_BYTES = "y=QuantizeLinear(r,s,z8)"

QUANTIZED = [
    "a,d,k=DynamicQuantizeLinear(tokens) p=MatMulInteger(a,wi8,k,zi8) f=Cast<to=1>(p) e=Mul(d,c)"
    " g=Mul(f,e) j=Add(g,c) r=Relu(j) y=Add(r,tokens) z,q,t=DynamicQuantizeLinear(tokens)",
    "a,d,k=DynamicQuantizeLinear(x) p=ConvInteger<pads=[1,1,1,1]>(a,kernel8,k) f=Cast<to=1>(p)"
    " y=Mul(f,d)",
    f"{FROM_BYTES} k=DequantizeLinear<axis=1>(wi8,c) r=MatMul(d,k) {TO_BYTES}",
    "d=DequantizeLinear(u,s,z8) k=DequantizeLinear(wu8,s,z8) e=DequantizeLinear(bias32,s)"
    f" r=Gemm<transB=1>(d,k,e) {TO_BYTES}",
    f"{FROM_BYTES} k=DequantizeLinear<axis=0>(kernel8,c) e=DequantizeLinear<axis=0>(bias32,c)"
    f" p=Conv<pads=[1,1,1,1], strides=[2,1]>(d,k,e) r=Relu(p) {TO_BYTES}",
    f"{FROM_BYTES} k=DequantizeLinear(depthwise8,s) r=Conv<group=4>(d,k) {TO_BYTES}",
    *(f"{FROM_BYTES} e=DequantizeLinear(wu8,s) r={op}(d,e) {TO_BYTES}" for op in ("Add", "Mul")),
    f"{FROM_BYTES} r=MaxPool<kernel_shape=[2,2]>(d) {TO_BYTES}",
    "k=DequantizeLinear<axis=1>(wi8,c) y=MatMul(x,k)",
    "y=QLinearConv<pads=[1,1,1,1]>(bytes,s,z8,kernel8,c,zi8,s,z8,bias32)",
    "y=QLinearMatMul(bytes,s,z8,wi8,c,zi8,s,z8)",
]

SCALED = "bytes,s,z8"

MICROSOFT = [
    f"{outputs}=com.microsoft.{call}"
    for outputs, call in [
        ("y", "DequantizeLinear(bytes,s,z8)"),
        ("y", "QuantizeLinear(x,s,z8)"),
        ("y", "DynamicQuantizeMatMul(tokens,wi8,c,,c)"),
        ("y,z,q", "DynamicQuantizeLSTM<hidden_size=4>(tokens,gates8,gates8,,,,,,unit,z1,unit,z1)"),
        ("y", 'FusedGemm<activation="LeakyRelu", activation_alpha=0.1, transB=1>(m,w,c)'),
        ("y", "MatMulIntegerToFloat(u,wi8,s,c,z8,,c)"),
        ("y", "MatMulNBits<K=4, N=4, bits=4, block_size=16>(tokens,packed,c,,,c)"),
        ("y", "QAttention<num_heads=2>(byte_tokens,qkv8,qkv_bias,s,s,,z8,zi8)"),
        ("y", "QGemm<transB=1, alpha=0.5>(u,s,z8,wi8,s,zi8,bias32,s,z8)"),
        ("y", f"QLinearAdd({SCALED},wu8,s,z8,s,z8)"),
        ("y", f"QLinearMul({SCALED},{SCALED},s,z8)"),
        ("y", f"QLinearAveragePool<kernel_shape=[2,2], channels_last=1>({SCALED},s,z8)"),
        ("y", f"QLinearConcat<axis=1>(s,z8,{SCALED},{SCALED})"),
        ("y", f"QLinearGlobalAveragePool<channels_last=0>({SCALED},s,z8)"),
        ("y", f"QLinearLeakyRelu<alpha=0.1>({SCALED},s,z8)"),
        ("y", f"QLinearSigmoid({SCALED},s,z8)"),
        ("y", f"QLinearSoftmax<axis=1, opset=13>({SCALED},s,z8)"),
        ("y", f"QLinearWhere(flag,{SCALED},wu8,s,z8,s,z8)"),
        ("y", "SkipSimplifiedLayerNormalization(tokens,tokens,c,c)"),
    ]
]
