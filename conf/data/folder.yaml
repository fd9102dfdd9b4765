# <root>/<group>/<identity>/<image>
_target_: datamodules.folder.read_folder
root: ???
attribute: group
groups: null
landmarks_path: null
aligned: null
numbered_per_group: null
