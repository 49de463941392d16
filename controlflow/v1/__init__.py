"""Turning TF1 control flow and tensor arrays into their TF2 forms."""
