# VoxCeleb's thousands of speakers, with the GE2E paper's batches, on about 4 million weights.
#
# Not trained to the end: these are usual values for a corpus of this size, and nothing has been tuned or measured.
#
#   ps-trainer launch CLUSTER.yaml --config voxceleb \
#     --checkpoint_dir run --export_dir run/export \
#     --train_files vox1_dev --dev_files held_out_speakers --test_files vox1_test --test_trials veri_test2.txt
#
# The corpus has no dev set, so move some speakers' folders out of vox1_dev. For the paper's network, add
# --model ge2e --n_hidden 768 --n_layers 3 --frame_stride 1.
format_version: 1

task: speaker
model: conv
n_hidden: 512
n_layers: 6
kernel_size: 7
frame_stride: 2
embedding_size: 256

epochs: 80
train_batch_size: 64  # speakers
utterances_per_speaker: 10
crop_frames: 160
max_duration: 180
learning_rate: 0.001
lr_schedule: cosine
warmup_epochs: 2
clip_norm: 5
weight_decay: 0.01
dropout_rate: 0.05
augment:
  - noise[p=0.5,snr=15~10]
  - frequency_mask[p=0.5,n=1,size=4~4]
  - time_mask[p=0.5,n=1,size=50~50]

average_best: 5
