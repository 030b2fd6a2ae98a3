"""The report's pictures, as SVG. They hold only numbers and our own words, never a user's text."""

from __future__ import annotations

import io
from collections.abc import Sequence

import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from autotune.report.facts import Past, Standing

CURVES = 8
WIDTH, HEIGHT = 100, 20  # of a sparkline


def convergence_chart(standings: Sequence[Standing]) -> Markup | None:
    """Curves are named by their rows in the table of workloads."""
    shown = [(n, each.curve) for n, each in enumerate(standings, 1) if len(each.curve) > 1][:CURVES]
    if not shown:
        return None
    axes = _axes("trials", "speed-up over the default")
    for number, curve in shown:
        axes.step(*zip(*_corners(curve), strict=True), where="post", label=str(number))
    axes.legend(title="row", loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return _svg(axes, "convergence")


def history_chart(history: Sequence[Past]) -> Markup | None:
    if not (points := [(past.night.id, past.speed_up) for past in history if past.speed_up]):
        return None
    axes = _axes("night", "weighted speed-up")
    axes.plot(*zip(*points, strict=True), marker="o")
    axes.axhline(1, color="grey", linewidth=0.8)
    return _svg(axes, "history")


def sparkline(curve: Sequence[float]) -> str:
    """The points of a polyline. A figure for each of thousands of rows would take minutes."""
    points, rise, level = [], max(max(curve, default=1) - 1, 0.1), HEIGHT - 1.0
    for trial, speed in _corners(curve):
        x = WIDTH * (trial - 1) / max(len(curve) - 1, 1)
        points.append(f"{x:.1f},{level:.1f}")
        level = HEIGHT - 1 - (HEIGHT - 2) * max(speed - 1, 0) / rise
        points.append(f"{x:.1f},{level:.1f}")
    return " ".join(points)


def _corners(curve: Sequence[float]) -> list[tuple[int, float]]:
    return [(n, y) for n, y in enumerate(curve, 1) if n in (1, len(curve)) or y != curve[n - 2]]


def _axes(x: str, y: str) -> Axes:
    axes = Figure((5.6, 3), layout="constrained").subplots()
    axes.set(xlabel=x, ylabel=y)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return axes


def _svg(axes: Axes, salt: str) -> Markup:
    figure, text = axes.get_figure(root=True), io.StringIO()
    assert figure
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": salt}):
        figure.savefig(
            text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
        )
    return Markup(text.getvalue()[text.getvalue().index("<svg") :])
