"""The embedded vector engine: an exact scan of a user's scopes, over memory-mapped files.

It starts no threads: merges run inside `commit`.
"""
