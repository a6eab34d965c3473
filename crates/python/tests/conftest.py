"""The tests run on an installed package, and on the tiny reference models."""

from collections.abc import Iterator
from pathlib import Path

import brisq
import pytest


@pytest.fixture(scope="session")
def llama() -> Path:
    return Path(__file__).parents[3] / "testdata/models/llama.gguf"


@pytest.fixture
def model(llama: Path) -> Iterator[brisq.Model]:
    with brisq.Model(llama, device="cpu", threads=1, context=500) as loaded:
        yield loaded


@pytest.fixture
def embedder(llama: Path) -> brisq.Model:
    return brisq.Model(llama, device="cpu", threads=1, context=64, embeddings=True)
