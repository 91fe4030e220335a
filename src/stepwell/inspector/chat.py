"""The fields of a state that hold messages, as a chat."""

from __future__ import annotations

from typing import Any

from stepwell.checkpoint.shown import Shown
from stepwell.journal.codec import Tree
from stepwell.journal.lookup import MESSAGES

PAGE = 40
_LONGEST = 20_000
_ROLES = {"human": "user", "ai": "assistant", "function": "tool", "developer": "system"}


def chat_fields(tree: dict[str, Tree], show: Shown) -> list[str]:
    lists = {name: one for name, one in tree.items() if type(one) is list and one}
    return [name for name, one in lists.items() if name not in show.names and _is_message(one[-1])]


def _is_message(tree: Tree) -> bool:
    if type(tree) is not dict:
        return False
    is_plain = "content" in tree and ("role" in tree or tree.get("type") in ("human", "ai", "tool"))
    return is_plain or tree.get("$", "").startswith(MESSAGES)


def page(messages: list[Tree], show: Shown, start: int | None) -> dict[str, Any]:
    """Without a `start`, the latest."""
    last = max(len(messages) - PAGE, 0)
    start = last if start is None else min(start, last)
    shown = [_bubble(show(one)) for one in messages[start : start + PAGE]]
    return {"total": len(messages), "start": start, "messages": shown}


def _bubble(message: Any) -> dict[str, Any]:
    if type(message) is not dict:
        message = {"role": "user", "content": message}
    role, text = str(message.get("role") or message.get("type")), _text(message.get("content"))
    calls, usage = message.get("tool_calls"), message.get("usage_metadata")
    return {
        "id": str(message.get("id") or ""),
        "role": _ROLES.get(role, role),
        "name": str(message.get("name") or ""),
        "text": text[:_LONGEST],
        "isCut": len(text) > _LONGEST,
        "isError": message.get("status") == "error",
        "calls": [_call(one) for one in calls if type(one) is dict] if type(calls) is list else [],
        "tokens": usage.get("total_tokens") if type(usage) is dict else None,
    }


def _call(call: dict[str, Any]) -> dict[str, Any]:
    inner = call["function"] if type(call.get("function")) is dict else call
    return {"name": str(inner.get("name")), "args": inner.get("args", inner.get("arguments"))}


def _text(content: Any) -> str:
    """A block that is not text, such as an image, is only named."""
    if type(content) is list:
        return "\n".join(map(_text, content))
    if type(content) is dict and "type" in content:
        return str(content.get("text", f"[{content['type']}]"))
    return "" if content is None else str(content)
