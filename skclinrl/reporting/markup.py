"""The pieces of a self-contained HTML page. Text is escaped unless it is already :class:`Html`."""

import base64
import io
import warnings
from collections.abc import Callable, Iterable, Sequence
from html import escape
from typing import Any

from skclinrl._runtime import import_extra
from skclinrl.reporting.display import Display

# The policy makes the browser itself refuse scripts and every request.
_HEAD = """<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2126; background: #fff; max-width: 62rem;
  margin: 0 auto; padding: 1rem 1rem 3rem; overflow-wrap: break-word }
h1 { font-size: 1.6rem; line-height: 1.2 }
h2 { font-size: 1.25rem; margin-top: 2.2rem; border-bottom: 1px solid #cfd6dc }
h3 { font-size: 1.05rem; margin: 1.6rem 0 .4rem }
.verdict { background: #eef4f8; border-left: 6px solid #0072b2; padding: .1rem 1.1rem }
.verdict h2 { border: 0; margin: .8rem 0; font-size: 1.3rem; line-height: 1.3 }
.note, figcaption, dd + dd { color: #4d5761; font-size: .9rem }
dl div { display: grid; grid-template-columns: 13rem minmax(0, 2fr) minmax(0, 3fr); gap: 0 1rem;
  padding: .35rem 0; border-bottom: 1px solid #e8ecef; align-items: baseline }
dt { font-weight: 600 } dd { margin: 0 } dd:nth-child(2):last-child { grid-column: span 2 }
.scroll { overflow-x: auto } table { border-collapse: collapse }
th, td { padding: .4rem .7rem; border: 1px solid #cfd6dc; text-align: left }
th { background: #f5f7f9 }
pre { background: #f5f7f9; padding: .8rem; overflow-x: auto; font-size: .85rem }
.figures { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(26rem, 100%), 1fr));
  gap: 1.5rem 2rem; margin-top: 1.5rem }
figure { margin: 0; break-inside: avoid } img { width: 100%; height: auto }
@media (max-width: 40rem) {
  dl div { display: block } table { width: 100%; table-layout: fixed }
  th, td { padding: .2rem; font-size: .72rem; overflow-wrap: anywhere } }
</style>
"""
_NO_FIGURES = (
    "This report has no figures, because matplotlib is not installed. To get them, run "
    "pip install matplotlib (skclinrl's 'plot' extra) and write the report again."
)

#: A caption, and a function that draws a display onto ``ax=``.
Figure = tuple[str, Callable[..., Display]]


class Html(str):
    """Markup that needs no more escaping."""


def join(parts: Iterable[Any]) -> Html:
    """Markup and text, in order."""
    return Html("".join(part if isinstance(part, Html) else escape(str(part)) for part in parts))


def tag(name: str, *children: Any, style: str | None = None) -> Html:
    """An element; ``style`` is one of the page's classes."""
    opening = name if style is None else f'{name} class="{style}"'
    return Html(f"<{opening}>{join(children)}</{name}>\n")


def note(text: str) -> Html:
    """A paragraph in small print."""
    return tag("p", text, style="note")


def section(heading: str, *children: Any, style: str | None = None) -> Html:
    """A part of the page, under its heading."""
    return tag("section", tag("h2", heading), *children, style=style)


def bullets(items: Iterable[Any]) -> Html:
    """An unordered list."""
    return tag("ul", *(tag("li", item) for item in items))


def facts(rows: Iterable[Sequence[Any]]) -> Html:
    """Rows of a label, a value and perhaps its meaning, which stack on a narrow screen."""
    return tag(
        "dl",
        *(
            tag("div", tag("dt", label), *(tag("dd", text) for text in rest if text != ""))
            for label, *rest in rows
        ),
    )


def table(header: Sequence[Any], rows: Iterable[Sequence[Any]]) -> Html:
    """A table whose first column names the rows."""
    lines = [tag("tr", *(tag("th", text) for text in header))]
    lines += [tag("tr", tag("th", name), *(tag("td", x) for x in rest)) for name, *rest in rows]
    return tag("div", tag("table", *lines), style="scroll")


def _has_matplotlib() -> bool:
    try:
        import_extra("matplotlib.figure", "plot")
    except ImportError:
        return False
    return True


def _svg(draw: Callable[..., Display]) -> bytes:
    """Drawn without pyplot, so that no window opens and no backend is chosen."""
    # Text stays text, for the browser's fonts, which know more scripts than matplotlib's.
    settings = {"svg.fonttype": "none", "svg.hashsalt": "skclinrl"}
    style = import_extra("matplotlib.style", "plot").context(["default", settings])
    with style, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = import_extra("matplotlib.figure", "plot").Figure(layout="constrained")
        figure.set_size_inches(draw(ax=figure.subplots()).figure_size())
        buffer = io.BytesIO()
        figure.savefig(buffer, format="svg", metadata={"Date": None}, bbox_inches="tight")
    return buffer.getvalue()


def figures(plots: Iterable[Figure]) -> Html:
    """A grid of figures; nothing without matplotlib, which :func:`page` then explains."""
    if not _has_matplotlib():
        return Html()
    drawn = []
    for caption, draw in plots:
        source = f"data:image/svg+xml;base64,{base64.b64encode(_svg(draw)).decode()}"
        image = Html(f'<img alt="{escape(caption.partition(". ")[0])}" src="{source}">')
        drawn.append(tag("figure", image, tag("figcaption", caption)))
    return tag("div", *drawn, style="figures")


def page(title: str, verdict: Html, *sections: Html) -> str:
    """The whole document."""
    notes = [note("Made with research software, which is not a medical device.")]
    notes += [] if _has_matplotlib() else [note(_NO_FIGURES)]
    body = tag("body", tag("h1", title), verdict, *notes, *sections)
    return f"{_HEAD}{tag('title', title)}</head>\n{body}</html>\n"
