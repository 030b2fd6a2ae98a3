"""How a window slides over an image: its options, checked and in one spelling."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from autotune.compiler.errors import InvalidValueError, unknown
from autotune.compiler.frontend.values import Value
from autotune.compiler.ir.extents import UnknownExtentError, is_dynamic, larger, least, most

LAYOUTS = ("nchw", "nhwc")
MAX_STEP = 2**31  # for a stride, a dilation or a padding


@dataclass(frozen=True)
class Slide:
    """A sliding window along one of an image's axes. `before` and `after` are the padding."""

    length: int
    size: int
    stride: int
    dilation: int
    before: int
    after: int
    ceil_mode: bool = False

    @property
    def reach(self) -> int:
        return (self.size - 1) * self.dilation + 1

    @property
    def count(self) -> int:
        """The output's extent."""
        return (self.before + self.length + self.reached - self.reach) // self.stride + 1

    @property
    def reached(self) -> int:
        """The far padding that windows reach into. One that `ceil_mode` adds starts before it."""
        if not self.ceil_mode:
            return self.after
        return max(self.after, min(self.after + self.stride, self.reach) - 1)

    @property
    def same(self) -> tuple[int, int]:
        """The padding for "same", with one output for each stride. The far side gets any extra."""
        last = (self.length - 1) // self.stride * self.stride
        total = larger(last + self.reach - self.length, 0)
        return total // 2, total - total // 2

    def checked(self) -> Slide:
        steps, margins = (self.size, self.stride, self.dilation), (self.before, self.after)
        low, high = min(map(least, margins)), max(map(most, (*steps, *margins)))
        if min(map(least, steps)) < 1 or low < 0 or high >= MAX_STEP:
            raise InvalidValueError(
                f"a window's size, stride and dilation are from 1 to 2^31, and its padding from 0, "
                f"not {steps} and {margins}."
            )
        if least(self.count) < 1 <= most(self.count):
            need = (
                f"whether a window of {self.reach} fits the padded image depends on {self.length}"
            )
            raise UnknownExtentError.of(self.count - 1, need, needs_sign=True)
        if most(self.count) < 1:
            raise InvalidValueError(
                f"the window reaches over {self.reach} elements, and the padded image has only "
                f"{self.before + self.length + self.after}."
            )
        return self

    def position(self, place: Value, offset: Value | int) -> Any:
        return place * self.stride + offset * self.dilation - self.before


def arranged(layout: object, batch: Any, channel: Any, pixel: Sequence[Any]) -> tuple[Any, ...]:
    return (batch, *pixel, channel) if is_channels_last(layout) else (batch, channel, *pixel)


def split_layout(layout: object, every: Sequence[Any]) -> tuple[Any, Any, Sequence[Any]]:
    """The batch, the channel and the pixel, of a shape or a point."""
    if len(every) < 3:
        raise InvalidValueError(f"an image has three axes or more, not the shape {list(every)}.")
    last = is_channels_last(layout)
    return (every[0], every[-1], every[1:-1]) if last else (every[0], every[1], every[2:])


def plane_of(layout: object, array: object) -> Sequence[int]:
    """The height and the width."""
    if len(shape := getattr(array, "shape", ())) != 4:
        raise InvalidValueError(f"images and weights have four axes, not the shape {list(shape)}.")
    return split_layout(layout, shape)[2]


def is_channels_last(layout: object) -> bool:
    if str(layout).lower() not in LAYOUTS:
        raise InvalidValueError(unknown("layout", str(layout), LAYOUTS))
    return str(layout).lower() == "nhwc"


def slides(
    image: Sequence[int],
    size: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: bool = False,
) -> list[Slide]:
    sizes = _numbers("the window's size", size, 1)
    strides = sizes if stride is None else _numbers("stride", stride, 1)
    found = []
    for place, own in enumerate(zip(image, sizes, strides, strict=True)):
        bare = Slide(*own, _numbers("dilation", dilation, 1)[place], 0, 0)
        before, after = _margins(bare, padding, place)
        found.append(Slide(*own, bare.dilation, before, after, bool(ceil_mode)).checked())
    return found


def spelled(both: Sequence[Slide]) -> dict[str, Any]:
    """The shortest options that give these slides."""

    def shortest(numbers: tuple[int, ...]) -> Any:
        return numbers[0] if len(set(numbers)) == 1 else numbers

    padding: Any
    if any(is_dynamic(slide.after) for slide in both):
        padding = "same"
    elif all(slide.before == slide.after for slide in both):
        padding = shortest(tuple(slide.after for slide in both))
    else:
        padding = shortest(tuple(n for slide in both for n in (slide.before, slide.after)))
    return {
        "stride": shortest(tuple(slide.stride for slide in both)),
        "padding": padding,
        "dilation": shortest(tuple(slide.dilation for slide in both)),
    }


def _margins(slide: Slide, padding: Any, place: int) -> Sequence[int]:
    if not isinstance(padding, str):
        four = isinstance(padding, tuple | list) and len(padding) == 4
        numbers = _numbers("padding", padding[2 * place :][:2] if four else padding, 0)
        return numbers if four else [numbers[place]] * 2
    if padding.lower() not in ("same", "valid"):
        raise InvalidValueError(unknown("padding", padding, ("same", "valid")))
    return slide.same if padding.lower() == "same" else (0, 0)


def _numbers(name: str, given: Any, low: int) -> Sequence[int]:
    pair = given if isinstance(given, tuple | list) else (given, given)
    if len(pair) != 2 or not all(type(n) is int and low <= n < MAX_STEP for n in pair):
        raise InvalidValueError(
            f"{name} is a whole number from {low} to 2^31, or one for the height and one for "
            f"the width, not {given!r}."
        )
    return pair
