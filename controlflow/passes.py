"""The passes of this package, for the catalog."""

from controlflow import v1

PASSES = (*v1.PASSES,)
