"""Moving threads between stores, and in from LangGraph's."""
