# Isolated spoken digits at 8 kHz, such as the Free Spoken Digit Dataset. docs/benchmarks.md has its result.
#
#   ./run-cluster.sh --config digits --checkpoint_dir run --export_dir run/export \
#     --train_files fsdd/train.csv --dev_files fsdd/dev.csv --test_files fsdd/test.csv
#
# Any flag is a key here, and a flag on the command line wins.
format_version: 1

model: bilstm
n_hidden: 96
n_layers: 2
audio_sample_rate: 8000

epochs: 20
train_batch_size: 16
learning_rate: 0.003
lr_schedule: cosine
warmup_epochs: 1
clip_norm: 5
dropout_rate: 0.25

# The dev loss starts to rise while words are still being gained.
best_by: wer
