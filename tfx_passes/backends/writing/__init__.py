"""What the writers of ``.tflite`` and ``.onnx`` files share."""
