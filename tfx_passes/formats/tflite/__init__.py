"""Reading a ``.tflite`` file back into TensorFlow's ops."""
