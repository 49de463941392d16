"""What older releases of TensorFlow have, and writing a graph that fits one."""
