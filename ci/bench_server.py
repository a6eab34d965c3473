"""Measures a server on this machine through `/completion`, which brisq and llama-server both have.

Usage: bench_server.py PORT [CLIENTS [ROUNDS]]
       bench_server.py PORT fairness [TOKENS]

The first form measures throughput. All clients start together, and each sends ROUNDS prompts in turn. The second
measures what a prompt of TOKENS does to a short request and to a running stream, and what the stream costs it.
No two prompts share a prefix.
"""

import http.client
import json
import math
import random
import statistics
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice, pairwise

PROMPT_TOKENS, REPLY_TOKENS = 256, 64
SHORT_TOKENS = 4


def stream(port: int, seed: int, count: int, length: int) -> Iterator[float]:
    """The moment at which each event of a reply comes."""
    prompt = random.Random(seed).choices(range(1000, 20000), k=length)
    body = {"prompt": prompt, "n_predict": count, "ignore_eos": True, "temperature": 0, "stream": True}
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=600)) as connection:
        connection.request("POST", "/completion", json.dumps(body | {"cache_prompt": False}))
        event = {}
        for line in connection.getresponse():
            if line.startswith(b"data: "):
                event = json.loads(line[6:])
                yield time.perf_counter()
    timings = event["timings"]
    if (timings["prompt_n"], timings["predicted_n"]) != (length, count):
        raise RuntimeError(f"the server did other work than it was asked for: {timings}")


def ask(port: int, seed: int, count: int = REPLY_TOKENS, length: int = PROMPT_TOKENS) -> list[float]:
    """The seconds from sending a request to each of its events."""
    start = time.perf_counter()
    return [moment - start for moment in stream(port, seed, count, length)]


def fairness(port: int, length: int = 2048) -> dict[str, float]:
    ask(port, seed=-1, count=2, length=8)
    with ThreadPoolExecutor(1) as pool:
        long = pool.submit(ask, port, 1, 1, length)
        time.sleep(0.3)
        short_wait = ask(port, 2, 1, SHORT_TOKENS)[0]
        seconds_without_stream = long.result()[0]

        running = stream(port, 3, length, SHORT_TOKENS)
        undisturbed = list(islice(running, 16))
        long = pool.submit(ask, port, 4, 1, length)
        disturbed = undisturbed[-1:]
        while not long.done():
            disturbed.append(next(running))
    gaps = [b - a for a, b in pairwise(disturbed)]
    return {
        "short_request_first_token": short_wait,
        "stream_gap_alone": statistics.median(b - a for a, b in pairwise(undisturbed)),
        "stream_gap_median": statistics.median(gaps),
        "stream_gap_longest": max(gaps),
        "prompt_tokens_per_second": length / seconds_without_stream,
        "prompt_tokens_per_second_beside_stream": length / long.result()[0],
    }


def throughput(port: int, clients: int = 8, rounds: int = 1) -> dict[str, float]:
    ask(port, seed=-1, count=2, length=8)
    start = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        replies = list(pool.map(lambda seed: ask(port, seed), range(clients * rounds)))
    seconds, firsts = time.perf_counter() - start, sorted(reply[0] for reply in replies)
    return {
        "seconds": seconds,
        "tokens_per_second": len(replies) * (PROMPT_TOKENS + REPLY_TOKENS) / seconds,
        "first_token_median": firsts[len(firsts) // 2],
        "first_token_p95": firsts[math.ceil(0.95 * len(firsts)) - 1],
        "longest_pause": max(b - a for reply in replies for a, b in pairwise(reply)),
    }


def main(port: str, *arguments: str) -> None:
    if arguments[:1] == ("fairness",):
        figures = fairness(int(port), *map(int, arguments[1:]))
    else:
        figures = throughput(int(port), *map(int, arguments))
    print(json.dumps({name: round(value, 3) for name, value in figures.items()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
