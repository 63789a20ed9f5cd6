"""`sightline demo`: a private Postgres with the community example on it."""
