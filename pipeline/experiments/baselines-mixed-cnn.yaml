description: Every weight-space baseline that reads the quickstart's mixed CNNs. No download.
zoo: {name: build-wild-park, runs: 220}
methods:
  mlp: {size: small}
  statnn: {size: small}
  xgboost: {size: small, features: statistics}
  lightgbm: {size: small, features: statistics}
  random-forest: {size: small, features: statistics}
  probex: {size: small}
  mvprobe: {size: small}
  ng-gnn: {size: small}
  ng-t: {size: small, epochs: 15}
  dng: {size: small}
train: {loss: standardised-mse}
seeds: [0, 1, 2]
sweep:
  epochs: 5
  space: {lr: [0.0005, 0.002, 0.008]}
  spaces:
    xgboost: {rate: [0.03, 0.1, 0.3]}
    lightgbm: {rate: [0.03, 0.1, 0.3]}
    random-forest: {column_share: [0.1, 0.3, 0.8]}
