import gc
import json
import sys

import tensorflow as tf

from ps_trainer import tf_private

# A seeded random op starts its sequence again whenever its function is loaded again.
DRAWS_AROUND_AN_ARRIVAL = """
import os
import tensorflow as tf
from ps_trainer.cluster.ports import free_ports
from ps_trainer.cluster.spec import CHIEF, FIRST_PS, Address, Cluster, Role
from ps_trainer.engine.backend import ParameterServerBackend

roles = [CHIEF, FIRST_PS, *(Role("worker", index) for index in range(3))]
addresses = {role: Address("127.0.0.1", port) for role, port in zip(roles, free_ports(5))}
servers = [tf.distribute.Server({role.job: [str(addresses[role])]}) for role in roles[1:]]
backend = ParameterServerBackend(Cluster({role: addresses[role] for role in roles[:3]}), None, print)
draw = tf.function(lambda: tf.random.uniform([], seed=1)).get_concrete_function()
draws = []
for arriving in roles[3:]:
    backend.connect(arriving.index, addresses[arriving])
    draws.append([float(backend.run_on(worker, draw)) for worker in (0, 1)])
print(draws, flush=True)
os._exit(0)
"""


def test_a_graph_calls_a_function_that_is_registered_after_it_was_traced():
    @tf.function(input_signature=[tf.TensorSpec([], tf.int64)])
    def graph(value):
        return tf.raw_ops.PyFunc(input=[value], token="a test's token", Tout=[tf.int64])[0]

    traced = graph.get_concrete_function()
    tf_private.register_py_func("a test's token", lambda value: value * 3)
    gc.collect()
    assert traced(tf.constant(14, tf.int64)) == 42


def test_attributes_at_their_defaults_are_stripped():
    with tf.Graph().as_default() as graph:
        tf.matmul(tf.ones([1, 1]), tf.ones([1, 1]), transpose_b=True)
    tf_private.strip_default_attributes(definition := graph.as_graph_def())
    assert set(definition.node[-1].attr) == {"T", "transpose_b"}


def test_a_flatbuffer_survives_being_an_object():
    tools = tf_private.flatbuffers()
    (model := tools.schema_fb.ModelT()).description = b"ours"
    assert tools.convert_bytearray_to_object(tools.convert_object_to_bytearray(model)).description == b"ours"


def test_the_field_that_points_at_a_buffers_values_is_found():
    tools = tf_private.flatbuffers()
    (model := tools.schema_fb.ModelT()).buffers = [tools.schema_fb.BufferT(), tools.schema_fb.BufferT()]
    model.buffers[1].data = list(b"abc")
    content = bytearray(tools.convert_object_to_bytearray(model))
    field = tf_private.buffer_data_field(content, 1)
    assert content[field + int.from_bytes(content[field : field + 4], "little") :].startswith(b"\3\0\0\0abc")


def test_a_worker_that_has_joined_keeps_its_functions_when_another_arrives(processes):
    output = processes.start(program=[sys.executable, "-c", DRAWS_AROUND_AN_ARRIVAL]).wait().stdout
    (listed, joined), (listed_later, joined_later) = json.loads(output)
    assert listed == joined != listed_later == joined_later
