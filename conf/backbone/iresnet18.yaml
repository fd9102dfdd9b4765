name: iresnet18
image_size: 112
embedding_size: 512
dropout: 0.0
width: 64
