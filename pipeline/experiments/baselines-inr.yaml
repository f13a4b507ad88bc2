description: Every weight-space baseline on the zoo of fashion-inr.
zoo:
  name: build-inr
  data: /usr/share/datasets/fashion-mnist
  runs: 14000
  steps: 108
  psnr: 35
  val_share: 0.1
  test_share: 0.2
methods:
  mlp: {size: small, epochs: 10}
  statnn: {size: small, epochs: 10}
  xgboost: {size: small, features: statistics}
  lightgbm: {size: small, features: statistics}
  random-forest: {size: small, features: statistics}
  probex: {size: small}
  mvprobe: {size: small}
  dws: {size: small}
  nfn-np: {size: small}
  nfn-hnp: {size: small}
  nft: {size: small, pretraining: 0}
  ng-gnn: {size: small}
  ng-t: {size: small}
  scalegmn: {size: small}
  scalegmn-b: {size: small}
  monomial-nfn: {size: small}
  magep-nfn: {size: small}
  dng: {size: small}
train: {epochs: 3, batch_size: 32, schedule: cosine}
seeds: [0, 1, 2]
sweep:
  epochs: 1
  space: {lr: [0.0005, 0.002, 0.008]}
  spaces:
    xgboost: {rate: [0.03, 0.1, 0.3]}
    lightgbm: {rate: [0.03, 0.1, 0.3]}
    random-forest: {column_share: [0.1, 0.3, 0.8]}
