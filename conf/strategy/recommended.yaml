recommended:
  _target_: mitigate.strategies.recommended.Recommended
  decorrelation: 0.1 # the weight of the loss on correlated dimensions of the embedding
  recentre: true # after training, move the embeddings' centre until the groups' FMRs are equal
  fmr: 1e-2 # where they are made equal
  fewest_people: 10 # a smaller group has no say in the centre
