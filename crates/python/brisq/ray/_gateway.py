"""Where requests arrive. It chooses a conversation's replica, and asks again if that one dies."""

import asyncio
import json
from collections.abc import AsyncIterator

from aiohttp import ClientError
from ray.exceptions import RayActorError
from ray.serve.handle import DeploymentHandle, DeploymentResponseGenerator
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse

from ._affinity import SESSION_HEADER, conversation_key
from ._replica import Call

BODY_BYTES = 32 << 20
"""As in the server."""
RETRY_SECONDS = (0, 0.5, 2)
"""The pause before each attempt. They are few, in case it is the request that kills its replica."""
LOST = (RayActorError, ClientError)
LOST_MESSAGE = "the replica that was answering has died; send the request again"


class Gateway:
    def __init__(self, replicas: DeploymentHandle) -> None:
        self._replicas = replicas.options(method_name="answer", stream=True)

    async def __call__(self, request: Request) -> Response:
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > BODY_BYTES:
                message = f"the request is larger than {BODY_BYTES >> 20} MiB"
                return JSONResponse(_error("invalid_request_error", message), 413)
        path = request.scope["path"].removeprefix(request.scope["root_path"].rstrip("/"))
        call = Call(request.method, path, request.headers.items(), bytes(body))
        key = conversation_key(call.body, request.headers.get(SESSION_HEADER))

        for pause in RETRY_SECONDS:
            await asyncio.sleep(pause)
            parts = self._replicas.options(session_id=key).remote(call)
            try:
                # Until something has been sent on, another replica can take over unnoticed.
                head, first = await anext(parts), await anext(parts, b"")
            except LOST:
                continue
            except asyncio.CancelledError:
                parts.cancel()
                raise
            if head.is_streamed:
                return StreamingResponse(_events(first, parts), head.status, head.headers)
            return Response(first, head.status, head.headers)
        return JSONResponse(_error("server_error", LOST_MESSAGE), 503, {"retry-after": "1"})


async def _events(first: bytes, rest: DeploymentResponseGenerator) -> AsyncIterator[bytes]:
    try:
        yield first
        async for events in rest:
            yield events
    except LOST:
        yield f"event: error\ndata: {json.dumps(_error('server_error', LOST_MESSAGE))}\n\n".encode()
    finally:
        # If the client has left, this frees its place.
        rest.cancel()


def _error(kind: str, message: str) -> dict[str, object]:
    """Both OpenAI's clients and Anthropic's read this."""
    return {"type": "error", "error": {"type": kind, "message": message, "param": None, "code": None}}
