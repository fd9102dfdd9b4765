# A table of path, identity, attributes and optional x1, y1 ... x5, y5.
# The first attribute is the group. `columns` maps these names to those of the file.
_target_: datamodules.manifest.read_manifest
path: ???
root: null
attributes: null
columns:
  path: null
  identity: null
aligned: null
