# The demo's settings, for two cores.
format_version: 1
model: bilstm
n_hidden: 64
n_layers: 2
epochs: 12
train_batch_size: 8
learning_rate: 0.004
lr_schedule: cosine
warmup_epochs: 1
clip_norm: 5
dropout_rate: 0.2
best_by: wer
report_count: 3
max_to_keep: 2
