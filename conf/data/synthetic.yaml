# Drawn faces in the groups A to D. `seed` is the data's own, so every run sees the same people.
_target_: datamodules.synthetic.synthetic_faces
people: [360, 130, 70, 40]
images_per_person: 8
image_size: 32
seed: 0
