_target_: mitigate.models.heads.AdaFace
scale: 64
margin: 0.4
concentration: 0.333
momentum: 0.01
