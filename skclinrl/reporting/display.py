"""What all the displays share: the figure, the colours, and text that stays literal."""

import textwrap
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from skclinrl._runtime import import_extra
from skclinrl._typing import Array
from skclinrl.reporting.labels import fit_names, printable

#: Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness.
COLORS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442")
BLUE, ORANGE, _, _, SKY, RED, _ = COLORS
GREY, INK = "#B0B0B0", "#333333"
MARKERS = "osD^vPX"
#: The clinicians look the same in every figure.
CLINICIANS = {"color": RED, "linestyle": "--", "linewidth": 1.5}
GUIDE = {"color": INK, "linestyle": ":", "linewidth": 1.2}

_LITERAL = {"parse_math": False, "usetex": False}
_WIDTH, _HEIGHT = 5.6, 3.6  # inches
_CHARACTERS_PER_INCH = 12


class Display(ABC):
    """Numbers that were computed once, and can be drawn onto any axes.

    Attributes
    ----------
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    """

    def plot(self, ax: Any = None) -> Self:
        """Draw onto ``ax``, or onto a new figure of a suitable size."""
        is_new = ax is None
        if is_new:
            _, ax = import_extra("matplotlib.pyplot", "plot").subplots(layout="constrained")
        self.ax_, self.figure_ = ax, ax.figure
        ax.spines[["top", "right"]].set_visible(False)
        self._draw(ax)
        for text in (ax.xaxis.label, ax.yaxis.label, *ax.texts):
            text.set(**_LITERAL)
        if is_new:
            ax.figure.set_size_inches(self.figure_size())
        return self

    def figure_size(self) -> tuple[float, float]:
        """The width and height, in inches, that leave room for what was drawn."""
        ax, width, height = self.ax_, _WIDTH, _HEIGHT
        if ax.yaxis_inverted():  # rows of names
            names = [text.get_text() for text in ax.get_yticklabels()]
            pitch = self._row_height() + 0.14 * max(name.count("\n") for name in ["", *names])
            height = max(1.9, 1.1 + pitch * len(names))
            width += max(_longest_line(names) - 16, 0) / _CHARACTERS_PER_INCH
        if legend := ax.get_legend():
            names = [text.get_text() for text in legend.get_texts()]
            n_lines = sum(1 + name.count("\n") for name in names)
            height += 0.18 * (n_lines // _legend_columns(names))
        return width, height

    def _row_height(self) -> float:
        return 0.24

    @abstractmethod
    def _draw(self, ax: Any) -> None: ...


def _longest_line(names: Iterable[str]) -> int:
    return max((len(line) for name in names for line in name.split("\n")), default=0)


def _legend_columns(names: Sequence[str]) -> int:
    """As many as fit across the axes."""
    fits = (
        n
        for n in range(min(len(names), 6), 1, -1)
        if sum(_longest_line(column) + 7 for column in np.array_split(names, n)) <= 68
    )
    return next(fits, 1)


def add_legend(ax: Any, handles: Sequence[Any], names: Iterable[Any]) -> None:
    """A legend above the axes, where it hides nothing."""
    names = fit_names(names, 60)
    if not names:
        return
    # Names go in afterwards, because matplotlib drops those that start with an underscore.
    legend = ax.legend(
        handles,
        ["name"] * len(names),
        loc="lower right",
        bbox_to_anchor=(1, 1),
        ncols=_legend_columns(names),
        frameon=False,
        fontsize="small",
        columnspacing=1.2,
        borderaxespad=0.2,
    )
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name, **_LITERAL)


def name_rows(ax: Any, names: Iterable[Any]) -> Array:
    """Name the rows from the top down, and return their positions."""
    names = list(names)
    names = fit_names(names, 30 if _longest_line(map(str, names)) <= 60 else 45)
    rows = np.arange(len(names))
    ax.set_yticks(rows, names, fontsize="small", **_LITERAL)
    ax.set_ylim(max(len(names), 1) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)
    return rows


def name_columns(ax: Any, names: Sequence[str], **style: Any) -> None:
    """Name the positions 0, 1, ... along the horizontal axis."""
    ax.set_xticks(range(len(names)), names, fontsize="small", **_LITERAL, **style)


def label_axes(
    ax: Any, x: str, y: Any = "", *, aside: str = "", omitted: Mapping[str, int] | None = None
) -> None:
    """Label both axes, and put under them an ``aside`` and how many of what were left out."""
    counts = [f"{count:,} {what}" for what, count in (omitted or {}).items() if count]
    lines = [printable(x), printable(aside), f"(not shown: {', '.join(counts)})" * bool(counts)]
    ax.set_xlabel("\n".join(textwrap.fill(line, 52, max_lines=3) for line in lines if line))
    ax.set_ylabel(textwrap.fill(printable(y), 34, max_lines=2))


def say(ax: Any, message: str) -> None:
    """Explain, in place of a plot, why there is nothing to draw."""
    ax.text(0.5, 0.5, textwrap.fill(message, 45), ha="center", va="center", transform=ax.transAxes)
    ax.set(xticks=[], yticks=[])


def bin_edges(values: Array, n_bins: int = 40) -> Array:
    """Equal bins over the finite values, also where these differ only by rounding."""
    values = values[np.isfinite(values)]
    low, high = (values.min(), values.max()) if len(values) else (0.0, 0.0)
    size = max(abs(low), abs(high), 1e-3)
    if high - low < 1e-9 * size:
        return low + max(size, 1) * np.linspace(-0.5, 0.5, n_bins // 2 * 2)
    return np.linspace(low, high, n_bins + 1)


def whole_numbers(axis: Any) -> None:
    """Tick a count at integers only."""
    axis.get_major_locator().set_params(integer=True)
