_target_: mitigate.models.heads.CosFace
scale: 64
margin: 0.35
