defaults:
  - submitit_slurm

nodes: ${trainer.num_nodes}
tasks_per_node: ${trainer.devices}
gpus_per_node: ${trainer.devices}
cpus_per_task: 8
timeout_min: 240
signal_delay_s: 300 # time to end an evaluation and write a checkpoint before the limit
max_num_timeout: 100 # how often a job may be queued again
