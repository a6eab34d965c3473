#!/usr/bin/env python3
"""Checks, tunes and times brisq on this machine's GPU, and writes one report. gpu-kit.md describes the steps."""

import argparse
import sys
import time
from pathlib import Path

import check
import compare
import tune
from machine import Kit, describe_machine, find_devices, unpack_programs
from report import Report

STEPS = {"check": check.run, "tune": tune.run, "compare": compare.run}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="+", choices=STEPS, help="the steps to run, in this order")
    parser.add_argument("--out", type=Path, default=Path("gpu-report"), help="the folder for the report and the log")
    parser.add_argument("--backends", default="cuda,rocm,vulkan,opencl", help="the backends to use, if they have a GPU")
    parser.add_argument("--llama-bench", type=Path, help="a build of llama-bench for this GPU, to compare with")
    parser.add_argument("--minutes", type=float, default=9, help="when a step stops; what it didn't reach is reported")
    parser.add_argument("--rehearse", action="store_true", help="use software devices, and keep all work small")
    arguments = parser.parse_args()
    if arguments.llama_bench and not arguments.llama_bench.is_file():
        parser.error(f"{arguments.llama_bench} is no file; give the path of the program llama-bench")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    arguments.out.mkdir(parents=True, exist_ok=True)
    kit = Kit(out=arguments.out, is_rehearsal=arguments.rehearse, llama_bench=arguments.llama_bench)
    report = Report(arguments.out)

    unpack_programs()
    kit.deadline = time.monotonic() + 120
    wanted = arguments.backends.split(",")
    devices, listing = find_devices(kit, wanted)
    describe_machine(kit, report.section("machine"), devices, listing)
    if not devices:
        print(f"None of {arguments.backends} has a GPU here, for the reasons above.", file=sys.stderr)
        return 1

    failures = 0
    for name in arguments.steps:
        start = time.monotonic()
        kit.deadline = start + 60 * arguments.minutes
        section = report.section(name)
        STEPS[name](kit, devices, section)
        section.paragraph(f"This step took {time.monotonic() - start:.0f} seconds. Failures: {section.failures}.")
        failures += section.failures
    print(f"The report is {report.path}, and the log is {kit.log_path}.")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
