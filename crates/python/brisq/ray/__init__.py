"""More than one machine, through Ray: `pip install 'brisq[ray]'`.

`app` is a Ray Serve application with OpenAI's API. `generate` and `embed` are steps for Ray Data.
"""

from importlib.util import find_spec

if find_spec("ray") is None:
    raise ModuleNotFoundError("brisq.ray needs Ray; install it with: pip install 'ray[data,serve]'", name="ray")

from ._data import embed, generate
from ._serve import app

__all__ = ["app", "embed", "generate"]
