"""Random nodes of each operator, in the form that they have at a given opset."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from common import Array

from onnx import helper, numpy_helper

FLOATS = ["float32", "float32", "float32", "float64", "float16"]
SIGNED = ["int8", "int16", "int32", "int64"]
UNSIGNED = ["uint8", "uint16", "uint32"]
NUMBERS = FLOATS + SIGNED + UNSIGNED
ANY = [*NUMBERS, "bool"]


@dataclass
class Node:
    inputs: list[Array | None]
    attributes: dict[str, Any] = field(default_factory=dict)
    outputs: int = 1


class Dice(random.Random):
    kind: str
    opset: int

    def coin(self) -> bool:
        return self.random() < 0.5

    def shape(self, fewest: int = 0, most: int = 4) -> list[int]:
        return [self.choice([1, 2, 3, 4, 5, 9]) for _ in range(self.randint(fewest, most))]

    def array(self, shape: list[int], dtype: Any = "float32", low: float = -4) -> Array:
        source = np.random.default_rng(self.getrandbits(32))
        kind = np.dtype(dtype).kind
        if kind == "f":
            return np.asarray(source.uniform(low, 4, shape), dtype)
        low = max(low, 0) if kind in "ub" else low * 2
        return np.asarray(source.integers(int(low), 2 if kind == "b" else 9, shape), dtype)

    def tensor(self, types: list[str], fewest: int = 0, most: int = 4) -> Array:
        return self.array(self.shape(fewest, most), self.choice(types))

    def partner(self, shape: Any) -> list[int]:
        """A shape that broadcasts to this one."""
        return [self.choice([n, n, 1]) for n in shape[self.randint(0, len(shape)) :]]

    def axis(self, rank: int) -> int:
        return self.randrange(-rank if self.opset >= 11 else 0, rank)

    def axes(self, rank: int, fewest: int = 1) -> list[int]:
        chosen = self.sample(range(rank), self.randint(fewest, rank))
        return [axis - rank * (self.opset >= 11 and self.coin()) for axis in chosen]

    def indices(self, shape: list[int], extent: int) -> Array:
        source = np.random.default_rng(self.getrandbits(32))
        return np.asarray(source.integers(-extent * (self.opset >= 11), extent, shape), np.int64)

    def some(self, **attributes: Any) -> dict[str, Any]:
        return {name: value for name, value in attributes.items() if self.random() < 0.7}

    def since(self, opset: int, **attributes: Any) -> dict[str, Any]:
        return self.some(**attributes) if self.opset >= opset else {}

    def listed(self, node: Node, opset: int, name: str, values: list[int]) -> Node:
        """Gives a list as an input from `opset` on, and as an attribute before it."""
        if self.opset >= opset:
            node.inputs.append(ints(values))
        else:
            node.attributes[name] = values
        return node


def ints(values: Any) -> Array:
    return np.array(values, np.int64)


Generator = Callable[[Dice], Node]
GENERATORS: dict[str, Generator] = {}


def serves(names: str) -> Callable[[Generator], Generator]:
    def register(generator: Generator) -> Generator:
        GENERATORS.update(dict.fromkeys(names.split(), generator))
        return generator

    return register


@serves("Ceil Cos Erf Exp Floor Round Sin Tan Tanh Reciprocal HardSwish Mish Sigmoid Softplus")
@serves("Softsign Log Sqrt Relu Abs Neg Sign Not BitwiseNot Identity Dropout Size")
def unary(d: Dice) -> Node:
    types = {"Not": ["bool"], "BitwiseNot": SIGNED + UNSIGNED, "Abs": NUMBERS, "Sign": NUMBERS}
    return Node([d.tensor(types.get(d.kind, FLOATS + SIGNED * (d.kind in ("Neg", "Relu"))))])


@serves("Celu Elu LeakyRelu ThresholdedRelu HardSigmoid Selu Gelu")
def activation(d: Dice) -> Node:
    attributes: dict[str, Any] = {
        "HardSigmoid": {"alpha": 0.3, "beta": 0.4},
        "Selu": {"alpha": 1.5, "gamma": 2.0},
        "Gelu": {"approximate": "tanh"},
    }
    return Node([d.tensor(FLOATS)], d.some(**attributes.get(d.kind, {"alpha": 0.7})))


@serves("IsInf IsNaN")
def classify(d: Dice) -> Node:
    x = np.array([1, np.inf, -np.inf, np.nan, 0], d.choice(FLOATS))
    signs = d.some(detect_negative=d.coin(), detect_positive=d.coin())
    return Node([x], signs if d.kind == "IsInf" else {})


@serves("Cast CastLike")
def cast(d: Dice) -> Node:
    x, like = d.array(d.shape(), d.choice(ANY), low=0), d.tensor(ANY)
    to = helper.np_dtype_to_tensor_dtype(like.dtype)
    return Node([x], {"to": to}) if d.kind == "Cast" else Node([x, like])


@serves("Clip")
def clip(d: Dice) -> Node:
    x = d.tensor(NUMBERS if d.opset >= 12 else FLOATS)
    if d.opset < 11:
        return Node([x], d.some(min=-1.0, max=2.0))
    return Node([x, *(d.array([], x.dtype) if d.coin() else None for _ in range(2))])


@serves("Add Sub Mul Div Mod Equal Greater GreaterOrEqual Less LessOrEqual And Or Xor")
@serves("BitShift BitwiseAnd BitwiseOr BitwiseXor Max Min Sum Mean Where")
def broadcasting(d: Dice) -> Node:
    types = {"Equal": ANY, "Where": ANY, "BitShift": UNSIGNED, "Sum": FLOATS, "Mean": FLOATS}
    types |= {name: ["bool"] for name in ("And", "Or", "Xor")}
    types |= {f"Bitwise{name}": SIGNED + UNSIGNED for name in ("And", "Or", "Xor")}
    dtype, shape = d.choice(types.get(d.kind, NUMBERS)), d.shape()
    count = d.randint(1, 3) if d.kind in ("Max", "Min", "Sum", "Mean") else 2
    arrays = [d.array(d.partner(shape), dtype) for _ in range(count)]
    node = Node([*arrays])
    if d.kind in ("Div", "Mod"):
        node.inputs[1] = np.where(arrays[1] == 0, 3, arrays[1]).astype(dtype)
    if d.kind == "Mod":
        node.attributes["fmod"] = "float" in dtype or d.coin()
    if d.kind == "BitShift":
        node.attributes["direction"] = d.choice(["LEFT", "RIGHT"])
    if d.kind == "Where":
        node.inputs.insert(0, d.array(d.partner(shape), "bool"))
    return node


@serves("Pow")
def power(d: Dice) -> Node:
    x = d.tensor([*FLOATS, "int32", "int64"])
    dtype = d.choice([*FLOATS, "int32", "int64"]) if d.opset >= 12 else x.dtype
    exponent = d.array(d.partner(x.shape), "float32", low=0)
    return Node(
        [x, np.asarray(np.round(exponent) if d.coin() or x.dtype.kind != "f" else exponent, dtype)]
    )


@serves("PRelu")
def prelu(d: Dice) -> Node:
    x = d.tensor(FLOATS)
    return Node([x, d.array(d.partner(x.shape), x.dtype)])


@serves("Constant")
def constant(d: Dice) -> Node:
    forms: list[dict[str, Any]] = [
        {"value_int": 3},
        {"value_ints": [1, -2]},
        {"value_floats": [0.5, 2.0]},
    ]
    tensor = {"value": numpy_helper.from_array(d.tensor(ANY))}
    return Node([], d.choice(forms) if d.opset >= 12 and d.coin() else tensor)


@serves("ConstantOfShape")
def constant_of_shape(d: Dice) -> Node:
    value = numpy_helper.from_array(d.array([1], d.choice(ANY)))
    return Node([ints(d.shape() + [0] * (d.random() < 0.1))], d.some(value=value))


@serves("Range")
def number_range(d: Dice) -> Node:
    dtype = d.choice(["float32", "float64", "int16", "int32", "int64"])
    step = np.array(d.choice([1, 2, -1, -3]) * (0.5 if "float" in dtype else 1), dtype)
    return Node([d.array([], dtype), d.array([], dtype), step])


@serves("Shape")
def shape_of(d: Dice) -> Node:
    return Node([d.tensor(ANY)], d.since(15, start=d.randint(-5, 5), end=d.randint(-5, 5)))


@serves("Reshape")
def reshape(d: Dice) -> Node:
    if d.opset >= 14 and d.random() < 0.2:
        return Node([d.array([0, 3, 4]), ints([3, 4, 0])], {"allowzero": 1})
    x = d.tensor(ANY, 1)
    shape = [*x.shape, 1]
    d.shuffle(shape)
    shape = [0 if x.shape[at : at + 1] == (n,) and d.coin() else n for at, n in enumerate(shape)]
    return Node([x, ints([*shape[: d.randrange(len(shape))], -1] if d.coin() else shape)])


@serves("Flatten")
def flatten(d: Dice) -> Node:
    x = d.tensor(ANY, 1)
    return Node([x], d.some(axis=d.choice([d.axis(x.ndim), x.ndim])))


@serves("Squeeze Unsqueeze")
def squeeze(d: Dice) -> Node:
    x = d.tensor(ANY, 1)
    axes = d.axes(x.ndim + 2)[:2]
    axes = axes if len(axes) == 2 else [0]
    node = Node([np.expand_dims(x, tuple(axes)) if d.kind == "Squeeze" else x])
    return node if d.kind == "Squeeze" and d.coin() else d.listed(node, 13, "axes", axes)


@serves("Expand")
def expand(d: Dice) -> Node:
    shape = d.shape(1)
    return Node([d.array(d.partner(shape), d.choice(ANY)), ints(d.partner(shape))])


@serves("Transpose")
def transpose(d: Dice) -> Node:
    x = d.tensor(ANY, 1)
    return Node([x], d.some(perm=d.sample(range(x.ndim), x.ndim)))


@serves("Concat")
def concat(d: Dice) -> Node:
    shape, dtype = d.shape(1), d.choice(ANY)
    axis, parts = d.axis(len(shape)), Node([])
    for _ in range(d.choice([1, 2, 2, 3, 20])):
        shape[axis] = d.randint(0, 4)
        parts.inputs.append(d.array(shape, dtype))
    return Node(parts.inputs, {"axis": axis})


@serves("Split")
def split(d: Dice) -> Node:
    shape, parts = d.shape(1), [d.randint(0, 3) for _ in range(d.randint(1, 3))]
    axis, is_listed = d.axis(len(shape)), d.coin()
    shape[axis] = sum(parts) if is_listed else 3 * len(parts) - (d.opset >= 18 and d.coin())
    node = Node([d.array(shape, d.choice(ANY))], {"axis": axis}, len(parts))
    if d.opset >= 18 and not is_listed:
        node.attributes["num_outputs"] = len(parts)
    return d.listed(node, 13, "split", parts) if is_listed else node


@serves("Slice")
def slices(d: Dice) -> Node:
    x = d.tensor(ANY, 1)
    axes, node = d.axes(x.ndim), Node([x])
    steps = [d.choice([1, 1, 2, -1, -3]) if d.opset >= 10 else 1 for _ in axes]
    d.listed(node, 10, "starts", [d.randint(-6, 6) for _ in axes])
    far = [2**63 - 1 if step > 0 else -(2**63) for step in steps]
    d.listed(node, 10, "ends", [d.choice([d.randint(-10, 10), end]) for end in far])
    d.listed(node, 10, "axes", axes)
    return d.listed(node, 10, "steps", steps) if d.opset >= 10 else node


@serves("Tile")
def tile(d: Dice) -> Node:
    x = d.tensor(ANY, 1, 3)
    return Node([x, ints([d.choice([0, 1, 1, 2, 2, 3]) for _ in x.shape])])


@serves("Pad")
def pad(d: Dice) -> Node:
    x = d.array([d.randint(4, 7) for _ in range(d.randint(1, 3))], d.choice(NUMBERS))
    mode = d.choice(["constant", "edge", "reflect"] + ["wrap"] * (d.opset >= 19))
    axes = d.axes(x.ndim) if d.opset >= 18 and d.coin() else None
    pads = [d.randint(-1, 2) for _ in range(2 * len(axes or x.shape))]
    node = d.listed(Node([x], {"mode": mode}), 11, "pads", pads)
    if d.opset < 11:
        node.attributes |= d.some(value=1.5)
    else:
        node.inputs += [d.array([], x.dtype) if d.coin() else None, ints(axes) if axes else None]
    return node


@serves("Trilu")
def triangle(d: Dice) -> Node:
    shape = [n * (d.random() > 0.05) for n in d.shape(2)]
    diagonal = ints(d.randint(-6, 6)) if d.coin() else None
    return Node([d.array(shape, d.choice(ANY)), diagonal], d.some(upper=d.coin()))


@serves("DepthToSpace SpaceToDepth")
def blocks(d: Dice) -> Node:
    side, (n, c, h, w) = d.randint(1, 3), d.shape(4, 4)
    if d.kind == "SpaceToDepth":
        return Node([d.array([n, c, h * side, w * side])], {"blocksize": side})
    mode = d.since(11, mode=d.choice(["DCR", "CRD"]))
    return Node([d.array([n, c * side * side, h, w])], {"blocksize": side, **mode})


@serves("Gather")
def gather(d: Dice) -> Node:
    x = d.tensor(ANY, 1, 3)
    axis = d.axis(x.ndim)
    indices = d.indices(d.shape(0, 2), x.shape[axis]).astype(d.choice(["int32", "int64"]))
    return Node([x, indices], {"axis": axis})


def reduction(d: Dice) -> dict[str, Any]:
    return d.since(16, reduction=d.choice(["add", "mul"] + ["max", "min"] * (d.opset >= 18)))


@serves("GatherElements Scatter ScatterElements")
def by_element(d: Dice) -> Node:
    x = d.tensor(["float32", "float64", "int32", "int64", "uint8"], 1, 3)
    axis, shape = d.axis(x.ndim), [d.randint(1, n) for n in x.shape]
    node = Node([x, d.indices(shape, x.shape[axis])], {"axis": axis})
    if d.kind != "GatherElements":
        node.inputs.append(d.array(shape, x.dtype))
        node.attributes |= reduction(d)
    return node


@serves("GatherND ScatterND")
def by_tuple(d: Dice) -> Node:
    x = d.tensor(["float32", "float64", "int32", "int64", "uint8"], 1)
    shared = d.randrange(x.ndim) if d.kind == "GatherND" and d.opset >= 12 else 0
    end, outer = d.randint(shared + 1, x.ndim), [*x.shape[:shared], *d.shape(0, 2)]
    indices = np.stack([d.indices(outer, n) for n in x.shape[shared:end]], axis=-1)
    if d.kind == "GatherND":
        return Node([x, indices], {"batch_dims": shared} if shared else {})
    return Node([x, indices, d.array([*outer, *x.shape[end:]], x.dtype)], reduction(d))


@serves("ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin")
@serves("ReduceProd ReduceSum ReduceSumSquare")
def reduce(d: Dice) -> Node:
    dtype = d.choice(["float32", "float64"] + ["int32", "int64"] * ("Log" not in d.kind))
    shape = [min(n, 3 if d.kind == "ReduceProd" else 9) for n in d.shape(1, 2 + (dtype[0] == "f"))]
    if dtype[0] == "f" and d.kind != "ReduceMean" and d.random() < 0.15:
        shape[d.randrange(len(shape))] = 0
    node = Node(
        [d.array(shape, dtype, low=1 if "Log" in d.kind else -4)], d.some(keepdims=d.coin())
    )
    opset = 13 if d.kind == "ReduceSum" else 18
    node.attributes |= d.since(opset, noop_with_empty_axes=d.coin())
    axes = d.axes(len(shape), fewest=int(d.opset < opset))
    return d.listed(node, opset, "axes", axes) if d.random() < 0.8 else node


@serves("ArgMax ArgMin")
def position(d: Dice) -> Node:
    x = d.tensor(NUMBERS, 1)
    last = d.since(12, select_last_index=d.coin())
    return Node([x], d.some(axis=d.axis(x.ndim), keepdims=d.coin()) | last)


@serves("CumSum")
def running_sum(d: Dice) -> Node:
    x = d.tensor(["float32", "float64", "int32", "int64"], 1)
    return Node([x, ints(d.axis(x.ndim))], d.some(exclusive=d.coin(), reverse=d.coin()))


@serves("TopK")
def top_k(d: Dice) -> Node:
    shape = d.shape(1, 3)
    axis = d.axis(len(shape))
    shape[axis] = d.choice([1, 5, 40])
    count = d.randint(1, shape[axis])
    x = d.array(shape, d.choice(NUMBERS))
    node = Node([x], {"axis": axis, **d.since(11, largest=d.coin())}, outputs=2)
    if d.opset < 10:
        node.attributes["k"] = count
    return d.listed(node, 10, "k", [count]) if d.opset >= 10 else node


@serves("MatMul")
def matmul(d: Dice) -> Node:
    (m, k, n), batch, dtype = d.shape(3, 3), d.shape(0, 2), d.choice([*FLOATS, "int32"])
    left = [k] if d.random() < 0.2 else [*d.partner(batch), m, k]
    right = [k] if d.random() < 0.2 else [*d.partner(batch), k, n]
    return Node([d.array(left, dtype), d.array(right, dtype)])


@serves("Gemm")
def gemm(d: Dice) -> Node:
    (m, k, n), turn_a, turn_b = d.shape(3, 3), d.coin(), d.coin()
    a, b = d.array([k, m] if turn_a else [m, k]), d.array([n, k] if turn_b else [k, n])
    c = d.array(d.partner([m, n])) if d.opset < 11 or d.coin() else None
    factors = d.some(alpha=0.5, beta=d.choice([0.0, 1.5])) if d.coin() else {}
    return Node([a, b, c], {"transA": turn_a, "transB": turn_b, **factors})


@serves("Einsum")
def einsum(d: Dice) -> Node:
    equations = (
        "bij,bjk->bik i,i ij->i -> ii ii->i ij,kj ...ij,...jk->...ik i...j->j... ij,jk,kl->li"
    )
    equation = d.choice([*equations.split(), "bi , Bj", "...i,...i", "ji"])
    extents, batch = {letter: d.randint(1, 5) for letter in "Bbijkl"}, d.shape(0, 2)
    terms = equation.replace(" ", "").replace("...", ".").split("->")[0].split(",")
    shapes = [[n for c in term for n in (batch if c == "." else [extents[c]])] for term in terms]
    return Node([d.array(shape) for shape in shapes], {"equation": equation})


def window(d: Dice, dilates: bool) -> tuple[list[int], list[int], dict[str, Any]]:
    """The extents of an input, those of a window, and the attributes that move it."""
    axes, is_square = d.choice([1, 2, 2, 2, 3]), d.coin()

    def each(low: int, high: int, count: int = axes) -> list[int]:
        numbers = [d.randint(low, high) for _ in range(count)]
        return numbers[:1] * count if is_square else numbers

    taps, attributes = each(1, 3), d.some(strides=each(1, 3))
    if d.random() < 0.3:
        attributes["auto_pad"] = d.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])
        attributes["strides"] = list(map(min, each(1, 3), taps))
    else:
        attributes |= d.some(
            pads=[min(pad, n - 1) for pad, n in zip(each(0, 2, 2 * axes), taps * 2)]
        )
        attributes |= d.some(dilations=each(1, 2)) if dilates else {}
    return [d.randint(5, 11) for _ in range(axes)], taps, attributes


@serves("Conv ConvTranspose")
def convolution(d: Dice) -> Node:
    extents, taps, attributes = window(d, dilates=True)
    groups, inputs, outputs = d.choice([1, 1, 2, 3]), d.choice([1, 2, 8]), d.choice([1, 3, 16])
    filters = [outputs * groups, inputs] if d.kind == "Conv" else [inputs * groups, outputs]
    attributes |= {"group": groups, **d.some(kernel_shape=taps)}
    if d.kind == "ConvTranspose" and "auto_pad" not in attributes:
        strides = attributes.get("strides", [1] * len(taps))
        attributes |= d.some(output_padding=[d.randrange(stride) for stride in strides])
        if "pads" not in attributes and "dilations" not in attributes and d.coin():
            full = [(n - 1) * s + k for n, s, k in zip(extents, strides, taps)]
            attributes["output_shape"] = [n - d.randint(0, 2) for n in full]
    x, w = d.array([d.randint(1, 2), inputs * groups, *extents]), d.array(filters + taps) / 16
    return Node([x, w, d.array([outputs * groups]) if d.coin() else None], attributes)


@serves("AveragePool MaxPool")
def pool(d: Dice) -> Node:
    is_max = d.kind == "MaxPool"
    extents, taps, attributes = window(d, dilates=d.opset >= (10 if is_max else 19))
    attributes |= {"kernel_shape": taps, **d.since(10, ceil_mode=d.coin())}
    attributes |= (
        d.since(8, storage_order=d.coin()) if is_max else d.some(count_include_pad=d.coin())
    )
    dtype = d.choice(["float32", "int8", "uint8"]) if is_max and d.opset >= 12 else "float32"
    x = d.array([*d.shape(2, 2), *extents], dtype, low=1 if dtype == "uint8" else -4)
    return Node([x], attributes, 1 + (is_max and d.opset >= 8 and d.coin()))


@serves("GlobalAveragePool GlobalMaxPool")
def global_pool(d: Dice) -> Node:
    return Node([d.tensor(FLOATS, 3, 5)])


@serves("Resize Upsample")
def resize(d: Dice) -> Node:
    x, is_old = d.array([*d.shape(2, 2), d.randint(2, 9), d.randint(2, 9)]), d.opset < 11
    factors = [1.0, 2.0, 3.0, 1.5, 2.375] + [0.5, 0.625, 0.75] * (d.kind == "Resize")
    scales = np.array([1, 1, d.choice(factors), d.choice(factors)], np.float32)
    mode = d.choice(["nearest", "linear"] + ["cubic"] * (not is_old))
    if is_old:
        listed = {"scales": scales.tolist()} if d.opset < 9 else {}
        return Node([x, None if listed else scales], {"mode": mode, **listed})
    transforms = ["half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize"]
    transform = d.choice(
        transforms + ["pytorch_half_pixel", "half_pixel_symmetric"][: 1 + d.opset // 19]
    )
    attributes = {"mode": mode, "coordinate_transformation_mode": transform} | d.some(
        nearest_mode=d.choice(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
        cubic_coeff_a=-0.5,
        exclude_outside=mode == "cubic" and d.coin(),
        extrapolation_value=7.0,
    )
    attributes |= d.since(18, antialias=mode != "nearest" and d.coin())
    region = np.array([0, 0, 0.25, 0.375, 1, 1, 0.75, d.choice([0.875, 1.25])], np.float32)
    sizes, by_scale = ints([*x.shape[:2], d.randint(2, 12), d.randint(2, 12)]), d.coin()
    if d.opset >= 18 and d.coin():
        axes = d.choice([[2, 3], [3, 2]])
        scales, sizes, region = scales[axes], sizes[axes], region[axes + [4 + n for n in axes]]
        policy = "stretch" if by_scale else d.choice(["not_larger", "not_smaller"])
        attributes |= {"axes": axes, "keep_aspect_ratio_policy": policy}
    if transform in ("align_corners", "tf_crop_and_resize"):
        # Where the stretched length is not whole, versions of ONNX disagree on whether it is rounded.
        scales = np.ceil(scales)
        attributes.pop("keep_aspect_ratio_policy", None)
    nothing = np.zeros(0, np.float32) if d.opset < 13 else None
    cropped = region if transform == "tf_crop_and_resize" else nothing
    return Node([x, cropped, scales] if by_scale else [x, cropped, nothing, sizes], attributes)


@serves("Softmax LogSoftmax")
def softmax(d: Dice) -> Node:
    x = d.tensor(FLOATS, 2)
    return Node([x], d.some(axis=d.axis(x.ndim)))


@serves("BatchNormalization InstanceNormalization GroupNormalization")
def by_channel(d: Dice) -> Node:
    groups, shape = d.randint(1, 3), d.shape(3, 5)
    shape[1:3] = [groups * d.randint(1, 3), 4]
    count = groups if d.kind == "GroupNormalization" and d.opset < 21 else shape[1]
    node = Node([d.array(shape), d.array([count]), d.array([count])], d.some(epsilon=0.01))
    if d.kind == "GroupNormalization":
        node.attributes["num_groups"] = groups
    if d.kind == "BatchNormalization":
        node.inputs += [d.array([count]), d.array([count], low=0.5)]
        if d.opset >= 14 and d.coin():
            node.attributes |= {"training_mode": 1, **d.some(momentum=0.8)}
            node.outputs = 3
    return node


@serves("LayerNormalization RMSNormalization")
def by_row(d: Dice) -> Node:
    x = d.array([*d.shape(0, 3), 6])
    axis = d.axis(x.ndim)
    row = list(x.shape[axis:])
    node = Node([x, d.array(row)], {"axis": axis, **d.some(epsilon=0.01)})
    if d.kind == "LayerNormalization":
        node.inputs.append(d.array(row) if d.coin() else None)
        node.outputs = d.choice([1, 3])
    return node


@serves("LRN")
def local_response(d: Dice) -> Node:
    attributes = {"size": d.choice([1, 3, 5]), **d.some(alpha=0.1, beta=0.5, bias=2.0)}
    return Node([d.tensor(["float32"], 4, 4)], attributes)


@serves("GRU LSTM RNN")
def recurrent(d: Dice) -> Node:
    gates, (steps, batch, width, units) = {"LSTM": 4, "GRU": 3, "RNN": 1}[d.kind], d.shape(4, 4)
    direction = d.choice(["forward", "reverse", "bidirectional"])
    ways, rows = 1 + (direction == "bidirectional"), gates * units
    attributes = {"hidden_size": units, "direction": direction}
    is_batch_first = d.opset >= 14 and d.random() < 0.3
    if is_batch_first:
        attributes |= {"layout": 1}
    elif d.coin():
        names = ["HardSigmoid", "Softsign", "Tanh"][: {4: 3, 3: 2, 1: 1}[gates]]
        attributes |= {"activations": names * ways, **d.some(clip=1.5)}
        attributes |= {"activation_alpha": [0.3] * ways, "activation_beta": [0.4] * ways}
        attributes |= d.some(input_forget=d.coin()) if gates == 4 else {}
    attributes |= d.some(linear_before_reset=d.coin()) if gates == 3 else {}

    def optional(*shape: int) -> Array | None:
        return d.array(list(shape)) / 4 if d.coin() else None

    x = d.array([batch, steps, width] if is_batch_first else [steps, batch, width])
    state = [batch, ways, units] if is_batch_first else [ways, batch, units]
    lengths = np.array([d.randint(1, steps) for _ in range(batch)], np.int32)
    inputs = [x, d.array([ways, rows, width]) / 8, d.array([ways, rows, units]) / 8]
    rest = [
        optional(ways, 2 * rows),
        None if is_batch_first or d.coin() else lengths,
        optional(*state),
    ]
    rest += [optional(*state), optional(ways, 3 * units)] if gates == 4 else []
    return Node([*inputs, *rest], attributes, 2 + (gates == 4))
