"""Caches for the results of nodes and tasks that have a `CachePolicy`."""
