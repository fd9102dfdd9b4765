reweight:
  _target_: mitigate.strategies.reweight.Reweight
  strength: 1.0
