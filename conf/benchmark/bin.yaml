# insightface's .bin files: one, a list or a folder. Each is a group.
bin:
  _target_: datamodules.bins.read_bin
  path: ???
  attribute: group
  groups: null
  aligned: null
