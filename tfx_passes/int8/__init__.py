"""The ``quantize-int8`` pass: calibration, the choice of layers, and the rewrite."""
