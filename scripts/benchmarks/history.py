"""What the history of finished runs costs a drain, and how fast it is searched."""

import statistics
from collections.abc import Iterator

from benchmarks import report
from benchmarks.drains import expect_orders
from benchmarks.report import Line
from benchmarks.rig import FILE_SINK, Agent, Rig, median_of, expect, run_once, timed


def cost_to_a_drain(rig: Rig) -> Iterator[Line]:
    def seconds(history: str) -> float:
        agent = rig.agent(rig.orders(rig.rows), FILE_SINK, start="beginning")
        agent.config_file.write_text(f'[agent]\nhistory = "{history}"\n{agent.config_file.read_text()}')
        run = run_once(agent)
        expect_orders(agent.output_file, rig.rows)
        expect("runs of the first order", len(agent.runs("--key", 1)), int(history != "0"))
        return run.seconds

    # The two take turns, since the difference is less than the machine's speed drifts.
    kept, none = (statistics.median(times) for times in zip(*[(seconds("256MB"), seconds("0")) for _ in range(5)]))
    work = f"{rig.rows:,} rows to a file, with history"
    yield report.speed(work, rig.rows / kept, "`history = 0`", rig.rows / none, 0.9)


def search(rig: Rig) -> Iterator[Line]:
    rounds = 5
    agent = rig.agent(rig.orders(rig.rows), FILE_SINK, start="beginning")
    for _ in range(rounds):
        agent.run("reset", "bench", "--to", "beginning")
        run_once(agent)
        expect_orders(agent.output_file, rig.rows)
    runs = rounds * rig.rows

    def line(option: str, value: object, count: int, note: str = "") -> Line:
        seconds = median_of(lambda: timed(lambda: expect_runs(agent, option, value, count))).seconds
        work = f"`runs {option}` among {runs:,} runs{note}"
        return Line(work, report.ms(seconds), target="< 1 s", met=seconds < 1)

    yield line("--key", rig.rows // 2, rounds)
    yield line("--key", "no-integer", 0, ", reading them all")
    yield line("--since", "1d", 100)
    yield Line("… of `history` for each run", f"{agent.status()['history']['bytes'] / runs:.1f} bytes")


def expect_runs(agent: Agent, option: str, value: object, count: int) -> None:
    expect(f"runs for {option}", len(agent.runs(option, value)), count)
