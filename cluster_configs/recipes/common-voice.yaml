# A language of Common Voice with some hundreds of hours, on about 8 million weights.
#
# Not trained to the end: these are usual values for a corpus of this size, and nothing has been tuned or measured.
#
#   ps-trainer launch CLUSTER.yaml --config common-voice \
#     --checkpoint_dir run --export_dir run/export \
#     --train_files cv-corpus/de --dev_files cv-corpus/de --test_files cv-corpus/de
format_version: 1

model: conv
n_hidden: 512
n_layers: 15
kernel_size: 25
feature_win_len: 25
feature_win_step: 10
frame_stride: 2
letter_case: lower
punctuation: remove
max_duration: 30

epochs: 60
train_batch_size: 64
batch_frames: 40000
learning_rate: 0.001
lr_schedule: cosine
warmup_epochs: 1
clip_norm: 5
weight_decay: 0.01
dropout_rate: 0.1
augment:
  - tempo[factor=1~0.1]
  - noise[p=0.3,snr=20~10]
  - frequency_mask[n=2,size=6~6]
  - time_mask[per_second=0.5,size=150~150]

best_by: wer
average_best: 10
