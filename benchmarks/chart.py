"""Draw Rowcall's speed against the best peer of each case that has a goal, from the results of `make bench`."""

import argparse
import json
from collections.abc import Iterator
from html import escape
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from harness.paths import REPOSITORY, RESULTS

WIDTH, LEFT, RIGHT, TOP, ROW = 880, 380, 110, 64, 26
# It has a ground of its own, so it can be read on a page whose theme is not the system's.
STYLE = """
svg { --ground: #fff; --ink: #1f2328; --faint: #59636e; --bar: #0969da; font: 14px system-ui, sans-serif }
@media (prefers-color-scheme: dark) { svg { --ground: #0d1117; --ink: #f0f6fc; --faint: #9198a1; --bar: #4493f8 } }
.ground { fill: var(--ground) } text { fill: var(--ink) } .note { fill: var(--faint); font-size: 12px }
.bar { fill: var(--bar) } .goal { stroke: var(--ink); stroke-width: 2 }
.peer { stroke: var(--faint); stroke-dasharray: 3 3 }
"""


class Bar(NamedTuple):
    title: str
    peer: str
    ratio: float
    goal: float


def bars(results: dict[str, Any]) -> Iterator[Bar]:
    for case in results.values():
        contenders = case["contenders"]
        walls = {name: median(run["wall_seconds"] for run in each["runs"]) for name, each in contenders.items()}
        best = min((name for name in walls if contenders[name]["peer"]), key=walls.get, default=None)
        if case["goal"] and best and "rowcall-warm" in walls:
            title = f"{case['title']}, {case['rows']:,} rows"
            yield Bar(title, contenders[best]["peer"], walls[best] / walls["rowcall-warm"], case["goal"])


def draw(found: list[Bar]) -> str:
    unit = (WIDTH - LEFT - RIGHT) / max(max(bar.ratio, bar.goal) for bar in found)
    bottom = TOP + ROW * len(found)
    summary = "; ".join(f"{bar.title}: {bar.ratio:.1f}x {bar.peer}, goal {bar.goal:g}x" for bar in found)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 16}" role="img">',
        f"<title>{escape(summary)}</title><style>{STYLE}</style>",
        '<rect class="ground" width="100%" height="100%" rx="6"/>',
        '<text x="16" y="26" font-weight="600">Rowcall\'s speed against the fastest peer</text>',
        '<text class="note" x="16" y="46">Whole command, worker already up. '
        "The dashed line is the peer; each solid mark is the goal.</text>",
    ]
    for number, bar in enumerate(found):
        y, goal = TOP + ROW * number, LEFT + bar.goal * unit
        label = LEFT + max(bar.ratio, bar.goal) * unit + 8
        parts += [
            f'<text x="{LEFT - 10}" y="{y + 19}" text-anchor="end">{escape(bar.title)}</text>',
            f'<rect class="bar" x="{LEFT}" y="{y + 5}" width="{bar.ratio * unit:.1f}" height="18" rx="2"/>',
            f'<path class="goal" d="M{goal:.1f} {y + 3}v22"/>',
            f'<text x="{label:.1f}" y="{y + 19}">{bar.ratio:.1f}x {escape(bar.peer)}</text>',
        ]
    return "\n".join([*parts, f'<path class="peer" d="M{LEFT + unit:.1f} {TOP - 4}V{bottom + 4}"/>', "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="?", type=Path, default=RESULTS)
    parser.add_argument("--output", type=Path, default=REPOSITORY / "docs" / "images" / "speed.svg")
    arguments = parser.parse_args()
    found = list(bars(json.loads(arguments.results.read_text()))) if arguments.results.exists() else []
    if not found:
        parser.error(f"{arguments.results} has no case with both rowcall-warm and a peer; run `make bench` first")
    arguments.output.write_text(draw(sorted(found, key=lambda bar: -bar.ratio)))


if __name__ == "__main__":
    main()
