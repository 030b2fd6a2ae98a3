"""One kernel for every size of its ranges."""

import pytest
from hypothesis import assume, given, settings

from tests.draws import draws
from tests.ranges import GENERATORS, fault_at_some_sizes
from tests.support import THOROUGH


@pytest.mark.parametrize(
    "target", ["cpu", "cuda-sim", pytest.param("cuda", marks=pytest.mark.gpu(real=True))]
)
@pytest.mark.parametrize("generator", GENERATORS)
@settings(max_examples=max(settings().max_examples // 13, 1))
@given(draws)
def test_any_config_is_right_at_any_size(target, generator, draw):
    if target == "cuda-sim" and "attention" in generator.__name__ and not THOROUGH:
        pytest.skip("a long test, for `make soak`")
    assume(workload := generator(draw, target))
    assert fault_at_some_sizes(draw, workload, target) is None
