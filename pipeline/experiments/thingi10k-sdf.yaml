description: Whether a shape has a hole, from signed-distance networks that others trained.
zoo: {name: thingi10k-sdf}
methods:
  hiddenprobe: {}
  probegen: {}
  statnn: {size: small}
  lightgbm: {size: small, features: statistics}
train: {epochs: 10}
seeds: [0, 1, 2]
