"""Known-item recall: how often each engine finds a message from two or three of its words."""
