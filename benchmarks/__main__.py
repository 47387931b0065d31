"""`make bench`: prints the results as Markdown, and its progress to stderr."""

import argparse
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks import chart, interpreters, report
from benchmarks.bench import Bench
from benchmarks.databases import TITLES
from benchmarks.errors import BenchmarkError
from benchmarks.results import Row
from benchmarks.scenarios import backlog, delays, growth, resources, sharing, throughput

SCENARIOS = {
    scenario.__name__.replace("_", "-"): scenario
    for scenario in (
        *(throughput.drain_one, throughput.drain_many, throughput.dispatch, throughput.bulk),
        *(delays.wake, delays.events, delays.commands, delays.crash),
        *(sharing.sleepers, sharing.workers, sharing.key_handover, sharing.key_growth),
        *(backlog.backlog, backlog.long_drain, growth.boot, growth.bulk_growth),
        *(resources.memory, resources.idle, resources.leak),
    )
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Measure artisan-py beside its peers. Run nothing else meanwhile.",
        epilog="scenarios:\n" + "\n".join(f"  {name:14}{scenario.__doc__}" for name, scenario in SCENARIOS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--only", metavar="NAME[,NAME]", default=",".join(SCENARIOS), help="the scenarios to run")
    parser.add_argument("--database", choices=list(TITLES), help="measure on this one, not on both")
    parser.add_argument("--ours-only", action="store_true", help="leave the peers out")
    parser.add_argument("--rounds", type=int, default=5, help="take the median of this many (default: 5)")
    parser.add_argument("--scale", type=float, default=1.0, help="multiply every size by this (default: 1)")
    parser.add_argument("--chart", type=Path, metavar="PATH", help="write the rates beside the peers' as an SVG")
    arguments = parser.parse_args()
    arguments.only = [name.strip().lower() for name in arguments.only.split(",")]
    if unknown := [name for name in arguments.only if name not in SCENARIOS]:
        parser.error(f"there is no scenario [{unknown[0]}]; choose from {', '.join(SCENARIOS)}")
    if arguments.rounds < 1 or not arguments.scale > 0:
        parser.error("--rounds and --scale must be above zero")
    if arguments.chart and not arguments.chart.parent.is_dir():
        parser.error(f"--chart needs a folder that exists, not [{arguments.chart.parent}]")
    return arguments


def run(name: str, bench: Bench, rows: list[Row]) -> bool:
    """A scenario that breaks is reported, and does not cost the others' results."""
    print(name, file=sys.stderr)
    started = time.monotonic()
    try:
        for row in SCENARIOS[name](bench):
            rows.append(row)
            print(" ", " | ".join(filter(None, report.cells(row))), file=sys.stderr)
    except (BenchmarkError, subprocess.SubprocessError) as error:
        print(f"  broke: {error}", file=sys.stderr)
        return False
    print(f"  took {time.monotonic() - started:.0f} s", file=sys.stderr)
    return True


def main() -> None:
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that servers and workers are cleaned up.
    interpreters.warm_bytecode()
    rows: list[Row] = []
    with ExitStack() as cleanup:
        dialects = (arguments.database,) if arguments.database else tuple(TITLES)
        bench = Bench(arguments.rounds, arguments.scale, arguments.ours_only, dialects, cleanup)
        problems = [f"The scenario {name} broke." for name in arguments.only if not run(name, bench, rows)]
        print(report.markdown(rows, bench))
    if arguments.chart:
        if pairs := chart.charted(rows):
            arguments.chart.write_text(chart.svg(pairs), encoding="utf-8")
        else:
            problems.append("No chart was written: no rate was measured beside a peer.")
    if problems:
        sys.exit("\n".join(problems))


if __name__ == "__main__":
    main()
