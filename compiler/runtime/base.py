"""What every kernel offers beside its call, whether it is for one batch size or a range of them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn, Self, cast

from autotune.compiler.errors import InvalidTypeError
from autotune.compiler.ir.dtypes import ArrayType
from autotune.compiler.runtime.arrays import check_type
from autotune.compiler.runtime.frameworks import adapter_for, adapter_named
from autotune.compiler.runtime.hosts import as_array
from autotune.compiler.runtime.packing import frozen

if TYPE_CHECKING:
    from autotune.compiler.workloads.workload import Workload


@dataclass(eq=False, slots=True)
class Usage:
    calls: int = 0


class BaseKernel(ABC):
    workload: Workload
    usage: Usage
    origin, reason = "built", "its config was given"  # a Library sets its own
    # Gives the kernel of its backward pass, from the same records. A user's own kernel has none.
    kernel_for: Callable[[Workload], BaseKernel] | None = None
    whole: Workload | None = None  # the workload with ranges, if this is one of its sizes

    def __repr__(self) -> str:
        return f"<Kernel {self.workload}, {self.origin}>"

    def __copy__(self) -> Self:
        vars(twin := object.__new__(type(self))).update(vars(self))
        return twin

    def __deepcopy__(self, _: object) -> Self:
        return self

    def __reduce__(self) -> NoReturn:
        raise InvalidTypeError(
            "a kernel cannot be pickled. Send the Library, or its file's path, and call "
            f"library.kernel({str(self.workload)!r}) in the other process."
        )

    @abstractmethod
    def __call__(self, *arrays: Any, out: Any = None, **scalars: float) -> Any: ...

    def backward(self, wanted: tuple[int, ...]) -> tuple[BaseKernel | None, tuple[int, ...]]:
        """The kernel for the gradients of those wanted inputs that have one, and their places."""
        from autotune.compiler.workloads.gradients import backward_of  # few programs need it

        known = vars(self).setdefault("_backward", {})
        if (key := (self.whole or self.workload, wanted)) not in known:
            workload, places = backward_of(*key)
            assert self.kernel_for
            known[key] = workload and self.kernel_for(workload), places
        return cast(tuple[BaseKernel | None, tuple[int, ...]], known[key])

    def _recorded(self, arrays: Sequence[Any], scalars: Mapping[str, float]) -> Any:
        """The call's result, if a framework's autograd must record it. Otherwise None."""
        adapter = next(filter(None, map(adapter_for, map(type, arrays))), None)
        if not (self.kernel_for and adapter and adapter.needs_gradient(arrays)):
            return None

        def gradient(wanted: tuple[int, ...]) -> Any:
            kernel, places = self.backward(wanted)
            return kernel and partial(kernel, **{**self.workload.scalars, **scalars}), places

        return adapter.recorded(partial(self, **scalars), gradient, arrays)

    def register_torch_op(self, name: str) -> Any:
        """Define and return the PyTorch operator `namespace::name`, which torch.compile can use."""
        return adapter_named("torch").register_operator(name, self)

    def bind(self, *constants: Any) -> Callable[..., Any]:
        """A function of the other arrays. The workload's constants are copied and packed once."""
        workload = self.workload
        if len(constants) != len(workload.constants):
            raise InvalidTypeError(
                f"{workload} has {len(workload.constants)} constant(s), not {len(constants)}. Mark "
                "each in the workload, as in matmul(f32[8,64], const(f32[64,64]))."
            )
        held = dict(zip(workload.constants, constants, strict=True))
        for place, constant in held.items():
            if not hasattr(constant, "__cuda_array_interface__"):  # on a GPU, it is used in place
                held[place] = frozen(as_array(constant))
                check_type(ArrayType.of(held[place]), workload.inputs[place], "the constant")
        count = len(workload.inputs) - len(held)

        def call(*arrays: Any, out: Any = None, **scalars: float) -> Any:
            if len(arrays) != count:
                raise InvalidTypeError(f"{workload} is bound, and takes {count} array(s).")
            given = list(arrays)
            for place, constant in held.items():
                given.insert(place, constant)
            return self(*given, out=out, **scalars)

        return call
