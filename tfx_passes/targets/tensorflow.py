"""Targets whose consumer is TensorFlow itself."""

from tfx_passes.targets.target import Target

# Lists stay: TensorFlow's own are far faster than any dense form. Calls stay too, since the
# runtime inlines them anyway and each copy would be stored.
TF = Target(
    "tf",
    "the same model with less work in it; variables and gradients stay",
    ("prune", "fold-constants", "cse", "prune"),
)
