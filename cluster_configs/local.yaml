# One host, on its CPU. The same as 1:2:0.
#
#   ./run-cluster.sh cluster_configs/local.yaml --train_files train.csv --checkpoint_dir run
#
# A cluster file says where processes run. What they learn is set by flags, or by a recipe given to --config.
format_version: 1
launcher: local

# Parameter servers, which hold the weights in equal shares. One is enough on one host.
ps: 1

# The host's cores are divided among the workers. A chief always runs besides them.
workers: 2

gpus_per_worker: 0
