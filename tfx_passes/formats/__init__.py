"""The kinds of model that are read and written."""
