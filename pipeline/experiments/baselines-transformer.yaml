description: Every weight-space baseline on transformers. No download.
zoo: {name: build-transformer, runs: 480, steps: 80}
methods:
  mlp: {size: small}
  statnn: {size: small}
  xgboost: {size: small, features: statistics}
  lightgbm: {size: small, features: statistics}
  random-forest: {size: small, features: statistics}
  probex: {size: small}
  mvprobe: {size: small}
  transformer-nfn: {size: small}
  transformer-nfn-quasi: {size: small}
train: {loss: standardised-mse}
seeds: [0, 1, 2]
sweep:
  epochs: 5
  space: {lr: [0.0005, 0.002, 0.008]}
  spaces:
    xgboost: {rate: [0.03, 0.1, 0.3]}
    lightgbm: {rate: [0.03, 0.1, 0.3]}
    random-forest: {column_share: [0.1, 0.3, 0.8]}
