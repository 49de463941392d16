"""Passes that edit a model on request: its interface, its types and what it carries."""
