# insightface's train.rec and train.idx. Without list_path, all faces are one group.
_target_: datamodules.recordio.read_recordio
root: ???
list_path: null
group_codes: null
attribute: group
aligned: null
numbered_per_group: null
