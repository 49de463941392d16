"""Deciding whether a consumer computes a node rightly, and what to do if not."""
