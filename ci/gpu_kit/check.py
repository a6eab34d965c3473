"""The step `check`: does each backend compute rightly, in each way that it can run?"""

import json
import os
import re
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from machine import BRISQ, FOLDER, Device, Kit, Outcome
from report import Section
from settings import VARIANTS, Variant

MODELS = FOLDER / "models"
# How far a perplexity may be from transformers'. Quantized weights are multiplied by rounded activations.
FLOAT_TOLERANCE = 0.005
QUANTIZED_TOLERANCE = 0.01

# Each part of the suite is a process of its own, so that a crash in one hides no other. The empty name is the whole
# suite apart from the real sizes.
PARTS = ["model/", "matmul/Q", "attention/", "experts/", "fused/", ""]
PARTS += [f"real-size/{part}" for part in ("matmul", "experts", "attention", "heads")]
SANITIZED_CASES = [
    "model/dense/Q1_0",
    "model/experts/Q8_0",
    "model/recurrent/Q2_0",
    "matmul/Q4_K/67x",
    "attention/F16/4-over-2-of-128",
]
SANITIZER_TOOLS = ["memcheck", "racecheck", "synccheck"]
# Every process opens the GPU, which takes some hundred megabytes of its memory.
MOST_PROCESSES = 12


@dataclass(frozen=True)
class Verdict:
    text: str
    is_failure: bool = False


@dataclass(frozen=True)
class Job:
    device: Device
    variant: Variant
    title: str
    work: Callable[[], Verdict]


def run(kit: Kit, devices: list[Device], section: Section) -> None:
    # Each backend's default comes first, in case the time runs out.
    jobs = [job for device in devices for job in checks(kit, device, VARIANTS[device.backend][0])]
    for device in devices:
        if device.backend == "cuda":
            jobs += sanitizer_checks(kit, device)
    for device in devices:
        for variant in VARIANTS[device.backend][1:]:
            jobs += checks(kit, device, variant)

    section.table("Device", "Settings", "Check", "Result")
    pool = ThreadPoolExecutor(min(MOST_PROCESSES, os.cpu_count() or 1))
    try:
        for job, verdict in zip(jobs, pool.map(lambda job: job.work(), jobs), strict=True):
            section.row(job.device.selector, job.variant.title, job.title, verdict.text)
            section.failures += verdict.is_failure
    finally:
        pool.shutdown(cancel_futures=True)


def checks(kit: Kit, device: Device, variant: Variant) -> list[Job]:
    parts = ["matmul/Q4_K/17x"] if kit.is_rehearsal else PARTS
    jobs = []
    for part in parts:
        work = partial(conformance, kit, device, variant, part, [])
        jobs.append(Job(device, variant, f"conformance, {part or 'all ops'}", work))
    models = [path for path in sorted(MODELS.iterdir()) if path.is_dir() or path.suffix == ".gguf"]
    if kit.is_rehearsal:
        models = [MODELS / "qwen3-q1_0.gguf"] if variant == VARIANTS[device.backend][0] else []
    if models:
        jobs.append(Job(device, variant, "perplexities", partial(perplexities, kit, device, variant, models)))
    return jobs


def sanitizer_checks(kit: Kit, device: Device) -> list[Job]:
    variant = VARIANTS[device.backend][0]
    program = shutil.which("compute-sanitizer") or shutil.which("/usr/local/cuda/bin/compute-sanitizer")
    if not program or kit.is_rehearsal:
        reason = "it needs a real GPU" if kit.is_rehearsal else "it isn't on the PATH"
        return [Job(device, variant, "compute-sanitizer", partial(Verdict, f"not run: {reason}"))]
    jobs = []
    for tool in SANITIZER_TOOLS:
        for case in SANITIZED_CASES:
            wrapper = [program, "--tool", tool, "--error-exitcode", "9", "--report-api-errors", "no"]
            work = partial(conformance, kit, device, variant, case, wrapper)
            jobs.append(Job(device, variant, f"{tool} on {case}", work))
    return jobs


def unfinished(outcome: Outcome) -> Verdict:
    return Verdict(outcome.problem, outcome.is_failure)


def conformance(kit: Kit, device: Device, variant: Variant, part: str, wrapper: list[str]) -> Verdict:
    command = [*wrapper, BRISQ, "devices", "--check", "--device", device.selector, "--only", part, *variant.flags()]
    outcome = kit.run(command, seconds=400)
    totals = re.search(r"\d+ passed, \d+ failed, \d+ unsupported", outcome.stdout)
    if not outcome.succeeded or not totals:
        return unfinished(outcome)
    return Verdict(totals[0])


def perplexities(kit: Kit, device: Device, variant: Variant, models: list[Path]) -> Verdict:
    """Each model in batches, which takes the kernels for prompts, and token by token."""
    expected = json.loads((MODELS / "perplexity.json").read_text(encoding="utf-8"))
    batch_sizes = [128] if kit.is_rehearsal else [128, 1]
    problems: list[str] = []
    passes = 0
    for model in models:
        wanted = expected[model.name.split(".")[0]]
        tolerance = QUANTIZED_TOLERANCE if "_0" in model.name else FLOAT_TOLERANCE
        for batch_size in batch_sizes:
            command = [BRISQ, "perplexity", "-m", model, "-f", MODELS / "text.txt", "-c", 128, "-ub", batch_size]
            command += ["--device", device.selector, "--no-fallback", *variant.flags()]
            # The first-use check would put plainer kernels in place of any that are wrong, and so hide them.
            outcome = kit.run([*command, "--backend-option", "self-check=false"])
            if outcome.status is None:
                return Verdict(f"out of time after {passes} passed. {' '.join(problems)}", bool(problems))
            figure = re.search(r"PPL = ([0-9.]+)", outcome.stdout)
            if not outcome.succeeded or not figure:
                problems.append(f"{model.name} with -ub {batch_size} {outcome.problem}")
            elif abs(float(figure[1]) / wanted - 1) > tolerance:
                problems.append(f"{model.name} with -ub {batch_size} FAILED: {figure[1]} for {wanted}.")
            else:
                passes += 1
    return Verdict(f"{passes} passed, {len(problems)} failed. {' '.join(problems)}", bool(problems))
