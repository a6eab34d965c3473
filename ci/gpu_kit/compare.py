"""The step `compare`: tokens per second on an 8B model's shapes, beside llama.cpp's."""

import json
import tempfile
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
    for dtype in TYPES:
        # One model at a time, since the largest takes over 4 GB of disk.
        with tempfile.TemporaryDirectory(prefix="brisq-gpu-kit-") as folder:
            model = Path(folder) / f"{shape}-{dtype}.gguf"
            outcome = kit.run([XTASK, "shape-model", shape, dtype, model])
            if outcome.succeeded:
                measure_model(kit, devices, dtype, model, section)
            else:
                section.row(dtype, "Writing the model", "", "", outcome.problem, "")
                section.failures += outcome.status is not None


def test_flags(kit: Kit) -> list[str]:
    """Both programs take these."""
    flags = "-p 12 -n 2 -d 0,40 -r 1" if kit.is_rehearsal else "-p 512 -n 128 -d 0,8192 -r 3"
    return flags.split()


def measure_model(kit: Kit, devices: list[Device], dtype: str, model: Path, section: Section) -> None:
    def measure(program: str, command: list[object], settings: str, peer: Rates) -> Rates:
        outcome = kit.run([*command, "-m", model, *test_flags(kit), "-o", "json"], {VARIABLE: settings}, seconds=120)
        if not outcome.succeeded:
            section.row(dtype, program, "", "", outcome.problem, "")
            section.failures += outcome.status is not None
            return {}
        rates = parse_rates(outcome.stdout)
        for key, rate in rates.items():
            ratio = f"{rate / peer[key]:.2f}" if key in peer else ""
            section.row(dtype, program, key[0], str(key[1]), f"{rate:.1f}", ratio)
        return rates

    peer: Rates = {}
    if kit.llama_bench:
        peer = measure("llama.cpp", [kit.llama_bench.resolve(), "-ngl", 99, "-fa", 1], "", {})
    for device in devices:
        bench: list[object] = [BRISQ, "bench", "--device", device.selector, "--no-fallback"]
        measure(f"brisq on {device.selector}", bench, "", peer)
        tuned = best_settings(kit, device)
        if tuned:
            measure(f"brisq on {device.selector}, tuned", bench, tuned, peer)


def parse_rates(output: str) -> Rates:
    rates = {}
    for row in json.loads(output):
        test = "prompt" if row["n_prompt"] else "generation"
        rates[test, row["n_depth"]] = row["avg_ts"]
    return rates
