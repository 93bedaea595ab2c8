"""Picks the few tools that fit a request."""
