# <name>/<name>_0001.jpg and pairs.txt, as one group
lfw:
  _target_: datamodules.lfw.read_lfw
  root: ???
  pairs_path: null
  landmarks_path: null
  aligned: null
