faircal:
  _target_: mitigate.calibrators.faircal.FairCal
  clusters: 100
  min_pairs: 30
  impostors_per_genuine: 10
  seed: 0
