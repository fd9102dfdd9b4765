# DemogPairs' images and its six lists, compared in all pairs
demogpairs:
  _target_: datamodules.cohort_lists.read_demogpairs
  root: ???
  lists_path: null
  landmarks_path: null
  aligned: null
