"""Scans and scatters as Numba's users write them: plain loops, on one core and on several."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import prange

STRIP = 256  # columns of a task that walks down them


def _along_rows(x):
    out = np.empty_like(x)
    for i in prange(x.shape[0]):
        total = np.float32(0)
        for j in range(x.shape[1]):
            total += x[i, j]
            out[i, j] = total
    return out


def _down_columns(x):
    out, width = np.empty_like(x), max(x.shape[1] // numba.get_num_threads(), STRIP)
    for strip in prange(-(-x.shape[1] // width)):
        first = strip * width
        totals = np.zeros(min(width, x.shape[1] - first), x.dtype)
        for i in range(x.shape[0]):
            given, found = x[i, first : first + width], out[i, first : first + width]
            for j in range(len(totals)):
                totals[j] += given[j]
                found[j] = totals[j]
    return out


def _recurrence(a, b):
    out = np.empty_like(b)
    for i in prange(a.shape[0]):
        state = np.float32(0)
        for j in range(a.shape[1]):
            state = a[i, j] * state + b[i, j]
            out[i, j] = state
    return out


def _histogram(ids, bins, parts):
    tables, size = np.zeros((parts, bins), np.int64), -(-len(ids) // parts)
    for part in prange(parts):
        table = tables[part]
        for each in ids[part * size : (part + 1) * size]:
            table[np.uint32(each)] += 1
    return tables.sum(0)


def _segment_sum(ids, x, segments, parts):
    tables, size = np.zeros((parts, segments, x.shape[1]), x.dtype), -(-len(ids) // parts)
    for part in prange(parts):
        for i in range(part * size, min((part + 1) * size, len(ids))):
            row, given = tables[part, ids[i]], x[i]
            for j in range(len(given)):
                row[j] += given[j]
    for part in range(1, parts):
        tables[0] += tables[part]
    return tables[0]


def numba_forms(name: str, threads: int) -> list[Callable[..., Any]]:
    numba.set_num_threads(threads)

    def form(parallel: bool) -> Callable[..., Any]:
        compiled, parts = numba.njit(parallel=parallel, fastmath=True), threads if parallel else 1
        loops = (_along_rows, _down_columns, _recurrence, _histogram, _segment_sum)
        rows, columns, recurrence, histogram, segment_sum = map(compiled, loops)

        def cumsum(x, axis=None):
            return columns(x) if axis == 0 else rows(x.reshape(-1, x.shape[-1])).reshape(x.shape)

        return {
            "cumsum": lambda x, axis=None, **_: cumsum(x, axis),
            "recurrence": recurrence,
            "histogram": lambda ids, bins: histogram(ids, bins, parts),
            "segment_sum": lambda ids, x, segments: segment_sum(ids, x, segments, parts),
        }[name]

    return [form(False), form(True)]
