"""Trains the pocket models. docs/pocket-models.md describes them."""
