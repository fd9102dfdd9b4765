# Starts all jobs at once on this machine: for trying a sweep before it goes to the cluster.
defaults:
  - submitit_local

timeout_min: 240
