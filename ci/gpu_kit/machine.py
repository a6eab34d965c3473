"""Running programs within a step's time, and finding the machine's GPUs."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from report import Section

FOLDER = Path(__file__).resolve().parent
BRISQ = FOLDER / "brisq"
XTASK = FOLDER / "xtask"


@dataclass(frozen=True)
class Device:
    """A GPU as one backend offers it. `selector` is what `--device` takes."""

    backend: str
    selector: str
    name: str


@dataclass(frozen=True)
class Outcome:
    """How a program ended. `status` is None if the step's time ran out before it ended."""

    status: int | None
    stdout: str = ""
    stderr: str = ""
    timed_out: bool = False

    @property
    def succeeded(self) -> bool:
        return self.status == 0

    @property
    def is_failure(self) -> bool:
        return self.status not in (0, None)

    @property
    def problem(self) -> str:
        if self.status is None:
            return "not finished: out of time"
        if self.timed_out:
            return "FAILED: stopped at its time limit"
        wrong_cases = [line for line in self.stdout.splitlines() if "FAILED" in line]
        lines = wrong_cases[:3] or (self.stderr or self.stdout).splitlines()[-2:]
        return f"FAILED with status {self.status}: {' '.join(lines)[:600]}"


@dataclass
class Kit:
    out: Path
    is_rehearsal: bool
    llama_bench: Path | None
    deadline: float = 0.0
    log_lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def log_path(self) -> Path:
        return self.out / "log.txt"

    def run(
        self, command: Sequence[object], variables: Mapping[str, str] | None = None, seconds: float = 240
    ) -> Outcome:
        """Runs a program and logs all that it prints. A hung one is stopped after `seconds`, or at the deadline."""
        time_left = self.deadline - time.monotonic()
        if time_left < 1:
            return Outcome(None)
        words = [str(word) for word in command]
        variables = variables or {}
        try:
            outcome = run_with_limit(words, variables, min(seconds, time_left))
            if outcome.timed_out and time_left < seconds:
                outcome = Outcome(None, outcome.stdout, outcome.stderr)
        except OSError as error:
            outcome = Outcome(127, stderr=f"{words[0]} can't be started: {error.strerror}")
        line = shlex.join([f"{name}={value}" for name, value in variables.items()] + words)
        with self.log_lock, self.log_path.open("a", encoding="utf-8") as log:
            log.write(f"$ {line}\n{outcome.stdout}{outcome.stderr}[status {outcome.status}]\n\n")
        return outcome


def run_with_limit(words: list[str], variables: Mapping[str, str], seconds: float) -> Outcome:
    # A process group of its own lets compute-sanitizer be stopped together with the program that it runs.
    with subprocess.Popen(
        words,
        env={**os.environ, **variables},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
        start_new_session=True,
    ) as process:
        try:
            stdout, stderr = process.communicate(timeout=seconds)
            return Outcome(process.returncode, stdout, stderr)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            stdout, stderr = process.communicate()
            return Outcome(process.returncode, stdout, stderr, timed_out=True)
        except KeyboardInterrupt:
            os.killpg(process.pid, signal.SIGKILL)
            raise


def unpack_programs() -> None:
    subprocess.run(["tar", "--extract", "--gzip", "--file", "programs.tar.gz"], cwd=FOLDER, check=True)


def find_devices(kit: Kit, backends: list[str]) -> tuple[list[Device], str]:
    """The first GPU of each backend that has one, and what brisq says about the backends that have none."""
    outcome = kit.run([BRISQ, "devices", "--json"])
    if not outcome.succeeded:
        return [], outcome.problem
    listed = json.loads(outcome.stdout)
    usable = [entry for entry in listed if kit.is_rehearsal or entry["kind"] != "Software"]
    usable.sort(key=lambda entry: entry["kind"] != "Gpu")
    devices = []
    for backend in backends:
        entry = next((entry for entry in usable if entry["backend"] == backend), None)
        if entry:
            devices.append(Device(backend, entry["device"], entry["name"]))
    return devices, outcome.stderr


def describe_machine(kit: Kit, section: Section, devices: list[Device], listing: str) -> None:
    if kit.is_rehearsal:
        section.paragraph("**This is a rehearsal on software devices. Its figures say nothing about any GPU.**")
    section.paragraph(f"{kit.run([BRISQ, '--version']).stdout.strip()}, on {time.strftime('%Y-%m-%d')}.")
    section.table("Device", "Name")
    for device in devices:
        section.row(device.selector, device.name)
    if listing:
        section.output(listing)
    if shutil.which("nvidia-smi"):
        fields = "name,driver_version,compute_cap,memory.total,clocks.max.sm,power.limit"
        section.output(kit.run(["nvidia-smi", f"--query-gpu={fields}", "--format=csv"]).stdout)
