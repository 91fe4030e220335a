"""Reaching SQLite, PostgreSQL and Redis from whatever the user has at hand.

Savers, stores and caches are written once, as blocking code. These modules turn a path, a URL, a
connection or a pool, sync or async, into something that such code can use from any thread.
"""
