"""The step `compare`: tokens per second on an 8B model's shapes, beside llama.cpp's."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

from machine import BRISQ, XTASK, Device, Kit
from report import Section
from tune import VARIABLE, best_settings

TYPES = ["Q1_0", "Q2_0", "Q4_K"]

# Tokens per second, by the test's name and its depth.
Rates = dict[tuple[str, int], float]


def run(kit: Kit, devices: list[Device], section: Section) -> None:
    shape = "tiny" if kit.is_rehearsal else "qwen3-8b"
    section.paragraph(f"Tokens per second on {shape}'s shapes with random weights, with `{' '.join(test_flags(kit))}`.")
    if not kit.llama_bench:
        section.paragraph("No `--llama-bench` was given, so there is nothing to compare with.")
    section.table("Type", "Program", "Test", "Depth", "Tokens per second", "Times llama.cpp's")
    with tempfile.TemporaryDirectory(prefix="brisq-gpu-kit-") as folder:
        models = write_models(kit, shape, Path(folder), section)
        peer_rates: dict[str, Rates] = {}
        # The first device gets all types before the next gets any, in case the time runs out.
        for device in devices:
            for dtype, model in models.items():
                bench = Bench(kit, section, dtype, model)
                if dtype not in peer_rates:
                    peer_rates[dtype] = bench.measure_peer()
                bench.measure_brisq(device, peer_rates[dtype])


def write_models(kit: Kit, shape: str, folder: Path, section: Section) -> dict[str, Path]:
    models = {}
    for dtype in TYPES:
        model = folder / f"{shape}-{dtype}.gguf"
        outcome = kit.run([XTASK, "shape-model", shape, dtype, model])
        if outcome.succeeded:
            models[dtype] = model
        else:
            section.row(dtype, "Writing the model", "", "", outcome.problem, "")
            section.failures += outcome.is_failure
    return models


def test_flags(kit: Kit) -> list[str]:
    """Both programs take these."""
    flags = "-p 12 -n 2 -d 0,40 -r 1" if kit.is_rehearsal else "-p 512 -n 128 -d 0,8192 -r 3"
    return flags.split()


@dataclass(frozen=True)
class Bench:
    """Measures one model, and adds the rows to the table."""

    kit: Kit
    section: Section
    dtype: str
    model: Path

    def measure_peer(self) -> Rates:
        if not self.kit.llama_bench:
            return {}
        return self.measure("llama.cpp", [self.kit.llama_bench.resolve(), "-ngl", 99, "-fa", 1], "", {})

    def measure_brisq(self, device: Device, peer: Rates) -> None:
        # The step `check` has judged the kernels. The first-use check could only swap them for slower ones unseen.
        command: list[object] = [BRISQ, "bench", "--device", device.selector, "--no-fallback"]
        command += ["--backend-option", "self-check=false"]
        self.measure(f"brisq on {device.selector}", command, "", peer)
        tuned = best_settings(self.kit, device)
        if tuned:
            self.measure(f"brisq on {device.selector}, tuned", command, tuned, peer)

    def measure(self, program: str, command: list[object], settings: str, peer: Rates) -> Rates:
        command = [*command, "-m", self.model, *test_flags(self.kit), "-o", "json"]
        outcome = self.kit.run(command, {VARIABLE: settings}, seconds=120)
        if not outcome.succeeded:
            self.section.row(self.dtype, program, "", "", outcome.problem, "")
            self.section.failures += outcome.is_failure
            return {}
        try:
            rates = parse_rates(outcome.stdout)
        except (ValueError, KeyError, TypeError):
            self.section.row(self.dtype, program, "", "", "FAILED: its output isn't llama-bench's JSON", "")
            self.section.failures += 1
            return {}
        for (test, depth), rate in rates.items():
            peer_rate = peer.get((test, depth))
            ratio = f"{rate / peer_rate:.2f}" if peer_rate else ""
            self.section.row(self.dtype, program, test, str(depth), f"{rate:.1f}", ratio)
        return rates


def parse_rates(output: str) -> Rates:
    rates = {}
    for row in json.loads(output):
        test = "prompt" if row["n_prompt"] else "generation"
        rates[test, row["n_depth"]] = row["avg_ts"]
    return rates
