"""Paths, permissions and staged output, for every format."""
