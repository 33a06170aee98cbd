# Speaker verification from a few dozen speakers, such as AN4's. docs/benchmarks.md has its result.
#
#   ./run-cluster.sh --config speaker --checkpoint_dir run --export_dir run/export \
#     --train_files an4/train.csv --dev_files an4/dev.csv
format_version: 1

task: speaker
model: conv
n_hidden: 128
n_layers: 1  # deeper networks learn these few voices by heart
kernel_size: 5
embedding_size: 256
feature_win_len: 64  # long enough to resolve the pitch
feature_win_step: 20
crop_frames: 60

epochs: 200
train_batch_size: 32  # speakers
utterances_per_speaker: 3
learning_rate: 0.003
lr_schedule: cosine
warmup_epochs: 3
weight_decay: 0.3
dropout_rate: 0.2
augment:
  - speed[factor=1~0.2]  # each speed of a speaker is as good as another speaker

validation_step: 5
average_best: 8
