"""The vector engine that uses the pgvector extension in the application's own Postgres."""
