"""Measures rowcall beside its references, and prints a Markdown table."""

import argparse
import contextlib
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator

from benchmarks import capture, changes, drains, features, history, idle, latency, loss, many_jobs, mirror, prompt_sweeps, report, safety_sweep, shared_state, sinks, tenants
from benchmarks.rig import Rig

BENCHMARKS: dict[str, Callable[[Rig], Iterator[report.Line]]] = {
    "file": drains.to_file,
    "visits": features.of_visits,
    "templates": features.with_templates,
    "debounce": features.with_debounce,
    "recheck": features.with_recheck,
    "related": features.with_related,
    "far": drains.over_a_far_link,
    "no-index": drains.without_an_index,
    "wal2json": drains.against_wal2json,
    "timestamp": drains.by_timestamp,
    "when": drains.with_condition,
    "history": history.cost_to_a_drain,
    "history-search": history.search,
    "redis": sinks.to_redis,
    "nats": sinks.to_nats,
    "sqs": sinks.to_sqs,
    "http": sinks.to_http,
    "shell": sinks.to_shell,
    "lua": sinks.to_lua,
    "sql": sinks.to_sql,
    "mirror": mirror.to_table,
    "mirror-children-first": mirror.children_first,
    "verify": mirror.verify,
    "latency": latency.commit_to_sink,
    "idle-jobs": idle.many_jobs,
    "idle-beside-commits": many_jobs.idle,
    "fairness": many_jobs.fairness,
    "commands": many_jobs.commands,
    "alerts": idle.with_alerts,
    "tenants": tenants.many_schemas,
    "tenants-once": tenants.run_once_on_idle_schemas,
    "round-trips": latency.round_trips,
    "timers": idle.waiting_timers,
    "copy": changes.whole_table,
    "sweep": changes.sweep,
    "prompt-sweeps": prompt_sweeps.a_million_rows,
    "safety-sweep": safety_sweep.costs,
    "updates": changes.updates_by_cursor,
    "capture-writers": capture.cost_to_writers,
    "capture": capture.against_wal2json,
    "loss": loss.mixed_writers,
    "large": drains.ten_times_the_rows,
    "large-copy": changes.ten_times_the_copy,
    "large-sweeps": prompt_sweeps.ten_times_the_rows,
    "idle-poll": idle.buffers_of_a_poll,
    "shared-drain": shared_state.drain,
    "takeover": shared_state.takeovers,
    "shared-row": shared_state.cost_of_a_row,
    "shared-idle": shared_state.idle_load,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"only these, of: {', '.join(BENCHMARKS)}")
    parser.add_argument("--scale", type=float, default=1, help="multiplies rows and durations (default: 1)")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in BENCHMARKS]:
        parser.error(f"no benchmark is named {unknown[0]}; there are {', '.join(BENCHMARKS)}")
    if not arguments.scale >= 0.001:
        parser.error("--scale must be 0.001 or more")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the servers are stopped.
    began = time.monotonic()
    broken = []
    with contextlib.closing(Rig(arguments.scale)) as rig:
        print(report.setting(rig), report.HEADER, sep="\n\n", flush=True)
        for name in arguments.names or BENCHMARKS:
            try:
                with rig.cleanup:
                    for line in BENCHMARKS[name](rig):
                        print(line, flush=True)
            except Exception:
                traceback.print_exc()
                print(report.Line(name, "failed", met=False), flush=True)
                broken.append(name)
    print(f"\nThe run took {time.monotonic() - began:.0f} s.")
    return 1 if broken else 0


sys.exit(main())
