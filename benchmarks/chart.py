"""Draws the headline ratios of a results file as one SVG chart."""

import json
from html import escape
from pathlib import Path
from typing import Any, BinaryIO

import click

RIVALS = {"python": "the better of mcp and FastMCP", "typescript": "the TypeScript SDK"}
WIDTH, LEFT, RIGHT, TOP, ROW, BAR = 760, 220, 60, 76, 36, 13
# The chart brings its own background, since a page's theme may differ from the system's.
STYLE = """
svg { --paper: #fff; --ink: #1f2328; --python: #0969da; --typescript: #bc4c00 }
@media (prefers-color-scheme: dark) {
  svg { --paper: #0d1117; --ink: #e6edf3; --python: #58a6ff; --typescript: #f0a35e }
}
text { font: 13px system-ui, sans-serif; fill: var(--ink); dominant-baseline: central }
line { stroke: var(--ink); stroke-dasharray: 2 3; opacity: .6 }
.title { font-size: 16px; font-weight: 600 }
.paper { fill: var(--paper) }
.python { fill: var(--python) }
.typescript { fill: var(--typescript) }
"""
TITLE = "How many times cheaper Tercet is than..."


def draw(rows: list[dict[str, Any]]) -> str:
    scale = (WIDTH - LEFT - RIGHT) / max(1, *(r for row in rows for r in row["ratios"].values()))
    bottom = TOP + ROW * len(rows)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 30}" '
        f'width="{WIDTH}" role="img"><title>{TITLE}</title><style>{STYLE}</style>',
        '<rect class="paper" width="100%" height="100%" rx="6"/>',
        f'<text class="title" x="16" y="22">{TITLE}</text>',
        f'<line x1="{LEFT + scale:.1f}" x2="{LEFT + scale:.1f}" y1="{TOP - 6}" y2="{bottom}"/>',
        f'<text x="{LEFT + scale - 7:.1f}" y="{bottom + 12}">1x: the same cost</text>',
    ]
    for place, (rival, label) in enumerate(RIVALS.items()):
        x = 16 + 260 * place
        parts.append(f'<rect class="{rival}" x="{x}" y="42" width="{BAR}" height="{BAR}"/>')
        parts.append(f'<text x="{x + 20}" y="48">{label}</text>')
    for number, row in enumerate(rows):
        y, title = TOP + ROW * number, escape(row["title"].replace("`", ""))
        parts.append(f'<text x="{LEFT - 10}" y="{y + BAR}" text-anchor="end">{title}</text>')
        for place, rival in enumerate(RIVALS):
            if ratio := row["ratios"].get(rival):
                top, end = y + (BAR + 1) * place, LEFT + ratio * scale
                size = f'width="{end - LEFT:.1f}" height="{BAR}"'
                parts.append(f'<rect class="{rival}" x="{LEFT}" y="{top}" {size}/>')
                parts.append(f'<text x="{end + 6:.1f}" y="{top + BAR / 2}">{ratio:.1f}x</text>')
    return "\n".join([*parts, "</svg>", ""])


@click.command(help=__doc__)
@click.argument("results", type=click.File("rb"))
@click.argument("svg", type=click.Path(dir_okay=False, path_type=Path))
def main(results: BinaryIO, svg: Path) -> None:
    rows = [row for row in json.load(results)["tables"].get("headline", []) if row["ratios"]]
    if not rows:
        raise click.ClickException("no headline row compares Tercet with a peer; run them first")
    svg.write_text(draw(rows), encoding="utf-8")


if __name__ == "__main__":
    main()
