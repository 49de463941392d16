"""Gradients for TensorFlow ops. The package is reserved; it registers nothing."""
