# @package _global_
# cpu_small at half the size, so that a hundred runs fit in an afternoon on a laptop.
defaults:
  - cpu_small

backbone:
  image_size: 32
damv: null
fmr: [1e-2]
