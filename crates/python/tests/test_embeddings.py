"""Vectors and ranking."""

import brisq
import numpy as np
import pytest


def test_vectors_come_as_arrays_in_order(embedder):
    texts = [f"note {number}" for number in range(70)]
    vectors = embedder.embed(texts)
    assert (vectors.shape, vectors.dtype, vectors.flags.writeable) == ((70, 128), np.float32, True)
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1, abs=1e-5)
    assert np.array_equal(embedder.embed(texts[69]), vectors[69]) and not np.array_equal(vectors[0], vectors[1])
    assert embedder.embed([]).shape == (0, 128)
    start = embedder.embed(texts[0], dimensions=4, normalize=False)
    assert start / start[0] == pytest.approx(vectors[0, :4] / vectors[0, 0], rel=1e-4)


def test_ranking_is_by_cosine(embedder):
    ferry, boat = embedder.embed(["ferry", "boat"])
    assert embedder.rank("boat", ["ferry", "boat"]) == [(1, pytest.approx(1)), (0, pytest.approx(ferry @ boat, 1e-4))]


def test_a_long_text_is_named_or_cut(embedder):
    texts = ["short"] * 40 + ["~" * 99]
    with pytest.raises(brisq.ContextExceededError, match="index 40"):
        embedder.embed(texts)
    assert len(embedder.embed(texts, truncate=True)) == 41


def test_each_kind_of_model_says_what_it_is_for(model, embedder):
    with pytest.raises(brisq.InvalidError, match="embeddings=True"):
        model.embed("Hi")
    with pytest.raises(brisq.InvalidError, match="writes no text"):
        embedder.chat("Hi")
