# @package _global_
# Accuracy against disparity. A useless model can have no disparity, so neither stands alone.
defaults:
  - optuna

objective: [val/accuracy, val/garbe@1e-02]
hydra:
  sweeper:
    direction: [maximize, minimize]
