adversarial:
  _target_: mitigate.strategies.adversarial.Adversarial
  strength: 0.1
  hidden_size: 128
