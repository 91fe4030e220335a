"""The other place from which programs import the async saver."""

from stepwell.checkpoint.redis import AsyncRedisSaver

__all__ = ["AsyncRedisSaver"]
