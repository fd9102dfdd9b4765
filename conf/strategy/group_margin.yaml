group_margin:
  _target_: mitigate.strategies.group_margin.GroupMargin
  strength: 1.0
  margins: null # added to the head's margin, as in {African:0.1,Asian:0.1}
  default_margin: 0.1 # without margins: for every group but the largest
