name: small_cnn
image_size: 64
embedding_size: 128
dropout: 0.2
width: 32
