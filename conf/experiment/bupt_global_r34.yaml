# @package _global_
defaults:
  - bupt_balanced_r34
  - override /data: bupt_global
