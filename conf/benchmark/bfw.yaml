# BFW's images and its datatable.csv
bfw:
  _target_: datamodules.bfw.read_bfw
  root: ???
  pairs_path: null
  landmarks_path: null
  aligned: null
