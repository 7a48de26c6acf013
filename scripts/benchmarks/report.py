"""The lines of the table, and the machine they were measured on."""

import os
import platform
import re
from dataclasses import dataclass
from pathlib import Path

from benchmarks.rig import MIB, Rig, output_of
from support import BINARY

HEADER = "| Work | rowcall | Reference | Ratio | Target | Met? |\n|---|---|---|---|---|---|"


@dataclass
class Line:
    work: str
    rowcall: str
    reference: str = ""
    ratio: float | None = None
    target: str = ""
    met: bool = True

    def __str__(self) -> str:
        ratio = "" if self.ratio is None else f"{self.ratio:.2f}"
        cells = [self.work, self.rowcall, self.reference, ratio, self.target, "yes" if self.met else "**no**"]
        return f"| {' | '.join(cells)} |"


def mib(size: float) -> str:
    return f"{size / MIB:.1f} MiB"


def ms(seconds: float) -> str:
    return f"{seconds * 1000:,.1f} ms"


def speed(work: str, rate: float, reference: str, reference_rate: float, least: float) -> Line:
    ratio = rate / reference_rate
    theirs = f"{reference}: {reference_rate:,.0f}/s"
    return Line(work, f"{rate:,.0f} rows/s", theirs, ratio, f"≥ {least:g}", ratio >= least)


def cost(work: str, amount: float, reference: str, reference_amount: float, most: float, unit: str) -> Line:
    """`unit` is a format, such as "{:.1f} s"."""
    ratio = amount / reference_amount
    theirs = f"{reference}: {unit.format(reference_amount)}"
    return Line(work, unit.format(amount), theirs, ratio, f"≤ {most:g}", ratio <= most)


def memory(peak: int, most_mib: int = 64) -> Line:
    return Line("… peak memory", mib(peak), target=f"< {most_mib} MiB", met=peak < most_mib * MIB)


def setting(rig: Rig) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    ram = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 1024 / MIB
    file_system = output_of("df", "--output=fstype", rig.folder).split()[-1]
    ((postgres,),) = rig.cluster.execute("SHOW server_version")
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, "
        f"{ram:.0f} GiB of memory, {file_system}; {platform.freedesktop_os_release()['PRETTY_NAME']};\n"
        f"PostgreSQL {postgres.split()[0]}; {output_of(BINARY, '--version').splitlines()[0]}. "
        f"Scale {rig.scale:g}; load average {os.getloadavg()[0]:.1f} at the start."
    )
