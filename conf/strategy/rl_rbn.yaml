rl_rbn:
  _target_: mitigate.strategies.rl_rbn.RlRbn
  strength: 1.0
  reference: null # the group whose margin stays; by default, the largest
  margin_step: 0.1
  warmup_epochs: 2
  rounds: 4 # up to 4, of three trial epochs each, before the training proper
  learning_rate_factor: 0.5
  discount: 0.5
