"""The step `tune`: times each kernel at real shapes, and then tries other tile sizes and thread counts."""

import json
import re
import statistics

from machine import BRISQ, Device, Kit, Outcome
from report import Section, write_whole
from settings import SWEEPS, Sweep

VARIABLE = "BRISQ_GPU_TUNE"
RESULT_FILE = "tuning.json"
# A smaller gain over the default may be noise.
LEAST_GAIN = 1.03


def run(kit: Kit, devices: list[Device], section: Section) -> None:
    best: dict[str, str] = {}
    for device in devices:
        time_kernels(kit, device, section)
        section.paragraph(f"Sweeps on {device.selector}. Each keeps the winners of those above it.")
        section.table("Setting", "Timed on", "Speed against the default", "Chosen")
        chosen: list[str] = []
        for sweep in SWEEPS[device.backend]:
            chosen += sweep_setting(kit, device, sweep, chosen, section)
        best[device.backend] = ",".join(chosen)
        write_whole(kit.out / RESULT_FILE, json.dumps(best))
        if chosen:
            section.paragraph(f"The best settings for {device.selector}: `{VARIABLE}={best[device.backend]}`")


def best_settings(kit: Kit, device: Device) -> str:
    """What an earlier run of this step found for a device, which may be nothing."""
    path = kit.out / RESULT_FILE
    return json.loads(path.read_text(encoding="utf-8")).get(device.backend, "") if path.exists() else ""


def devices_check(kit: Kit, device: Device, only: str, settings: list[str]) -> Outcome:
    command = [BRISQ, "devices", "--check", "--device", device.selector, "--only", only]
    if kit.is_rehearsal:
        command.append("--small")
    return kit.run(command, {VARIABLE: ",".join(settings)}, seconds=180)


def time_kernels(kit: Kit, device: Device, section: Section) -> None:
    outcome = devices_check(kit, device, "speed/attention/F16" if kit.is_rehearsal else "speed/", [])
    section.paragraph(f"Each kernel on {device.selector}, with the default settings:")
    section.table("Work", "One step")
    for name, result in re.findall(r"^speed/(\S+): (.*)$", outcome.stdout, re.MULTILINE):
        section.row(name, result)
    if not outcome.succeeded:
        section.row("The rest", outcome.problem)
        section.failures += outcome.is_failure


def mean_time(kit: Kit, device: Device, sweep: Sweep, settings: list[str]) -> float | Outcome:
    """The geometric mean of a sweep's workloads, or the outcome of the run that gave no time."""
    times = []
    for workload in sweep.workloads[:1] if kit.is_rehearsal else sweep.workloads:
        outcome = devices_check(kit, device, f"speed/{workload}", settings)
        found = re.findall(r"^speed/\S+: ([0-9.]+) µs", outcome.stdout, re.MULTILINE)
        if not outcome.succeeded or not found:
            return outcome
        times += [max(float(time), 0.1) for time in found]
    return statistics.geometric_mean(times)


def sweep_setting(kit: Kit, device: Device, sweep: Sweep, chosen: list[str], section: Section) -> list[str]:
    """Tries a setting's values, and returns the one that is both fastest and right, if it beats the default."""
    workloads = ", ".join(sweep.workloads)
    default = mean_time(kit, device, sweep, chosen)
    if isinstance(default, Outcome):
        section.row(sweep.name, workloads, default.problem, "")
        section.failures += default.is_failure
        return []

    gains: dict[str, float] = {}
    notes = []
    for value in sweep.values[:1] if kit.is_rehearsal else sweep.values:
        setting = f"{sweep.name}={value}"
        time = mean_time(kit, device, sweep, [*chosen, setting])
        if isinstance(time, Outcome):
            # A real GPU may refuse a tile that is too large for it. In a rehearsal the table of sweeps must be wrong.
            notes.append(f"{value}: {time.problem};")
            section.failures += kit.is_rehearsal and time.is_failure
        else:
            gains[setting] = default / time
            notes.append(f"{value}: {gains[setting]:.2f};")

    winners = []
    fastest = max(gains, key=gains.__getitem__, default=None)
    if fastest and gains[fastest] >= LEAST_GAIN:
        outcome = devices_check(kit, device, sweep.case, [*chosen, fastest])
        if outcome.succeeded:
            winners.append(fastest)
        else:
            notes.append(f"the check of {fastest}: {outcome.problem}")
            section.failures += outcome.is_failure
    section.row(sweep.name, workloads, " ".join(notes).rstrip(";"), winners[0] if winners else "the default")
    return winners
