adversarial:
  _target_: mitigate.strategies.adversarial.Adversarial
  strength: 1.0
  hidden_size: 128
