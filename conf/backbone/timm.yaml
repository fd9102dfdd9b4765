name: ??? # any timm model, as in resnet50 or vit_small_patch16_224
pretrained: false
image_size: 112
embedding_size: 512
dropout: 0.0
