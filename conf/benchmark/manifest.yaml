# A table of path, identity, attributes and optional x1, y1 ... x5, y5.
# `columns` maps these names to those of the file.
manifest:
  _target_: datamodules.manifest.read_manifest_benchmark
  path: ???
  root: null
  attributes: null
  columns:
    path: null
    identity: null
  aligned: null
  pairs_path: null
  pair_columns:
    path1: null
    path2: null
    label: null
    fold: null
