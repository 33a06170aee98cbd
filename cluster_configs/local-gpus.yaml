# One host with four GPUs, two for each worker. The same as 1:2:2.
#
#   CUDA_VISIBLE_DEVICES=4,5,6,7 ./run-cluster.sh cluster_configs/local-gpus.yaml \
#     --train_files train.csv --checkpoint_dir run
#
# Here worker 0 gets GPUs 4 and 5, and worker 1 gets 6 and 7. Without the variable, they are counted from 0.
format_version: 1
launcher: local
ps: 1
workers: 2

# Each GPU trains on --train_batch_size utterances, and a worker combines their gradients before it sends them.
# The ps and the chief take no GPU.
gpus_per_worker: 2
