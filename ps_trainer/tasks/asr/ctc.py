"""CTC's loss and greedy decoding. The blank is the last class."""

import tensorflow as tf

NO_LABEL = -1  # pads the labels of a batch

# TensorFlow's op takes the softmax in float32, where a class further below the best than this has probability zero
# and the loss becomes infinite.
_LOGIT_RANGE = 80.0


def ctc_losses(logits: tf.Tensor, lengths: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    logits = tf.cast(logits, tf.float32)
    floor = tf.reduce_max(logits, axis=2, keepdims=True) - _LOGIT_RANGE
    raised = logits + tf.stop_gradient(tf.nn.relu(floor - logits))
    positions = tf.where(labels != NO_LABEL)
    return tf.raw_ops.CTCLoss(
        inputs=raised, labels_indices=positions, labels_values=tf.gather_nd(labels, positions), sequence_length=lengths
    )[0]


def greedy_texts(logits: tf.Tensor, lengths: tf.Tensor, labels: list[str]) -> tf.Tensor:
    """One string for each utterance: each frame's best class, without repeats, blanks or stray spaces."""
    best = tf.transpose(tf.argmax(logits, axis=2, output_type=tf.int32))
    previous = tf.pad(best, [[0, 0], [1, 0]], constant_values=NO_LABEL)[:, :-1]
    spoken = (best != previous) & tf.sequence_mask(lengths, tf.shape(best)[1])
    texts = tf.strings.reduce_join(tf.gather([*labels, ""], tf.where(spoken, best, len(labels))), axis=1)
    return tf.strings.strip(tf.strings.regex_replace(texts, " +", " "))
