"""Measures a server on this machine through `/completion`, which brisq and llama-server both have.

Usage: bench_server.py PORT [CLIENTS [ROUNDS]]

All clients start together, and each sends ROUNDS prompts in turn. No two prompts share a prefix.
"""

import http.client
import json
import math
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor

PROMPT_TOKENS, REPLY_TOKENS = 256, 64


def ask(port: int, seed: int, count: int = REPLY_TOKENS, length: int = PROMPT_TOKENS) -> list[float]:
    """The seconds from sending a request to each of its events."""
    prompt = random.Random(seed).choices(range(1000, 20000), k=length)
    body = {"prompt": prompt, "n_predict": count, "ignore_eos": True, "temperature": 0, "stream": True}
    connection, start = http.client.HTTPConnection("127.0.0.1", port, timeout=600), time.perf_counter()
    connection.request("POST", "/completion", json.dumps(body | {"cache_prompt": False}))
    lines = (line for line in connection.getresponse() if line.startswith(b"data: "))
    events = [(time.perf_counter() - start, json.loads(line[6:])) for line in lines]
    timings = events[-1][1]["timings"]
    if (timings["prompt_n"], timings["predicted_n"]) != (length, count):
        raise RuntimeError(f"the server did other work than it was asked for: {timings}")
    return [seconds for seconds, _ in events]


def main(port: int, clients: int = 8, rounds: int = 1) -> None:
    ask(port, seed=-1, count=2, length=8)
    start = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        replies = list(pool.map(lambda seed: ask(port, seed), range(clients * rounds)))
    seconds, firsts = time.perf_counter() - start, sorted(reply[0] for reply in replies)
    figures = {
        "seconds": seconds,
        "tokens_per_second": len(replies) * (PROMPT_TOKENS + REPLY_TOKENS) / seconds,
        "first_token_median": firsts[len(firsts) // 2],
        "first_token_p95": firsts[math.ceil(0.95 * len(firsts)) - 1],
        "longest_pause": max(b - a for reply in replies for a, b in zip(reply, reply[1:], strict=False)),
    }
    print(json.dumps({name: round(value, 2) for name, value in figures.items()}))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
