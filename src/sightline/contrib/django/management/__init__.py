"""The management commands of the Django integration."""
