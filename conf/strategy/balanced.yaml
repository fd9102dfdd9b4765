balanced:
  _target_: mitigate.strategies.balanced.Balanced
  strength: 1.0
  by: group # identity also draws a group's people equally often
  images_per_identity: 1 # above 1, batches are P people × K faces
