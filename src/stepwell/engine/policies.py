"""Retrying, for nodes and for `@task` calls alike."""

from __future__ import annotations

import time
from collections.abc import Callable
from itertools import count
from typing import TypeVar

from stepwell.effects import Machine, Sleep
from stepwell.engine.plan import Node
from stepwell.errors import GraphBubbleUp, GraphInterrupt, StorageError, is_invalid_resume
from stepwell.types import RetryPolicy

T = TypeVar("T")


def signal_in(error: BaseException) -> BaseException:
    """A pause raised inside a task group arrives wrapped in an exception group."""
    if not isinstance(error, BaseExceptionGroup):
        return error
    inner = [signal_in(one) for one in error.exceptions]
    if all(isinstance(one, GraphInterrupt) for one in inner):
        return GraphInterrupt([question for one in inner for question in one.args[0]])
    return inner[0] if all(isinstance(one, GraphBubbleUp) for one in inner) else error


def retrying(node: Node, attempt: Callable[[int, float], Machine[T]]) -> Machine[T]:
    began = time.time()
    for number in count(1):
        try:
            return (yield from attempt(number, began))
        except Exception as error:
            if isinstance(error, GraphBubbleUp | StorageError) or is_invalid_resume(error):
                raise
            policy = next((one for one in node.retries if _covers(one, error)), None)
            if policy is None or number >= policy.max_attempts:
                raise
        yield Sleep(_pause(policy, number))
    raise AssertionError


def _covers(policy: RetryPolicy, error: Exception) -> bool:
    wanted = policy.retry_on
    if isinstance(wanted, type):
        return isinstance(error, wanted)
    return bool(wanted(error)) if callable(wanted) else isinstance(error, tuple(wanted))


def _pause(policy: RetryPolicy, failures: int) -> float:
    import random

    growth = policy.backoff_factor ** min(failures - 1, 64)
    pause = min(policy.max_interval, policy.initial_interval * growth)
    return pause + random.uniform(0, min(pause, 1)) if policy.jitter else pause
