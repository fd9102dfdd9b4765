_target_: mitigate.models.heads.ArcFace
scale: 64
margin: 0.5
