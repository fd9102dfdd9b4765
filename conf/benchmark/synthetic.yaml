synthetic:
  _target_: datamodules.synthetic.synthetic_benchmark
  people_per_group: 60
  images_per_person: 5
  pairs_per_fold: 60
  image_size: 32
  seed: 0
