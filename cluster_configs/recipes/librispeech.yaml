# LibriSpeech's 960 hours of read English, on about 20 million weights.
#
# Not trained to the end: these are usual values for a corpus of this size, and nothing has been tuned or measured.
#
#   ps-trainer launch CLUSTER.yaml --config librispeech \
#     --checkpoint_dir run --export_dir run/export \
#     --train_files LibriSpeech/train-clean-100,LibriSpeech/train-clean-360,LibriSpeech/train-other-500 \
#     --dev_files LibriSpeech/dev-clean,LibriSpeech/dev-other --test_files LibriSpeech/test-clean,LibriSpeech/test-other
format_version: 1

model: conv
n_hidden: 768
n_layers: 17
kernel_size: 31
feature_win_len: 25
feature_win_step: 10
frame_stride: 2
letter_case: lower

epochs: 100
train_batch_size: 32
batch_frames: 40000
learning_rate: 0.001
lr_schedule: cosine
warmup_epochs: 1
clip_norm: 5
weight_decay: 0.01
dropout_rate: 0.1
augment:
  - tempo[factor=1~0.1]  # speed would keep five copies of the features in each machine's cache
  - frequency_mask[n=2,size=6~6]
  - time_mask[per_second=0.5,size=200~200]

best_by: wer
average_best: 10
