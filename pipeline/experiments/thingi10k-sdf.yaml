description: Whether a shape has a hole, from signed-distance networks that others trained.
zoo: {name: thingi10k-sdf}
methods:
  hiddenprobe: {epochs: 5}
  traces-only: {method: hiddenprobe, weight_statistics: false, epochs: 5}
  probegen: {}
  statnn: {size: small}
  lightgbm: {size: small, features: statistics}
train: {epochs: 20}
seeds: [0, 1, 2]
sweep:  # The default takes none.
  epochs: 2
  spaces:
    probegen: {lr: [0.0005, 0.002, 0.008]}
    statnn: {lr: [0.0005, 0.002, 0.008]}
    lightgbm: {rate: [0.03, 0.1, 0.3]}
