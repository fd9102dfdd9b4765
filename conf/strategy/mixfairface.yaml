mixfairface:
  _target_: mitigate.strategies.mixfairface.MixFairFace
  strength: 1.0
  mixing: true
  cifp: true # the authors' simpler CIFP term, which their released model includes
