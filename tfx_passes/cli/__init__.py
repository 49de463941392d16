"""The command line. Only ``jobs`` and ``manual`` import TensorFlow, and they run in a worker."""
