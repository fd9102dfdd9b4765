cifp:
  _target_: mitigate.strategies.cifp.Cifp
  strength: 1.0
