"""`make bench`: prints the results as Markdown, and its progress to stderr."""

import argparse
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

from benchmarks import chart, interpreters, report
from benchmarks.bench import Bench
from benchmarks.databases import TITLES
from benchmarks.results import Row
from benchmarks.scenarios import backlog, calls, delays, features, real, resources, sharing, steps, throughput

Scenario = Callable[[Bench], Iterator[Row]]


def by_name(*scenarios: Scenario) -> dict[str, Scenario]:
    return {scenario.__name__.replace("_", "-"): scenario for scenario in scenarios}


USUAL = by_name(
    # Those of docs/performance.md come first, since an interrupted run prints what it has.
    *(real.real, throughput.empty, steps.steps, calls.calls, delays.wake),
    *(delays.commands, features.features, features.statements, backlog.fairness, backlog.open_transaction),
    *(steps.suspended, resources.history, throughput.dispatch),
)
ON_REQUEST = by_name(backlog.backlog, sharing.sleepers, sharing.one_key, delays.crash, resources.memory)
SCENARIOS = USUAL | ON_REQUEST


def parse_arguments() -> argparse.Namespace:
    def listed(scenarios: dict[str, Scenario]) -> str:
        return "\n".join(f"  {name:18}{scenario.__doc__}" for name, scenario in scenarios.items())

    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Measure artisan-py beside its peers. Run nothing else meanwhile.",
        epilog=f"scenarios:\n{listed(USUAL)}\n\nscenarios that run only if --only names them:\n{listed(ON_REQUEST)}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--only", metavar="NAME[,NAME]", default=",".join(USUAL), help="the scenarios to run")
    parser.add_argument("--database", choices=list(TITLES), help="measure on this one, not on both")
    parser.add_argument("--ours-only", action="store_true", help="leave the peers out")
    parser.add_argument("--rounds", type=int, default=3, help="take the median of this many (default: 3)")
    parser.add_argument("--scale", type=float, default=1.0, help="multiply every size by this (default: 1)")
    parser.add_argument("--chart", type=Path, metavar="PATH", help="draw the real job's rates as an SVG")
    arguments = parser.parse_args()
    arguments.only = [name.strip().lower() for name in arguments.only.split(",")]
    if unknown := [name for name in arguments.only if name not in SCENARIOS]:
        parser.error(f"there is no scenario [{unknown[0]}]; choose from {', '.join(SCENARIOS)}")
    if arguments.rounds < 1 or not arguments.scale > 0:
        parser.error("--rounds and --scale must be above zero")
    if arguments.chart and not arguments.chart.parent.is_dir():
        parser.error(f"--chart needs a folder that exists, not [{arguments.chart.parent}]")
    if arguments.chart and (arguments.ours_only or "real" not in arguments.only):
        parser.error("--chart needs the scenario [real], with the peers")
    return arguments


def run(name: str, bench: Bench, rows: list[Row]) -> None:
    """A scenario that breaks is reported, and does not cost the others' results."""
    print(name, file=sys.stderr)
    started = time.monotonic()
    try:
        for row in SCENARIOS[name](bench):
            rows.append(row)
            print(" ", " | ".join(filter(None, report.cells(row))), file=sys.stderr)
    except Exception as error:
        bench.broke(name, error)
    finally:
        bench.clear_stages()
    print(f"  took {time.monotonic() - started:.0f} s", file=sys.stderr)


def main() -> None:
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that servers and workers are cleaned up.
    interpreters.warm_bytecode()
    rows: dict[str, list[Row]] = {name: [] for name in arguments.only}
    with ExitStack() as cleanup:
        dialects = (arguments.database,) if arguments.database else tuple(TITLES)
        bench = Bench(arguments.rounds, arguments.scale, arguments.ours_only, dialects, cleanup)
        try:
            for name in rows:
                run(name, bench, rows[name])
        except KeyboardInterrupt as interrupt:
            bench.broke("the run", interrupt)
        if arguments.chart and (measured := [row for row in rows["real"] if row.ratio]):
            arguments.chart.write_text(chart.svg(measured), encoding="utf-8")
        print(report.markdown([row for group in rows.values() for row in group], bench))
    if bench.problems:
        sys.exit(f"These broke: {'; '.join(bench.problems)}.")


if __name__ == "__main__":
    main()
