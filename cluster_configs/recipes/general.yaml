# Speech recognition from scratch on any corpus, from half an hour to a thousand hours. Say how long you have:
#
#   ./run-cluster.sh --config general --time_limit 30m --checkpoint_dir run --export_dir run/export \
#     --train_files train.csv --dev_files dev.csv
#
# docs/benchmarks.md has its results, on corpora of up to four hours.
format_version: 1

model: glu
# This chooses n_hidden, n_layers, train_batch_size, augment and validation_step, unless you give them.
auto_size: true

epochs: 150  # without --time_limit
optimizer: muon
learning_rate: 0.012
lr_schedule: trapezoid
warmup_epochs: 1
beta1: 0.85
beta2: 0.98
clip_norm: 5
weight_decay: 0.1
dropout_rate: 0

best_by: cer
average_best: 3
