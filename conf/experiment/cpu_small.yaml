# @package _global_
# A few thousand aligned faces, in minutes on a laptop.
defaults:
  - override /backbone: small_cnn

backbone:
  image_size: 64
  embedding_size: 128
head:
  scale: 16
  margin: 0.35
optimizer:
  name: adamw
  learning_rate: 3e-3
  weight_decay: 0.3
batch_size: 64
trainer:
  max_epochs: 16
augment:
  shift: 0.04
  zoom: 0.06
  rotation_degrees: 6
  lighting: 0.25
