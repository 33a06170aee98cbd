"""Every use of a TensorFlow API that is not public. tests/test_tf_private.py pins each one."""

from collections.abc import Callable
from typing import Any

from tensorflow.python.ops import script_ops

_kept_alive: dict[str, Callable[..., Any]] = {}


def register_py_func(token: str, function: Callable[..., Any]) -> None:
    """Let a `PyFunc` op with this token call `function` in this process, whichever process built the graph.

    `tf.numpy_function` makes up its own token, so it only works in the process that traced it: the chief.
    """
    _kept_alive[token] = function  # TensorFlow's registry holds weak references
    script_ops._py_funcs._funcs[token] = function
