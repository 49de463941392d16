import tensorflow as tf

from controlflow.tensor_lists.buffer import Buffer
from controlflow.tensor_lists.layout import Layout


def test_rows_get_what_the_layout_knows_of_their_shape():
    with tf.Graph().as_default():
        rows = tf.compat.v1.placeholder(tf.float32)
        layout = Layout(tf.float32, tf.TensorShape([3]), "scatter")
        assert Buffer.of_rows(layout, rows, None, None, ()).rows.shape.as_list() == [None, 3]
