# For `wandb sweep FILE`, not for Hydra. Copy it, and add your data to `command`.
method: bayes
metric:
  name: val/accuracy
  goal: maximize
parameters:
  head:
    values: [arcface, cosface, adaface]
  optimizer.learning_rate:
    distribution: log_uniform_values
    min: 0.01
    max: 0.5
command:
  - mitigate
  - train
  - logger=wandb
  - benchmark=none
  - ${args_no_hyphens}
