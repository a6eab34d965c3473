"""Telling which conversation a request belongs to."""

import hashlib
import json
import uuid

SESSION_HEADER = "x-session-id"
PROMPT_START = 1024
"""How many characters of a raw prompt stand for it."""


def conversation_key(body: bytes, session: str | None) -> str:
    """The same for every turn of a conversation. Without one it is random, which spreads such requests evenly."""
    try:
        start = session or _opening(json.loads(body))
        return hashlib.sha256(json.dumps(start, sort_keys=True).encode()).hexdigest() if start else uuid.uuid4().hex
    except (ValueError, RecursionError):
        # The replica says what is wrong with it.
        return uuid.uuid4().hex


def _opening(request: object) -> object:
    """The user's first message. The system prompt is no part of it, as some clients put the time there."""
    match request:
        case {"prompt_cache_key": str(key)} if key:
            return key
        case {"messages": list(messages)} | {"input": list(messages)}:
            users = (message for message in messages if isinstance(message, dict) and message.get("role") == "user")
            return _content(next(users, {}).get("content"))
        case {"input": str(text)}:
            return [text]
        case {"prompt": str(text)}:
            return text[:PROMPT_START]
    return None


def _content(content: object) -> list[object]:
    """Clients switch between a string and a list of parts, and move Anthropic's `cache_control` from turn to turn."""
    if not isinstance(content, list):
        return [content] if content else []
    parts = (part for part in content if isinstance(part, dict))
    return [part.get("text") or part.get("image_url") or part.get("source") for part in parts]
