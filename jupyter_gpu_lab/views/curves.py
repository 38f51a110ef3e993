"""Charts of curves as HTML and as text, for front ends without the Lab extension."""

import base64
from html import escape

from ..jobs.reports.curves import SIDE, Charts, CurveChart

CARD_CHARTS = 6  # a notebook stores its cards
# As in the extension's `card/curves.tsx`. They read on a light page and on a dark one.
COLOURS = ("#2f86e0", "#e8790c", "#2ea04f", "#e0474c", "#9a6fdb", "#17a5b5")
_DASH = ' stroke-dasharray="5 3"'  # once the colours repeat
_GREY = "#888"
_WIDTH, _HEIGHT = 290, 130
_LEFT, _RIGHT, _TOP, _BOTTOM = 48, 14, 6, 18
_MUTED = "color:var(--jp-ui-font-color2,#777)"


def charts_html(charts: Charts, limit: int | None = None) -> str:
    labels = charts["labels"]
    tiles = "".join(_tile(chart, labels) for chart in charts["charts"][:limit])
    legend = " ".join(
        f'<span style="white-space:nowrap;margin-right:10px"><b style="color:{_colour(number)}">'
        f"{'━' if number < len(COLOURS) else '╍'}</b> {escape(label)}</span>"
        for number, label in enumerate(labels if len(labels) > 1 else ())
    )
    note = _note(charts, limit)
    parts = [legend, tiles, note and f'<span style="{_MUTED}">{escape(note)}</span>']
    return "".join(f"<div>{part}</div>" for part in parts if part)


def charts_text(charts: Charts, limit: int | None = None) -> str:
    lines = []
    for chart in charts["charts"][:limit]:
        for line in chart["lines"]:
            whose = f" of {line['label']}" if len(charts["labels"]) > 1 else ""
            step = line["points"][-1][1]
            lines.append(
                f"{chart['name']}{whose}: {line['last']} at step {step}, {line['summary']}"
            )
    return "\n".join(filter(None, [*lines, _note(charts, limit)]))


def _note(charts: Charts, limit: int | None) -> str:
    names = [chart["name"] for chart in charts["charts"][limit:]] if limit else []
    others = f"Not drawn here: {', '.join(names)}." if names else ""
    return f"{others} {charts['note']}".strip()


def _colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def _tile(chart: CurveChart, labels: list[str]) -> str:
    """A picture in an `img`, since an untrusted notebook's sanitizer removes inline SVG."""
    line = chart["lines"][0]
    ends = f"last {line['last']} · {line['summary']}" if len(labels) == 1 else ""
    scale = "(log scale)" if chart["is_log"] else ""
    source = base64.b64encode(_svg(chart, labels).encode()).decode()
    name = escape(chart["name"])
    return (
        f'<div style="display:inline-block;vertical-align:top;width:{_WIDTH}px;margin:4px 8px 0 0">'
        f'<div>{name} <span style="{_MUTED}">{scale}</span></div>'
        f'<div style="{_MUTED}">{ends}</div>'
        f'<img src="data:image/svg+xml;base64,{source}" alt="Chart of {name}"></div>'
    )


def _svg(chart: CurveChart, labels: list[str]) -> str:
    width, height = _WIDTH - _LEFT - _RIGHT, _HEIGHT - _TOP - _BOTTOM
    parts = []
    for place, text in chart["y_ticks"]:
        y = _TOP + (1 - place) * height
        parts.append(f'<path d="M{_LEFT} {y:.1f}h{width}" stroke="{_GREY}" opacity=".3"/>')
        parts.append(f'<text x="{_LEFT - 5}" y="{y + 3.5:.1f}" text-anchor="end">{text}</text>')
    for place, text in chart["x_ticks"]:
        x = _LEFT + place * width
        parts.append(f'<text x="{x:.1f}" y="{_HEIGHT - 3}" text-anchor="middle">{text}</text>')
    scale = f"translate({_LEFT} {_TOP}) scale({width / SIDE} {height / SIDE})"
    parts.append(f'<g transform="{scale}" fill="none" stroke-linejoin="round">')
    for line in chart["lines"]:
        number = labels.index(line["label"])
        pen = f'stroke="{_colour(number)}" vector-effect="non-scaling-stroke"'
        dash = _DASH if number >= len(COLOURS) else ""
        parts.append(f'<path d="{line["path"]}" {pen} stroke-width="1.5"{dash}/>')
        parts.append(f'<path d="{line["dots"]}" {pen} stroke-width="5" stroke-linecap="round"/>')
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{_HEIGHT}" '
        f'font-family="sans-serif" font-size="10" fill="{_GREY}">{"".join(parts)}</g></svg>'
    )
