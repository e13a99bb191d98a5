"""Turns samples into medians, ratios and verdicts, and those into Markdown."""

from math import ceil
from statistics import median

from benchmarks.links import Json
from benchmarks.measures import Sample
from benchmarks.rows import BASELINE, CONTENDERS, Row

RIVALS = {"python": ("mcp", "fastmcp"), "typescript": ("typescript",), BASELINE: (BASELINE,)}
NAMES = dict(zip(CONTENDERS, ("Tercet", "`mcp`", "FastMCP", "TypeScript", "Floor"), strict=True))
# Cost may grow this much faster than size before a row counts as a miss.
GROWTH_ALLOWED = 1.5


def summarise(
    row: Row, samples: dict[str, list[Sample]], errors: dict[str, str], earlier: list[Json]
) -> Json:
    results = {name: figures(rounds) for name, rounds in samples.items() if name not in errors}
    summary: Json = {
        "name": row.name,
        "title": row.title,
        "unit": row.unit,
        "results": results,
        "errors": errors,
        "ratios": {},
        "targets": row.targets,
        "at_most": row.at_most,
        "growth": None,
        "misses": [],
    }
    if not (ours := results.get("tercet")):
        return summary
    for rival, names in RIVALS.items():
        if measured := [results[name] for name in names if name in results]:
            best = min(measured, key=lambda result: result["median"])
            # A slow contender may have had fewer rounds.
            pairs = zip(best["rounds"], ours["rounds"], strict=False)
            summary["ratios"][rival] = ratio = median(theirs / mine for theirs, mine in pairs)
            if ratio < row.targets.get(rival, 0):
                summary["misses"].append(rival)
    if row.at_most and ours["median"] > row.at_most:
        summary["misses"].append("limit")
    for smaller in earlier:
        if (
            row.grows_from
            and smaller["name"] == row.grows_from[0]
            and "tercet" in smaller["results"]
        ):
            cost = ours["median"] / smaller["results"]["tercet"]["median"]
            summary["growth"] = {"cost": cost, "size": row.grows_from[1]}
            if cost > row.grows_from[1] * GROWTH_ALLOWED:
                summary["misses"].append("growth")
    return summary


def figures(samples: list[Sample]) -> Json:
    rounds = [sample.value for sample in samples]
    times = sorted(time for sample in samples for time in sample.times)
    p99 = times[ceil(len(times) * 0.99) - 1] if times else None
    return {"median": median(rounds), "p99": p99, "rounds": rounds}


def amount(value: float, unit: str = "seconds") -> str:
    if unit == "bytes":
        return f"{value / 1e6:.1f} MB" if value >= 1e6 else f"{value / 1e3:.1f} KB"
    if value < 0.01:
        return f"{value * 1e6:,.0f} µs"
    return f"{value * 1e3:,.0f} ms" if value < 10 else f"{value:.1f} s"


def cost_cell(row: Json, contender: str) -> str:
    if contender in row["errors"]:
        return "broken"
    if not (result := row["results"].get(contender)):
        return ""
    p99 = f" ({amount(result['p99'])})" if result["p99"] not in (None, result["median"]) else ""
    return amount(result["median"], row["unit"]) + p99


def ratio_cell(row: Json, rival: str) -> str:
    if rival not in row["ratios"]:
        return ""
    target = f" ({row['targets'][rival]:g}x)" if rival in row["targets"] else ""
    ratio = row["ratios"][rival]
    return f"{ratio:,.{2 if ratio < 10 else 1}f}x{target}"


def notes_cell(row: Json) -> str:
    notes = []
    if ratio := row["ratios"].get(BASELINE):
        extra, allowed = 1 / ratio - 1, 1 / row["targets"][BASELINE] - 1
        notes.append(f"{extra:+.0%} on {cost_cell(row, BASELINE)}, at most {allowed:+.0%}")
    if row["at_most"]:
        notes.append(f"at most {amount(row['at_most'], row['unit'])}")
    if growth := row["growth"]:
        notes.append(f"{growth['cost']:.1f}x the cost at {growth['size']:g}x the size")
    if row["misses"]:
        notes.append(f"**missed: {', '.join(row['misses'])}**")
    return "; ".join(notes)


def table(rows: list[Json]) -> list[str]:
    columns = {"Work": [row["title"] for row in rows]}
    columns |= {title: [cost_cell(row, name) for row in rows] for name, title in NAMES.items()}
    columns["Over Python"] = [ratio_cell(row, "python") for row in rows]
    columns["Over TypeScript"] = [ratio_cell(row, "typescript") for row in rows]
    columns["Notes"] = [notes_cell(row) for row in rows]
    shown = [[title, "---", *cells] for title, cells in columns.items() if any(cells)]
    return [f"| {' | '.join(cells)} |" for cells in zip(*shown, strict=True)]


def markdown(report: Json) -> str:
    lines = [", ".join(f"{name} {value}" for name, value in report["machine"].items()) + "."]
    lines += ["", "Costs are medians, with p99 in brackets. Ratios have their target in brackets."]
    for name, rows in report["tables"].items():
        lines += ["", f"## {name.capitalize()}", "", *table(rows)]
        errors = [f"- {r['name']}, {who}: {why}" for r in rows for who, why in r["errors"].items()]
        if errors:
            lines += ["", "Broken:", "", *errors]
    return "\n".join(lines) + "\n"
