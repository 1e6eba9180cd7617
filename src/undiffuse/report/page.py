"""One self-contained HTML page. Sections hold plain values, and the template escapes each."""

import base64
import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from PIL import Image

COLOURS = {"samples": "#d9622b", "real": "#2b6cb0", "reference": "#555555"}


@dataclass(frozen=True)
class Bars:
    """A table's cell with a bar for each set's share."""

    shares: Mapping[str, float]


@dataclass(frozen=True)
class Table:
    """A table on the page. A cell may be text, a number or `Bars`."""

    header: Sequence[Any]
    rows: Sequence[Sequence[Any]]
    caption: str = ""


@dataclass(frozen=True)
class Figure:
    """A picture on the page.

    Attributes:
        image: The picture, or a function that draws it, which runs only if a page is written.
        style: Its CSS classes: "items" shows each pixel, and "chart" scales smoothly.
        real: Whether it may show real items, which the top of the page then says.
    """

    image: Image.Image | Callable[[], Image.Image]
    caption: str
    style: str = "items"
    real: bool = True

    @property
    def base64(self) -> str:
        image = self.image() if callable(self.image) else self.image
        image.save(content := io.BytesIO(), "png")
        return base64.b64encode(content.getvalue()).decode()


Element = str | Table | Figure  # Text is a paragraph.


@dataclass(frozen=True)
class Section:
    """One section of a report.

    `figures` go into the report's dictionary under `name`, and `elements` onto the page. A `fault`
    joins the advice, and a `leak` is a reason not to share the model. A `proviso` is a sentence
    that qualifies the answer on sharing where no leak is found.
    """

    name: str
    title: str
    figures: dict[str, Any]
    elements: Sequence[Element]
    fault: str | None = None
    leak: str | None = None
    proviso: str | None = None


def beside(figures: Mapping[str, Mapping[str, float]]) -> Table:
    """Tabulate each figure for the samples, beside the same figure for real items."""
    rows = [[name.replace("_", " "), of["samples"], of["real"]] for name, of in figures.items()]
    return Table(["", "Samples", "Real against real"], rows)


def new_figure(width: float, height: float) -> Any:
    """Create a Matplotlib figure. Sizes are in inches."""
    from matplotlib import figure

    return figure.Figure((width, height), dpi=96, layout="constrained")


def rasterise(figure: Any) -> Image.Image:
    """Render a Matplotlib figure as an image."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    (canvas := FigureCanvasAgg(figure)).draw()
    return Image.frombytes("RGBA", canvas.get_width_height(), bytes(canvas.buffer_rgba()))


def _draw_lines(x: Any, curves: Mapping[str, Any], settings: dict[str, Any]) -> Image.Image:
    axes = new_figure(4.6, 3.3).subplots()
    for name, y in curves.items():
        axes.plot(x, y, ".-" if len(x) < 20 else "-", label=name, color=COLOURS.get(name))
    axes.set(**settings)
    axes.tick_params(axis="x", which="minor", labelbottom=False)
    axes.legend(frameon=False)
    return rasterise(axes.figure)


def lines(caption: str, x: Any, curves: Mapping[str, Any], **settings: Any) -> Figure:
    """Plot named curves against x. `settings` are passed to Matplotlib's `Axes.set`."""
    return Figure(partial(_draw_lines, x, dict(curves), settings), caption, "chart", real=False)


def render(headline: str, lines: list[str], sections: list[Section]) -> str:
    """Return the page's HTML. The `lines` stand in a list under the headline."""
    import jinja2

    loader = jinja2.PackageLoader("undiffuse.report", ".")
    template = jinja2.Environment(loader=loader, autoescape=True).get_template("page.html")
    return template.render(headline=headline, lines=lines, sections=sections, colours=COLOURS)
