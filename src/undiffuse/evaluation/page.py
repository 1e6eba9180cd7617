"""One self-contained HTML page. Every text is escaped on its way in, and only here."""

import base64
import io
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from html import escape
from typing import Any

from PIL import Image

COLOURS = {"samples": "#d9622b", "real": "#2b6cb0", "reference": "#555555"}
STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #222; max-width: 62rem; margin: 2rem auto;
  padding: 0 1rem } h2 { margin-top: 2.5rem; border-bottom: 1px solid #ddd }
header { background: #f4f6f9; padding: .2rem 1.2rem; border-radius: 6px }
figure, table { display: inline-block; vertical-align: top; margin: .5rem 1.5rem .5rem 0;
  max-width: 100%; overflow-x: auto; border-collapse: collapse }
figcaption, caption { color: #555; font-size: .9rem; text-align: left; white-space: nowrap }
img { max-width: 100% } img.items { image-rendering: pixelated; width: 28rem }
img.chart { image-rendering: auto }
td, th { padding: .1rem .7rem .1rem 0; text-align: left; font-size: .9rem; white-space: pre }
.bar { height: .45rem; min-width: 1px }
"""


class Html(str):
    """Markup that this module has made."""


@dataclass
class Section:
    """`figures` go into the JSON, under `name`. `parts` are sentences, and markup from below."""

    name: str
    title: str
    figures: dict[str, Any] = field(default_factory=dict)
    parts: list[str] = field(default_factory=list)


def _cell(value: Any) -> str:
    if isinstance(value, Html):
        return value
    return escape(
        f"{value:.3g}" if isinstance(value, float) else "" if value is None else str(value)
    )


def table(header: Sequence[Any], rows: Iterable[Sequence[Any]], caption: Any = "") -> Html:
    lines = [[f"<th>{_cell(name)}</th>" for name in header]]
    lines += ([f"<td>{_cell(value)}</td>" for value in row] for row in rows)
    body = "".join(f"<tr>{''.join(line)}</tr>" for line in lines)
    return Html(f"<table><caption>{_cell(caption)}</caption>{body}</table>")


def beside(figures: dict[str, Any]) -> Html:
    """Each figure for the samples, and for real items."""
    rows = ([name.replace("_", " "), own["samples"], own["real"]] for name, own in figures.items())
    return table(["", "Samples", "Real against real"], rows)


def bars(shares: dict[str, float]) -> Html:
    style = "width: {:.1f}rem; background: {}".format
    return Html(
        "".join(
            f'<div class="bar" style="{style(8 * share, COLOURS[name])}"></div>'
            for name, share in shares.items()
        )
    )


def image(picture: Image.Image, caption: str, kind: str = "items") -> Html:
    picture.save(content := io.BytesIO(), "png")
    source, words = base64.b64encode(content.getvalue()).decode(), escape(caption)
    tag = f'<img class="{kind}" alt="{words}" src="data:image/png;base64,{source}">'
    return Html(f"<figure>{tag}<figcaption>{words}</figcaption></figure>")


def chart(caption: str, draw: Callable[[Any], object], **settings: Any) -> Html:
    """`draw` gets Matplotlib axes, and `settings` are theirs."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    canvas = FigureCanvasAgg(Figure((4.6, 3.3), dpi=96, layout="constrained"))
    draw(axes := canvas.figure.subplots())
    axes.set(**settings)
    axes.tick_params(axis="x", which="minor", labelbottom=False)
    if axes.get_legend_handles_labels()[0]:
        axes.legend(frameon=False)
    canvas.draw()
    return image(
        Image.frombuffer("RGBA", canvas.get_width_height(), canvas.buffer_rgba()), caption, "chart"
    )


def lines(caption: str, x: Any, curves: dict[str, Any], **settings: Any) -> Html:
    def draw(axes: Any) -> None:
        for name, y in curves.items():
            axes.plot(x, y, ".-" if len(x) < 20 else "-", label=name, color=COLOURS.get(name))

    return chart(caption, draw, **settings)


def page(verdict: str, advice: list[str], sections: list[Section]) -> str:
    steps = "".join(f"<li>{escape(line)}</li>" for line in advice)
    body = [f"<header><h1>{escape(verdict)}</h1><ul>{steps}</ul></header>"]
    for section in sections:
        body.append(f"<h2>{escape(section.title)}</h2>")
        body += (p if isinstance(p, Html) else f"<p>{escape(p)}</p>" for p in section.parts)
    head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    head += f"<title>undiffuse report</title><style>{STYLE}</style>"
    return f'<!doctype html><html lang="en"><head>{head}</head><body>{"".join(body)}</body></html>'
