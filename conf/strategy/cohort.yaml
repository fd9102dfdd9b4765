cohort:
  _target_: mitigate.strategies.cohort.Cohort
  group: null # by default, the one with the fewest training faces
  epochs: 3
  learning_rate_factor: 0.02
