"""The write path: from the outbox, through jobs, to the engines and their receipts.

`worker` holds the lease, and its `coordinator` polls Postgres and starts tasks on threads. Each
surface has one `surface_indexer`, which runs that surface's erasures and jobs one at a time.
"""
