"""The Serve application: a gateway in front of replicas."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING, Unpack

from .._errors import InvalidError
from .._files import HUB_PREFIX
from .._options import LoadOptions, StrPath
from ._resources import within

if TYPE_CHECKING:
    from ray.serve import Application

STICKY_ROUTER = "ray.serve.experimental.consistent_hash_router.ConsistentHashRouter"
DEFAULT_SEQUENCES = 4
GATEWAYS = 2
"""So that there is one while the other is replaced."""
GATEWAY_REQUESTS = 1000


def app(
    model: StrPath,
    *,
    replicas: int = 1,
    cpus: int = 1,
    gpus: float = 0,
    name: str | None = None,
    api_keys: Sequence[str] | None = None,
    **options: Unpack[LoadOptions],
) -> "Application":
    """An application for `ray.serve.run` with the routes of `brisq serve`, which keeps a conversation on one replica.

    Each replica loads `model` itself, on `cpus` cores and `gpus` GPUs. Responses call the model `name`.
    With `api_keys`, a request needs one of them.
    """
    # Ray Data's users needn't have Serve's dependencies.
    from ray import serve
    from ray.serve.config import RequestRouterConfig

    from ._gateway import Gateway
    from ._replica import Replica

    name = name or (str(model).removeprefix(HUB_PREFIX) if str(model).startswith(HUB_PREFIX) else PurePath(model).name)
    backend = serve.deployment(
        Replica,
        num_replicas=replicas,
        ray_actor_options={"num_cpus": cpus, "num_gpus": gpus},
        # Beyond this, computing a prompt again on another replica is better than waiting.
        max_ongoing_requests=2 * (options.get("sequences") or DEFAULT_SEQUENCES),
        request_router_config=RequestRouterConfig(request_router_class=STICKY_ROUTER),
    )
    gateway = serve.deployment(
        Gateway,
        num_replicas=min(replicas, GATEWAYS),
        ray_actor_options={"num_cpus": 0},
        max_ongoing_requests=GATEWAY_REQUESTS,
    )
    return gateway.bind(backend.bind(model, within(cpus, gpus, options), name, _key_lists(api_keys)))


def _key_lists(keys: Sequence[str] | None) -> list[str]:
    """The server takes lists with commas, so each key is quoted."""
    if keys is not None and (isinstance(keys, str) or not keys or not all(key.strip() for key in keys)):
        raise InvalidError("`api_keys` must be a list of keys, none of them empty; leave it out to ask for no key")
    return ['"' + key.replace('"', '""') + '"' for key in keys or ()]
