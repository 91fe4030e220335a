"""Stepwell: a fast, durable runtime for stateful LLM workflows."""
