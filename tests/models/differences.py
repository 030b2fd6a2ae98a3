"""Where we differ from ONNX Runtime on purpose. docs/models.md gives the reasons."""

import numpy as np
import onnx

BY_DIFFERENCES = "Celu Elu Gelu LogSoftmax Mish ReduceLogSumExp Selu Sigmoid Softplus"
IGNORE_NAN = "ArgMax ArgMin GlobalMaxPool Hardmax MaxPool ReduceLogSumExp ReduceMax ReduceMin Sign"
THROUGH_F32 = "GroupNormalization RMSNormalization Shrink"
THROUGH_F64 = "Einsum Pow ReduceL1 ReduceL2 ReduceMean ReduceProd ReduceSum ReduceSumSquare"
BY_RAW_MOMENTS = "InstanceNormalization MeanVarianceNormalization"
FROM_THE_FIRST = f"{BY_RAW_MOMENTS} GroupNormalization LayerNormalization"  # here, not there


def error_floor(kind, x):
    """The size of a result below which one side's error no longer shrinks with it."""
    if kind == "Resize":  # it finds the weights in f32
        return (
            abs(x.astype("f8")).max(initial=0)
            * max(x.shape)
            * {2: 0, 4: 1, 8: 2**28}.get(x.itemsize, 0)
        )
    return 1 if kind in (*BY_DIFFERENCES.split(), *FROM_THE_FIRST.split()) else 0


def is_left_out(kind, arrays, attributes):
    x, *others = arrays
    if kind in THROUGH_F32.split() and x.dtype not in ("f2", "f4"):
        return True
    if kind == "Einsum" and not x.size:  # this can end its process
        return True
    if "Pool" in kind and attributes and not _has_a_window(x, **attributes):
        return True
    check = _of_floats if x.dtype.kind == "f" else _of_integers
    return bool(check(kind, x.astype("f8"), [own.astype("f8") for own in others], x, attributes))


def _has_a_window(x, kernel_shape, dilations, pads, **_):
    reach = (np.array(kernel_shape) - 1) * dilations + 1
    return (reach <= np.reshape(pads, (2, -1)).sum(0) + x.shape[2:]).all()


def _of_floats(kind, x, others, given, attributes):
    if "MaxPool" in kind and np.isneginf(x).any():  # it starts from the lowest finite float
        return True
    if kind in IGNORE_NAN.split():
        return np.isnan(x).any()
    if kind in BY_RAW_MOMENTS.split():
        axes = tuple(attributes.get("axes", range(2, x.ndim)))
        spread_out = x.std(axes) > abs(x.mean(axes)) / 8 + 0.01
        return not (spread_out.all() and np.isfinite(others).all())
    if kind == "ReduceProd":  # whether it overflows on the way depends on the order
        return np.nansum(abs(np.log2(abs(x[x != 0])))) > 120 and np.ptp(np.sign(abs(x) - 1))
    if kind in ("BatchNormalization", "ConvTranspose"):
        return not all(np.isfinite(own).all() for own in others)
    if kind == "LRN":  # it keeps a running sum
        return not (abs(x) < 100).all()
    if attributes.get("mode") == "linear" or (kind == "LogSoftmax" and given.dtype == "f8"):
        return not np.isfinite(x).all()
    to = onnx.helper.tensor_dtype_to_np_dtype(attributes.get("to", onnx.TensorProto.FLOAT))
    return to.kind in "iu" and not ((x > np.iinfo(to).min - 1) & (x < np.iinfo(to).max)).all()


def _of_integers(kind, x, others, given, attributes):
    if kind in ("Div", "Mod"):  # these would end its process
        return (others[0] == 0).any() or (x == np.iinfo(given.dtype).min).any()
    if kind == "Pow" and np.isnan(x ** others[0]).any():
        return True
    if kind in THROUGH_F64.split():
        x, y = abs(x), abs(others[0])
        largest = {
            "Einsum": lambda: x.sum() * y.sum(),
            "Pow": lambda: (x**y).max() if (x != 0).all() or (others[0] >= 0).all() else np.inf,
            "ReduceProd": lambda: np.maximum(x, 1).prod(),
            "ReduceSumSquare": lambda: (x * x).sum(),
        }.get(kind, x.sum)()
        return not largest < min(np.iinfo(given.dtype).max, 2**53)
    return kind in ("ReduceLogSum", "ReduceLogSumExp")
