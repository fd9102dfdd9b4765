rfw:
  _target_: datamodules.rfw.read_rfw
  root: ???
  attribute: group
  aligned: null
