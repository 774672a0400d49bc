"""Rates as charts for a page. pygal draws them, since it loads in a tenth of Matplotlib's time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle

from plugin_runs.page import embedded
from plugin_runs.rates import Rate

COLOURS = ("#d55e00", "#0f8bd6", "#009e73", "#cc79a7", "#c98a00", "#7f7fe0", "#8a8f98")  # also for the colour-blind
INK = "#788295"  # legible on white and on black
APART = 0.012  # of the width, between series, so that none hides another

Point = tuple[float, Rate]


@dataclass(frozen=True)
class Chart:
    """The legend is the page's own text, so that long names wrap."""

    picture: str
    legend: Sequence[tuple[str, str]]
    caption: str


def rate_chart(
    series: Mapping[str, Sequence[Point]],
    x_title: str,
    caption: str,
    x_format: str = "{:g}",
    x_marks: Sequence[float] = (),
    joined: bool = True,
) -> Chart | None:
    """Each rate has a bar for its interval, if it has one. None if there is nothing to draw."""
    drawn = {name: [(x, r) for x, r in points if r["rate"] is not None] for name, points in series.items()}
    drawn = {name: sorted(points, key=lambda point: point[0]) for name, points in drawn.items() if points}
    if not drawn:
        return None
    import pygal  # most pages have no chart

    places = x_marks or sorted({x for points in drawn.values() for x, _ in points})
    width, legend = (places[-1] - places[0]) or 1, list(zip(drawn, cycle(COLOURS)))
    lines: list[tuple[str, list[tuple[float, float | None]], bool]] = []
    for number, (name, colour) in enumerate(legend):
        shift = APART * width * (number - (len(drawn) - 1) / 2)
        lines.append((colour, [(x + shift, found["rate"]) for x, found in drawn[name]], True))
        lines += [(colour, [(x + shift, end) for end in r["interval"]], False) for x, r in drawn[name] if r["interval"]]
    sizes = dict.fromkeys(("label_font_size", "major_label_font_size", "title_font_size"), 15)
    inks = dict.fromkeys(("foreground", "foreground_strong", "foreground_subtle"), INK)
    inks |= dict.fromkeys(("guide_stroke_color", "major_guide_stroke_color"), f"{INK}55")
    colours = [colour for colour, *_ in lines]
    style = pygal.style.Style(
        background="none",
        plot_background="none",
        font_family="sans-serif",
        stroke_width=2,
        stroke_opacity=1,
        colors=colours,
        **sizes,
        **inks,
    )
    chart = pygal.XY(
        width=520,
        height=300,
        style=style,
        js=[],
        show_legend=False,
        dots_size=4,
        x_title=x_title,
        range=(0, 1),
        xrange=(places[0] - 0.08 * width, places[-1] + 0.08 * width),
        x_labels=[{"value": x, "label": x_format.format(x)} for x in places[:: -(-len(places) // 12)]],
        y_labels=[{"value": share / 4, "label": f"{share / 4:.0%}"} for share in range(5)],
        truncate_label=-1,
    )
    for _, points, are_rates in lines:
        chart.add("", points, show_dots=are_rates, stroke=joined or not are_rates)
    return Chart(embedded("image/svg+xml", chart.render()), legend, caption)
