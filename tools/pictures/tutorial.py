"""Draw docs/pictures/tutorial-*.png from the results of the tutorial's own code blocks."""

import re
from pathlib import Path
from types import SimpleNamespace

import matplotlib.pyplot as plt
import torch
from matplotlib.colors import LinearSegmentedColormap
from PIL import Image

from undiffuse.core import Level

DOCS = Path(__file__).parents[2] / "docs"
BLUE, ORANGE, INK, GREY = "#2a6fbb", "#e8822a", "#22304a", "#dfe3ea"
SHADES = LinearSegmentedColormap.from_list("shades", ["white", "#9cc3ea", BLUE, INK])
STYLE = {"font.size": 10, "axes.titlesize": 10.5, "axes.edgecolor": "#c5cad3", "text.color": INK}
WIDTH, REACH = 9.0, 2.8  # A figure's width in inches, and how far a panel extends from the origin.


def run_page():
    """Run the tutorial's Python blocks in order, and return the names that they define."""
    names = {}
    for block in re.findall(
        r"```python\n(.*?)```", (DOCS / "tutorial.md").read_text("utf-8"), re.S
    ):
        exec(block, names)
    return SimpleNamespace(**names)


def panels(*titles, reach=REACH):
    """Start a figure with one square panel of the plane for each title."""
    size = WIDTH, min(WIDTH / len(titles), 3.0) + 0.3
    _, axes = plt.subplots(1, len(titles), figsize=size, layout="compressed")
    for panel, title in zip(axes, titles, strict=True):
        panel.set(title=title, xlim=(-reach, reach), ylim=(-reach, reach), xticks=[], yticks=[])
        panel.set_box_aspect(1)
    return axes


def dots(panel, points, colour=BLUE, size=3):
    panel.scatter(*points.T, s=size, c=colour, linewidths=0, alpha=0.75)


def moon_colours(page, points):
    """Return the colour of the moon that is nearest to each point."""
    nearest = torch.cdist(points, page.data[:2000]).argmin(1)
    return [(BLUE, ORANGE)[label] for label in page.labels[nearest]]


def paths(panel, page, states, count, width=1.0):
    """Draw the first `count` paths through `states`, each from a ring to a dot."""
    dots(panel, page.data[:3000], GREY, 6)
    lines = torch.stack([state[:count] for state in states], 1)
    colours = moon_colours(page, lines[:, -1])
    for line, colour in zip(lines, colours, strict=True):
        panel.plot(*line.T, color=colour, linewidth=width, alpha=0.8)
    panel.scatter(*lines[:, 0].T, s=14, c="white", edgecolors=colours, zorder=3)
    panel.scatter(*lines[:, -1].T, s=16, c=colours, edgecolors=INK, linewidths=0.5, zorder=3)


def shade(panel, values, reach, most=None):
    """Shade a panel by the values on a square lattice, as `torch.cartesian_prod` orders it."""
    image = values.reshape(round(values.numel() ** 0.5), -1).T
    extent = (-reach, reach) * 2
    panel.imshow(image, SHADES, vmin=0, vmax=most, origin="lower", extent=extent)


def samples(page, sets):
    """Draw each set of samples over the data, in a panel with its title."""
    for panel, points in zip(panels(*sets, reach=2.4), sets.values(), strict=True):
        dots(panel, page.data[:3000], GREY, 8)
        dots(panel, points)


def forward(page):
    sets = {f"Step {step:,}": page.chain[step] for step in (0, 30, 100, 250, 1000)}
    sets["Step 100, at once"] = page.at_once
    for panel, points in zip(panels(*sets), sets.values(), strict=True):
        dots(panel, points, moon_colours(page, page.chain[0]), 2)


def score(page):
    fine = torch.cartesian_prod(*[torch.linspace(-REACH, REACH, 140)] * 2)
    axes = panels(*(f"sigma = {sigma}" for sigma in page.scores))
    for panel, (sigma, arrows) in zip(axes, page.scores.items(), strict=True):
        density = page.exact.log_density(fine, Level.of(1.0, sigma)).exp()
        shade(panel, density, REACH, 1.6 * density.max())
        arrows = arrows / arrows.norm(dim=1).max()
        arrows = arrows / arrows.norm(dim=1, keepdim=True).sqrt()  # Short ones stay visible.
        panel.quiver(*page.lattice.T, *arrows.T, color=INK, scale=14, width=0.005, pivot="middle")


