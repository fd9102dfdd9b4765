# RFW, or any set in its layout: data/ and txts/, or <group>_test.bin
rfw:
  _target_: datamodules.rfw.read_rfw
  root: ???
  attribute: group
  groups: null
  landmarks_path: null
  aligned: null
  numbered_per_group: null
