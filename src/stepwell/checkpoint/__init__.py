"""Savers: where a thread's journal is kept, and who may write to it."""
