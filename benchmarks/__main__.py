"""Runs the same server on Tercet and its peers, in alternating rounds."""

import json
import platform
import re
import resource
import signal
import subprocess
import sys
from contextlib import suppress
from fnmatch import fnmatch
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import click

from benchmarks.lab import CORES, NODE, NODE_MODULES, Lab
from benchmarks.links import Broken, Json
from benchmarks.measures import Sample
from benchmarks.report import amount, markdown, summarise
from benchmarks.rows import BASELINE, CONTENDERS, Row, tables

# Rounds, and the seconds of load in each. A round trip is sampled for half as long.
PACE = {"headline": (5, 0.7), "wide": (3, 0.25), "gateway": (5, 0.5)}
QUICK = (1, 0.1)
# A contender that needs longer than this for one sample gets only that one.
SLOW_SECONDS = 2
GIVE_UP_SECONDS = 90


def give_up(*_: object) -> None:
    raise Broken(f"no result within {GIVE_UP_SECONDS} s")


def run_row(
    lab: Lab, row: Row, names: list[str], rounds: int, seconds: float
) -> tuple[dict[str, list[Sample]], dict[str, str]]:
    samples: dict[str, list[Sample]] = {name: [] for name in names}
    errors = {}
    for _ in range(rounds):
        for name in names:
            if name in errors or any(
                row.unit == "seconds" and sample.value > SLOW_SECONDS for sample in samples[name]
            ):
                continue
            contender = "tercet" if name == BASELINE else name
            signal.alarm(GIVE_UP_SECONDS + int(seconds * 10))
            try:
                samples[name].append(row.measures[name](lab, contender, seconds))
            except Exception as error:
                reason = error if isinstance(error, Broken) else repr(error)
                errors[name] = " ".join(f"{reason}. {lab.last_words(contender)}".split())
                lab.stop_all(contender)
            finally:
                signal.alarm(0)
        names = names[1:] + names[:1]
    return samples, errors


def machine() -> dict[str, str]:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    facts = {"CPU": f"{len(CORES)} x {models[0] if models else platform.machine()}"}
    facts |= {"Linux": platform.release(), "Python": platform.python_version()}
    facts |= {name: version(name) for name in ("tercet", "mcp", "fastmcp", "uvicorn")}
    with suppress(OSError):
        facts["Node"] = subprocess.check_output([NODE, "--version"], text=True).strip()
        package = NODE_MODULES / "@modelcontextprotocol" / "server" / "package.json"
        facts["TypeScript SDK"] = json.loads(package.read_bytes())["version"]
    return facts


def select(only: str) -> dict[str, list[Row]]:
    everything, chosen = tables(), set[str]()
    for pattern in only.split(","):
        found = {
            row.name
            for table, rows in everything.items()
            for row in rows
            if pattern == table or fnmatch(row.name, pattern)
        }
        if not found:
            raise click.BadParameter(f"no row matches {pattern!r}; see --list", param_hint="--only")
        chosen |= found
    selected = {t: [row for row in rows if row.name in chosen] for t, rows in everything.items()}
    return {table: rows for table, rows in selected.items() if rows}


@click.command(help=__doc__)
@click.option("--only", default="*", help="Tables, rows or patterns: headline,jwt,'scale-*'.")
@click.option("--contenders", default=",".join(CONTENDERS), show_default=True)
@click.option("--rounds", type=click.IntRange(1), help="[default: 3 wide, otherwise 5]")
@click.option("--seconds", type=click.FloatRange(0), help="Of load in each round.")
@click.option("--quick", is_flag=True, help="One very short round: a check, not a measurement.")
@click.option(
    "--json",
    "json_path",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also write the results here.",
)
@click.option("--same-core", is_flag=True, help="Put both ends of stdio on one core.")
@click.option("--list", "list_rows", is_flag=True, help="Name the rows and stop.")
def main(
    only: str,
    contenders: str,
    rounds: int | None,
    seconds: float | None,
    quick: bool,
    json_path: Path | None,
    same_core: bool,
    list_rows: bool,
) -> None:
    selected, wanted = select(only), set(contenders.split(","))
    if unknown := wanted - set(CONTENDERS):
        message = f"{', '.join(sorted(unknown))} is not one of {', '.join(CONTENDERS)}"
        raise click.BadParameter(message, param_hint="--contenders")
    if "tercet" in wanted:
        wanted.add(BASELINE)
    if list_rows:
        for table, rows in selected.items():
            click.echo("\n".join(f"{table:9}{row.name:24}{row.title}" for row in rows))
        return

    # As in tercet.transports.allocator, so that large rows do not time this process's page faults.
    bytes(31 * 1024 * 1024)
    signal.signal(signal.SIGALRM, give_up)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    report: Json = {"machine": machine(), "tables": {}}
    report["machine"]["stdio"] = "on one core" if same_core else "between two cores"
    begun = perf_counter()
    with TemporaryDirectory(prefix="tercet-benchmarks-") as scratch:
        lab = Lab(Path(scratch), same_core)
        try:
            for table, rows in selected.items():
                usual_rounds, usual_seconds = QUICK if quick else PACE[table]
                for row in rows:
                    if not (names := [name for name in row.measures if name in wanted]):
                        continue
                    done = report["tables"].setdefault(table, [])
                    found = run_row(
                        lab, row, names, rounds or usual_rounds, seconds or usual_seconds
                    )
                    done.append(summarise(row, *found, done))
                    show_progress(done[-1], perf_counter() - begun)
                    if json_path:
                        json_path.parent.mkdir(parents=True, exist_ok=True)
                        json_path.write_text(json.dumps(report, indent=1) + "\n")
        finally:
            lab.stop_all()
            click.echo(markdown(report), nl=False)
    sys.exit(any(row["errors"] for rows in report["tables"].values() for row in rows))


def show_progress(row: Json, elapsed: float) -> None:
    costs = [f"{name} {amount(r['median'], row['unit'])}" for name, r in row["results"].items()]
    broken = [f"{name} broken" for name in row["errors"]]
    click.echo(f"{elapsed:4.0f} s  {row['name']}: {', '.join(costs + broken)}", err=True)


if __name__ == "__main__":
    main()
