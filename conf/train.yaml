defaults:
  - _self_
  - data: synthetic
  - benchmark: none
  - backbone: iresnet18
  - head: arcface
  - strategy: none
  - calibrator: none
  - trainer: default
  - logger: none
  - experiment: null
  - sweep: null

out: null # the run folder; by default, one under runs/ that is named after the settings
seed: 0
weights: null # start the backbone from a run folder or from insightface's weights
batch_size: 128 # over all devices

optimizer:
  name: sgd # or adamw
  learning_rate: 0.1
  momentum: 0.9
  weight_decay: 5e-4
  warmup_epochs: 1
  milestones: null # epochs after which the rate falls tenfold; null is a cosine

augment:
  flip: true
  shift: 0
  zoom: 0
  rotation_degrees: 0
  lighting: 0

holdout:
  val: 0.1
  feedback: 0.05
  max_people_per_group: 200
  max_images_per_person: 10
  seed: 0
  fold: 0 # for a cross-validation: holdout.val=0.2 holdout.fold=0,1,2,3,4

fmr: [1e-2, 1e-3]

damv: # damv=null switches the maps off
  method: fast
  attribute: null
  reference: null
  layer: null
  images_per_group: null
  fit_cost: 0.5
  probes: 0.25
  fidelity_cost: 0.25
  fidelity_faces: null

objective: [] # what Optuna optimises: columns of metrics.csv under val/
workers: null # loader processes per device; null chooses for the hardware
compile: false # torch.compile the encoder; needs a C++ compiler
checkpoint_minutes: 15
