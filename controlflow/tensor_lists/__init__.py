"""Lowering tensor lists to plain tensors. ``docs/tensor-lists.md`` describes the forms."""
