# Continuous speech from little data: AN4's 36 minutes of spelt names and numbers. docs/benchmarks.md has its result.
# The general recipe does better. This one has the conv model at a fixed size.
#
#   ./run-cluster.sh --config an4 --checkpoint_dir run --export_dir run/export \
#     --train_files an4/train.csv --dev_files an4/dev.csv
format_version: 1

model: conv
n_hidden: 128
n_layers: 12
kernel_size: 7
feature_win_len: 25
feature_win_step: 10
frame_stride: 4

epochs: 160
optimizer: muon
learning_rate: 0.01
lr_schedule: trapezoid
warmup_epochs: 2
beta1: 0.85
beta2: 0.98
clip_norm: 5
weight_decay: 0.1
dropout_rate: 0.1
augment:
  - speed[factor=1~0.1]
  - tempo[p=0.5,factor=1~0.12]
  - noise[p=0.2,snr=25~10]
  - frequency_mask[n=2,size=4~4]
  - time_mask[per_second=1.5,size=50~50]

validation_step: 4
best_by: wer
average_best: 8
