# <root>/<group>/<identity>/<image>, compared in all pairs
folder:
  _target_: datamodules.folder.read_folder_benchmark
  root: ???
  attribute: group
  groups: null
  landmarks_path: null
  aligned: null
  numbered_per_group: null
