"""The text and vector engine protocols, the logic that engines share, and one adapter each."""
