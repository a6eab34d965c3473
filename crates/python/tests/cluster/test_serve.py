"""The Serve application, through OpenAI's client."""

import itertools
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import brisq.ray
import openai
import pytest
import ray
from ray import serve

KEY = 'a,"key'
ALWAYS_H = {"model": "any", "logit_bias": {"75": 100}}


@pytest.fixture(scope="module")
def client(llama):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    serve.start(proxy_location="HeadOnly", http_options={"host": "127.0.0.1", "port": port})
    serve.run(brisq.ray.app(llama, replicas=2, api_keys=[KEY], context=8000), route_prefix="/llm")
    yield openai.OpenAI(base_url=f"http://127.0.0.1:{port}/llm/v1", api_key=KEY, max_retries=0)
    serve.shutdown()


def replicas():
    """The running replicas, by their ids."""
    details = serve.context._get_global_client().get_serve_details()
    found = details["applications"]["default"]["deployments"]["Replica"]["replicas"]
    return {replica["replica_id"]: replica for replica in found if replica["state"] == "RUNNING"}


def kill(replica):
    ray.kill(ray.get_actor(replicas()[replica]["actor_name"], namespace="serve"))


def wait_until_replaced(victim):
    """Until its next health check, Ray lists a dead replica as running."""
    for _ in range(600):
        running = replicas()
        if len(running) == 2 and victim not in running:
            return
        time.sleep(0.5)
    pytest.fail("the replica wasn't replaced")


def user(text):
    return {"role": "user", "content": text}


def ask(client, messages, tokens=3, **options):
    response = client.chat.completions.with_raw_response.create(
        messages=messages, max_tokens=tokens, **ALWAYS_H, **options
    )
    return response.headers["x-brisq-replica"], response.parse()


def test_it_answers_as_the_server_does(client):
    assert [model.id for model in client.models.list()] == ["llama.gguf"]
    assert ask(client, [user("Hi")])[1].choices[0].message.content == "hhh"
    chunks = ask(client, [user("Hi")], stream=True)[1]
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "hhh"
    with pytest.raises(openai.BadRequestError, match=r"messages\[0\].role"):
        ask(client, [{"role": "pirate", "content": "Arr"}])
    with pytest.raises(openai.AuthenticationError):
        ask(client.with_options(api_key="a"), [user("Hi")])


def test_each_conversation_stays_on_one_replica_and_hits_its_cache(client):
    def converse(number):
        messages, used, prompt_tokens = [user(f"{number} is my number")], set(), 0
        for _ in range(4):
            replica, reply = ask(client, messages)
            assert reply.usage.prompt_tokens_details.cached_tokens >= prompt_tokens
            used.add(replica)
            prompt_tokens = reply.usage.prompt_tokens
            messages += [{"role": "assistant", "content": reply.choices[0].message.content}, user("More")]
        assert len(used) == 1
        return used.pop()

    with ThreadPoolExecutor(4) as pool:
        used = set(pool.map(converse, range(24)))
    assert len({replicas()[replica]["node_id"] for replica in used}) == 2


def test_requests_are_answered_while_a_replica_is_killed(client):
    victim, count = next(iter(replicas())), itertools.count()

    def answer(number):
        if next(count) == 20:
            kill(victim)
        return ask(client, [user(f"Question {number}")], 50)[1].choices[0].message.content

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(answer, range(80))) == ["h" * 50] * 80
    wait_until_replaced(victim)


def test_a_stream_whose_replica_dies_ends_with_an_error(client):
    replica, chunks = ask(client, [user("Hi")], 7000, stream=True, n=64)
    next(chunks)
    kill(replica)
    with pytest.raises(openai.APIError, match="has died"):
        list(chunks)
    assert ask(client, [user("Hi")])[1].choices[0].message.content == "hhh"
