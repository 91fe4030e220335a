"""Reserved node names and tags."""

from typing import Final

START: Final = "__start__"
END: Final = "__end__"
INTERRUPT: Final = "__interrupt__"

TAG_NOSTREAM: Final = "nostream"
"""A chat model with this tag is left out of the `messages` stream."""
TAG_HIDDEN: Final = "langsmith:hidden"
"""A node with this tag is left out of streams and traces."""
