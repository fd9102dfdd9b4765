defaults:
  - data: null
  - benchmark: none
  - _self_

out: null # a folder for inspect.json
max_images: null # decode an even sample of this many images of each set; null decodes all
threads: 8
