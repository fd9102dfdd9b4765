# BUPT-Balancedface: <race>/<identity>/<image>, or train.rec with its race list.
# group_codes names the codes 0 to 3 of that list. The order is not from the publisher: check it.
_target_: datamodules.bupt.read_bupt
root: ???
group_codes: [Caucasian, Indian, Asian, African]
list_path: null
attribute: group
landmarks_path: null
aligned: null
numbered_per_group: null
