# @package _global_
# The search of Dooley et al. (2023) over backbone, head and optimiser, for accuracy alone.
defaults:
  - override /benchmark: none
  - override /hydra/sweeper: optuna

objective: [val/accuracy]
hydra:
  sweeper:
    direction: maximize
    n_trials: 30
    n_jobs: 1
    max_failure_rate: 1.0 # a diverged trial must not end the search
    sampler:
      seed: 0 # the same command proposes the same trials, and skips those that have finished
    params:
      backbone: choice(iresnet18,iresnet34,iresnet50)
      head: choice(arcface,cosface,adaface)
      optimizer.name: choice(sgd,adamw)
      optimizer.learning_rate: tag(log,interval(1e-4,0.5))
