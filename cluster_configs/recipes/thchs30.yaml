# THCHS-30's 25 hours of read Mandarin, written in characters, on about 5 million weights.
#
# Not trained to the end: these are usual values for a corpus of this size, and nothing has been tuned or measured.
#
#   ps-trainer launch CLUSTER.yaml --config thchs30 \
#     --checkpoint_dir run --export_dir run/export \
#     --train_files data_thchs30 --dev_files data_thchs30 --test_files data_thchs30
format_version: 1

model: conv
n_hidden: 384
n_layers: 12
kernel_size: 11
feature_win_len: 25
feature_win_step: 10
frame_stride: 4

epochs: 100
train_batch_size: 16
learning_rate: 0.002
lr_schedule: cosine
warmup_epochs: 2
clip_norm: 5
weight_decay: 0.01
dropout_rate: 0.2
augment:
  - speed[factor=1~0.1]
  - frequency_mask[n=2,size=5~5]
  - time_mask[per_second=0.5,size=150~150]

best_by: cer
average_best: 10
