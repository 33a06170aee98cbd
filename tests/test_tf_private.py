import gc

import tensorflow as tf

from ps_trainer import tf_private


def test_a_graph_calls_a_function_that_is_registered_after_it_was_traced():
    @tf.function(input_signature=[tf.TensorSpec([], tf.int64)])
    def graph(value):
        return tf.raw_ops.PyFunc(input=[value], token="a test's token", Tout=[tf.int64])[0]

    traced = graph.get_concrete_function()
    tf_private.register_py_func("a test's token", lambda value: value * 3)
    gc.collect()
    assert traced(tf.constant(14, tf.int64)) == 42
