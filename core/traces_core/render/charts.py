"""Renders the charts of the HTML report as inline SVG.

Widths are percentages, so a chart fits any screen without scaling its text.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import date
from html import escape

import svg
from markupsafe import Markup

from traces_core.model.statistics import Rate, Tally
from traces_core.model.usage import UsageTotal
from traces_core.render.formatting import format_dollars

# In stacking order, from the bottom. Hatching distinguishes the results without colour.
HATCH_PATHS_BY_RESULT = {
    "failed": None,
    "stopped": "M0 0L6 6M6 0L0 6",
    "approved": "M0 3H6",
    "clean": None,
    "running": "M3 0V6",
    "unknown": "M0 6L6 0",
}
HATCH_PATHS_BY_THREAD = {"main-thread": None, "agents": "M0 6L6 0"}
HATCH_PATHS = HATCH_PATHS_BY_RESULT | HATCH_PATHS_BY_THREAD
PLOT_TOP_PX = 18
PLOT_HEIGHT_PX = 150
PLOT_BOTTOM_PX = PLOT_TOP_PX + PLOT_HEIGHT_PX
CHART_HEIGHT_PX = PLOT_BOTTOM_PX + 22  # includes the axis labels
ROW_HEIGHT_PX = 14
ROW_CENTER_PX = ROW_HEIGHT_PX / 2
MIN_SLOT_COUNT = 7


def _convert_to_percent(fraction: float) -> svg.Length:
    return svg.Length(round(100 * fraction, 2), "%")


def _render_svg(
    elements: list[svg.Element], height: int = ROW_HEIGHT_PX, width: int = 0, label: str = ""
) -> Markup:
    """Wrap `elements` in an <svg>. A `width` of 0 means 100%.

    Without a `label`, the image is hidden from screen readers.
    """
    aria = {"role": "img", "aria-label": escape(label)} if label else {"aria-hidden": "true"}
    image = svg.SVG(
        width=width or _convert_to_percent(1),
        height=height,
        extra=aria,
        elements=elements,
        xmlns=None,
    )
    return Markup(image)


def _build_horizontal_rule(y: float) -> svg.Element:
    return svg.Line(x1=0, x2=_convert_to_percent(1), y1=y, y2=y, class_=["rule"])


def render_patterns() -> Markup:
    """Define the fill pattern of each series, which the other charts reference by id."""
    patterns: list[svg.Element] = []
    for series, hatch_path in HATCH_PATHS.items():
        shapes: list[svg.Element] = [svg.Rect(width=6, height=6, class_=[series])]
        if hatch_path:
            shapes.append(svg.Path(extra={"d": hatch_path}, class_=["hatch"]))
        patterns.append(
            svg.Pattern(
                id=series, width=6, height=6, patternUnits="userSpaceOnUse", elements=shapes
            )
        )
    return _render_svg([svg.Defs(elements=patterns)], height=0, width=1)


def render_swatch(series: str) -> Markup:
    square = svg.Rect(width=ROW_HEIGHT_PX, height=ROW_HEIGHT_PX, fill=f"url(#{series})")
    return _render_svg([square], width=ROW_HEIGHT_PX)


def render_history(periods: Sequence[Tally]) -> Markup:
    bars = {
        period.name: {result: period.results[result] for result in HATCH_PATHS_BY_RESULT}
        for period in periods
    }
    return _render_stacked_bars(bars, "{:,}".format, "Dispatches by result over time")


def render_spend(periods: Sequence[UsageTotal]) -> Markup:
    bars = {
        period.group[0]: {
            "main-thread": period.main_thread_usd,
            "agents": round(period.cost_usd - period.main_thread_usd, 6),
        }
        for period in periods
    }
    return _render_stacked_bars(bars, format_dollars, "Spend of main threads and agents over time")


def _render_stacked_bars(
    bars: Mapping[str, Mapping[str, float]], format_value: Callable[[float], str], label: str
) -> Markup:
    """Render `bars`, which maps days or ISO weeks, oldest first, to the value of each series.

    A period that is not in `bars` leaves a gap.
    """
    names = list(bars)
    if "W" in names[0]:
        unit, days_per_slot, weekday_suffix = "week", 7, "-1"
    else:
        unit, days_per_slot, weekday_suffix = "day", 1, ""
    dates = [date.fromisoformat(name + weekday_suffix) for name in names]
    slots = [(start_date - dates[0]).days // days_per_slot for start_date in dates]
    slot_count = slots[-1] + 1
    slot_width = 1 / max(slot_count, MIN_SLOT_COUNT)
    max_value = max(sum(values.values()) for values in bars.values()) or 1

    elements = [
        _build_horizontal_rule(PLOT_TOP_PX),
        _build_horizontal_rule(PLOT_BOTTOM_PX),
        svg.Text(x=0, y=PLOT_TOP_PX - 5, text=f"{format_value(max_value)} per {unit}"),
    ]
    for slot, (name, values) in zip(slots, bars.items(), strict=True):
        segments = [
            (series, value / max_value, f"{name}: {format_value(value)} {series}")
            for series, value in values.items()
            if value > 0
        ]
        elements += _iter_segments(segments, slot * slot_width, slot_width)
    label_y = CHART_HEIGHT_PX - 6
    elements.append(svg.Text(x=0, y=label_y, text=names[0]))
    right = slot_count * slot_width
    if right > 0.5:  # otherwise the two labels could overlap
        elements.append(
            svg.Text(x=_convert_to_percent(right), y=label_y, text=names[-1], text_anchor="end")
        )
    return _render_svg(elements, height=CHART_HEIGHT_PX, label=label)


def _iter_segments(
    segments: Sequence[tuple[str, float, str]], left: float, width: float
) -> Iterator[svg.Element]:
    """Yield one stacked bar. Each of `segments` is a series, its height and its tooltip.

    The heights, `left` and `width` are fractions of the plot's size.
    """
    y: float = PLOT_BOTTOM_PX
    for series, fraction, tooltip in segments:
        height = fraction * PLOT_HEIGHT_PX
        y -= height
        yield svg.Rect(
            x=_convert_to_percent(left + width * 0.1),
            y=round(y, 1),
            width=_convert_to_percent(width * 0.8),
            height=round(height, 1),
            fill=f"url(#{series})",
            elements=[svg.Title(text=tooltip)],
        )


def _build_bar(width: float) -> svg.Rect:
    return svg.Rect(y=2, width=_convert_to_percent(width), height=ROW_HEIGHT_PX - 4, class_=["bar"])


def render_bar(value: float, max_value: float) -> Markup:
    width = max(value / max_value, 0.005) if max_value else 0
    return _render_svg([_build_bar(width)])


def render_interval(rate: Rate, max_rate: float) -> Markup:
    """Render `rate` as a dot on its 95% confidence interval, on an axis from 0 to `max_rate`."""
    low_x, rate_x, high_x = (
        _convert_to_percent(0.03 + 0.94 * (value or 0) / max_rate)
        for value in (rate.low, rate.rate, rate.high)
    )
    line = svg.Line(x1=low_x, x2=high_x, y1=ROW_CENTER_PX, y2=ROW_CENTER_PX, class_=["interval"])
    dot = svg.Circle(cx=rate_x, cy=ROW_CENTER_PX, r=4, class_=["failed"])
    return _render_svg([line, dot])


def render_time_range(
    start_ts: float | None, end_ts: float | None, first_ts: float, last_ts: float
) -> Markup:
    """Render a bar from `start_ts` to `end_ts`, on an axis from `first_ts` to `last_ts`."""
    axis_seconds = max(last_ts - first_ts, 1)
    left, right = (
        min(1, max(0, (ts - first_ts) / axis_seconds))
        for ts in (start_ts or first_ts, end_ts or last_ts)
    )
    width = max(right - left, 0.01)
    bar = _build_bar(width)
    bar.x = _convert_to_percent(min(left, 1 - width))
    return _render_svg([_build_horizontal_rule(ROW_CENTER_PX), bar])
