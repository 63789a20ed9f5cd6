"""`sightline init`: generate a draft of sightline.toml from a database's catalog.

`postgres.introspection` reads the tables, `joined_names` and `naming` classify their names, and
`selection` ranks them. `membership` finds the users and their groups, `access` and `policies` infer
who may read a row, and `candidates` replaces an uncertain rule with alternatives. `surfaces` builds
declarations from `source` and `text_columns`, and `generate` writes the file.
"""
