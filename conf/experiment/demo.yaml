# @package _global_
# What runs when neither data nor an experiment is given: synthetic faces, no download.
defaults:
  - override /data: synthetic
  - override /benchmark: synthetic
  - override /backbone: small_cnn

backbone:
  image_size: 32
  embedding_size: 64
  dropout: 0.0
  width: 16
head:
  scale: 16
  margin: 0.2
optimizer:
  learning_rate: 0.02
batch_size: 64
trainer:
  max_epochs: 10
