score_calibration:
  _target_: mitigate.strategies.score_calibration.ScoreCalibration
  epochs: 3
  preset_weight: 10.0
  alignment_weight: 10.0
  images_per_identity: 4
  learning_rate_factor: 0.02
