"""The steps for Ray Data."""

import brisq.ray
import pytest
import ray.data

TOO_LONG, MISSING = 7, 8


def rows(column):
    texts = [{TOO_LONG: "~" * 999, MISSING: None}.get(number, f"Row {number}") for number in range(300)]
    items = [{"id": number, column: text} for number, text in enumerate(texts)]
    return texts, ray.data.from_items(items, override_num_blocks=10)


def each_once(dataset):
    found = sorted(dataset.take_all(), key=lambda row: row["id"])
    assert [row["id"] for row in found] == list(range(300))
    return found


def test_every_row_is_answered_once(llama, model):
    prompts, dataset = rows("prompt")
    options = {"max_tokens": 4, "seed": 1, "ignore_eos": True}
    found = each_once(brisq.ray.generate(dataset, llama, replicas=2, load={"context": 500}, **options))
    assert "500" in found[TOO_LONG]["reply_error"] and found[MISSING]["reply"] is None
    del found[TOO_LONG : MISSING + 1], prompts[TOO_LONG : MISSING + 1]
    expected = [(reply.text, "max_tokens", None) for reply in model.chat_batch(prompts, **options)]
    assert [(row["reply"], row["reply_finish"], row["reply_error"]) for row in found] == expected


def test_every_row_is_embedded_once(llama, embedder):
    texts, dataset = rows("text")
    found = each_once(brisq.ray.embed(dataset, llama, replicas=2, load={"context": 64}))
    for text, row in zip(texts, found, strict=True):
        if row["id"] in (TOO_LONG, MISSING):
            assert row["embedding"] is None and row["embedding_error"]
        else:
            assert list(row["embedding"]) == pytest.approx(embedder.embed(text).tolist())
