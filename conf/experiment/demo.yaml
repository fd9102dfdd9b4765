# @package _global_
# What runs when neither data nor an experiment is given: synthetic faces, no download.
defaults:
  - override /data: synthetic
  - override /benchmark: synthetic
  - override /backbone: small_cnn

backbone:
  image_size: 32
  embedding_size: 64
head:
  scale: 24
  margin: 0.3
batch_size: 64
trainer:
  max_epochs: 8
