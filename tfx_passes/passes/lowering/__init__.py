"""Ops that a consumer lacks or miscompiles, written in terms of others."""
