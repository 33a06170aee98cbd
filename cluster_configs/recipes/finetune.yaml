# Fine-tunes a pretrained wav2vec 2.0 or Whisper model on an hour of speech, or on a hundred. Name the model:
#
#   ./run-cluster.sh --config finetune --pretrained facebook/wav2vec2-base-960h --time_limit 30m \
#     --checkpoint_dir run --export_dir run/export --train_files train.csv --dev_files dev.csv
#
# The learning rate follows from the model and --tune. docs/fine-tuning.md has the rules.
format_version: 1

# This chooses the batch and validation_step, unless you give them.
auto_size: true

epochs: 20  # without --time_limit
lr_schedule: trapezoid
warmup_epochs: 1
beta2: 0.98
clip_norm: 1
dropout_rate: 0.05

best_by: wer
max_to_keep: 2  # a checkpoint of all the weights takes three times their size
