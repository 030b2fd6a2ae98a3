"""Operators as a user would write them, each beside the same in PyTorch."""

import autotune
from autotune import te


@autotune.operator
def nearest(points, centres):
    (n, dims), (k, _) = points.shape, centres.shape
    d, c = te.reduce_axis(dims), te.reduce_axis(k)
    dist = te.compute((n, k), lambda i, j: te.sum((points[i, d] - centres[j, d]) ** 2, axis=d))
    return te.compute((n,), lambda i: te.argmin(dist[i, c], axis=c))


@autotune.operator
def cross_entropy(logits, labels):
    n, classes = logits.shape
    c = te.reduce_axis(classes)
    top = te.compute((n,), lambda i: te.max(logits[i, c], axis=c))
    total = te.compute((n,), lambda i: te.sum(te.exp(logits[i, c] - top[i]), axis=c))
    return te.compute((n,), lambda i: te.log(total[i]) + top[i] - logits[i, labels[i]])


@autotune.operator
def add_rms_norm(x, residual, weight, eps=1e-6):
    n, width = x.shape
    k = te.reduce_axis(width)
    h = te.compute((n, width), lambda i, j: x[i, j] + residual[i, j])
    squares = te.compute((n,), lambda i: te.sum(h[i, k] * h[i, k], axis=k))
    y = te.compute(
        (n, width), lambda i, j: h[i, j] * te.rsqrt(squares[i] / width + eps) * weight[j]
    )
    return y, h


@autotune.operator
def cosine(a, b):
    return te.sum(a * b, axis=1) * te.rsqrt(te.sum(a * a, axis=1) * te.sum(b * b, axis=1))


@autotune.operator
def swiglu(x):
    half = x.shape[1] // 2
    gate, up = x[:, :half], x[:, half:]
    return gate * te.sigmoid(gate) * up


@autotune.operator
def group_norm(x, weight, eps=1e-5):
    """`x` is (batch, groups, channels in a group, pixels)."""
    gaps = x - te.mean(x, axis=(2, 3), keepdims=True)
    return gaps * te.rsqrt(te.mean(gaps**2, axis=(2, 3), keepdims=True) + eps) * weight[:, :, None]


@autotune.operator
def causal_softmax(scores, scale=0.125):
    masked = te.compute(
        scores.shape, lambda h, i, j: te.where(j <= i, scores[h, i, j] * scale, -float("inf"))
    )
    powers = te.exp(masked - te.max(masked, axis=2, keepdims=True))
    return powers / te.sum(powers, axis=2, keepdims=True)


@autotune.operator
def kl_divergence(p, q):
    return te.sum(p * te.log(p / q), axis=1)


@autotune.operator
def embedding_bag(table, ids):
    k = te.reduce_axis(ids.shape[1])
    return te.compute(
        (ids.shape[0], table.shape[1]), lambda i, j: te.mean(table[ids[i, k], j], axis=k)
    )


@autotune.operator
def kernel_density(points, samples):
    squares = te.sum((points[:, None, :] - samples[None, :, :]) ** 2, axis=2)
    return te.mean(te.exp(-0.5 * squares), axis=1)


@autotune.operator
def standardize(x):
    gaps = x - te.mean(x, axis=0)
    return gaps / te.sqrt(te.mean(gaps * gaps, axis=0))


@autotune.operator
def quantize(x):
    scale = te.max(abs(x), axis=1) / 127
    return te.round(x / scale[:, None]).astype("i8"), scale


@autotune.operator
def dense_gelu(x, weight, bias):
    h = x @ weight + bias
    return 0.5 * h * (1 + te.erf(h * 0.5**0.5))


@autotune.operator
def gated_mlp(x, gate, up, down):
    h = x @ gate
    return (h * te.sigmoid(h) * (x @ up)) @ down


@autotune.operator
def transpose(x):
    return x.T


@autotune.operator
def distances(a, b):
    return te.sqrt(te.sum((a[:, None, :] - b[None, :, :]) ** 2, axis=2))


linear = te.scan(lambda p, q: (p[0] * q[0], q[0] * p[1] + q[1]), identity=(1.0, 0.0))


@autotune.operator
def recurrence(a, b):
    """`h[j] = a[j] * h[j - 1] + b[j]` along each row."""
    return linear(a, b, axis=1)[1]


@autotune.operator
def histogram(ids, bins):
    return te.scatter(ids, 1, bins)


@autotune.operator
def segment_sum(ids, x, segments):
    return te.scatter(ids, x, segments)
