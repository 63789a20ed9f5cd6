"""The command-line interface. Each command delegates to the `Sightline` method of its name."""
