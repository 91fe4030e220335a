"""LangChain chat models by name, such as "deepseek:deepseek-flash"."""

from stepwell.models.factory import ChatModel, chat_model
from stepwell.models.presets import ModelConfigError

__all__ = ["ChatModel", "ModelConfigError", "chat_model"]
