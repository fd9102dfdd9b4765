# DiveFace's images and its six lists, compared in all pairs
diveface:
  _target_: datamodules.cohort_lists.read_diveface
  root: ???
  lists_path: null
  landmarks_path: null
  aligned: null
