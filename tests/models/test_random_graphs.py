"""Random small graphs against ONNX Runtime. `make soak` runs thousands more."""

import numpy as np
import pytest

from tests.models.random_graphs import Graph, compared, verdicts
from tests.models.random_nodes import MAKERS
from tests.support import in_soak


@pytest.mark.parametrize("first", [0, *map(in_soak, range(50, 200, 50))])
def test_random_graphs_give_what_onnx_runtime_gives(first, tmp_path):
    found = {seed: compared(seed, tmp_path / "random.onnx") for seed in range(first, first + 50)}
    assert not {seed: fault for seed, (fault, _) in found.items() if fault}
    assert np.mean([closely_held for _, closely_held in found.values()]) > 0.9


@pytest.mark.parametrize(
    "shape", [(), (2, 0, 4, 4), *map(in_soak, [(0,), (0, 3), (3, 0), (0, 3, 4, 4), (2, 3, 0, 4)])]
)
def test_every_operator_takes_a_scalar_or_an_empty_array_as_onnx_runtime_does(shape, tmp_path):
    path, x = tmp_path / "random.onnx", np.full(shape, -0.5, "f4")
    found = (compared(0, path, kinds=[kind], x=x, most_nodes=1)[0] for kind in MAKERS)
    assert not [*filter(None, found)]


@pytest.mark.filterwarnings("ignore")
def test_the_comparison_catches_an_error_of_a_few_percent():
    outputs = [x for seed in range(60) for x in Graph(seed).outputs if x.array.dtype.kind == "f"]
    outputs = [x for x in outputs if (np.isfinite(x.array) & (x.array != 0)).any()]
    assert np.mean([not verdicts(x.array * 1.03, x)[0].all() for x in outputs]) > 0.9
