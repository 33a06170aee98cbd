# Speaker verification from a few dozen speakers, such as AN4's. docs/benchmarks.md has its result.
#
#   ./run-cluster.sh --config cluster_configs/recipes/speaker.yaml --checkpoint_dir run --export_dir run/export \
#     --train_files an4/train.csv --dev_files an4/dev.csv
format_version: 1

task: speaker
model: conv
n_hidden: 96
n_layers: 3
kernel_size: 5
frame_stride: 2
embedding_size: 128

epochs: 100
train_batch_size: 32  # speakers
utterances_per_speaker: 3
crop_frames: 120
learning_rate: 0.003
lr_schedule: cosine
warmup_epochs: 3
weight_decay: 0.05
dropout_rate: 0.1
augment:
  - speed[factor=1~0.15]  # each speed of a speaker is as good as another speaker
  - frequency_mask[p=0.5,n=1,size=3~3]

validation_step: 5
average_best: 5