def training(page):
    exact = page.exact(page.noisy, page.level).clean
    titles = "Noisy points, sigma = 0.3", "The network's estimates", "The exact estimates"
    samples(page, dict(zip(titles, (page.noisy, page.denoised, exact), strict=True)))


def sde(page):
    steps = {"t = 1": 0, "t = 0.25": 224, "t = 0.1": 269, "t = 0.05": 284, "t = 0": -1}
    for panel, step in zip(panels(*steps), steps.values(), strict=True):
        dots(panel, page.sde[step], moon_colours(page, page.sde[-1]), 2)


def ode(page):
    rough, smooth, split = panels(
        "Paths of the SDE", "Paths of the ODE", "Where the ODE sends each noise"
    )
    paths(rough, page, page.sde, 2, 0.6)
    paths(smooth, page, page.ode, 60)
    dots(split, page.noise, moon_colours(page, page.ode[-1]), 6)


def solvers(page):
    _, (chart, *axes) = plt.subplots(
        1, 3, figsize=(WIDTH, 3.1), width_ratios=(1.3, 1, 1), layout="constrained"
    )
    colours = INK, "#3a9d6e", ORANGE, BLUE
    for (solver, errors), colour in zip(page.errors.items(), colours, strict=True):
        chart.loglog(list(errors), list(errors.values()), "o-", c=colour, ms=4, label=solver)
    chart.set_xticks(list(errors), list(errors))
    chart.set(xlabel="Network calls (NFE)", title="Mean distance from the converged sample")
    chart.minorticks_off()
    chart.legend(frameon=False)
    for panel, solver in zip(axes, ("ddim", "deis"), strict=True):
        panel.set(title=f"{solver}, 20 calls", xlim=(-2.4, 2.4), ylim=(-2.4, 2.4))
        panel.set(xticks=[], yticks=[])
        dots(panel, page.data[:3000], GREY, 8)
        dots(panel, page.solved(solver, 20))


def flow(page):
    lines, learned, ends = panels("Training lines", "Learned paths", "Samples from the same noises")
    paths(lines, page, [page.noise, page.data], 40)
    paths(learned, page, page.flowed, 40)
    ends.scatter(*page.ode[-1][:80].T, s=42, c="none", edgecolors=INK, lw=0.6, label="Diffusion")
    ends.scatter(*page.flowed[-1][:80].T, s=9, c=BLUE, linewidths=0, label="Flow matching")
    ends.legend(frameon=False, loc="lower center", ncols=2, handletextpad=0, columnspacing=0.8)


def guidance(page):
    samples(page, {f"Weight {weight}": points for weight, points in page.guided.items()})


def likelihood(page):
    reach = 2.28  # The lattice's outermost points, and half a square.
    model, data = panels(f"The model's density: mass {page.mass:.2f}", "The data", reach=reach)
    counts = torch.histogramdd(page.data, [76, 76], range=[-reach, reach] * 2, density=True).hist
    shade(model, page.density, reach, counts.max())
    shade(data, counts, reach, counts.max())


def consistency(page):
    sets = {"Teacher, 1 call": page.solved("ddim", 1), "Teacher, 300 calls": page.converged}
    samples(page, sets | {"Student, 1 call": page.jumped[1], "Student, 2 calls": page.jumped[2]})


def vsd(page):
    sets = {"Before, 1 call": page.before, "After, 1 call": page.after}
    samples(page, sets | {"Teacher, 300 calls": page.converged})


def draw(page):
    """Save every picture, with a palette that keeps its file small."""
    pictures = forward, score, training, sde, ode, solvers, flow, guidance, likelihood
    for picture in (*pictures, consistency, vsd):
        path = DOCS / "pictures" / f"tutorial-{picture.__name__}.png"
        with plt.rc_context(STYLE):
            picture(page)
            plt.savefig(path, dpi=130, bbox_inches="tight")
        plt.close()
        Image.open(path).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(path)


if __name__ == "__main__":
    draw(run_page())
