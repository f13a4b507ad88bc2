description: Every weight-space baseline on CNNs of one shape. No download.
zoo: {name: build-small-cnn, runs: 640}
methods:
  mlp: {size: small}
  statnn: {size: small}
  xgboost: {size: small}
  lightgbm: {size: small}
  random-forest: {size: small}
  probex: {size: small}
  mvprobe: {size: small}
  nfn-np: {size: small}
  nfn-hnp: {size: small}
  nft: {size: small}
  ng-gnn: {size: small}
  ng-t: {size: small, epochs: 15}
  scalegmn: {size: small}
  scalegmn-b: {size: small}
  monomial-nfn: {size: small}
  monomial-nfn-quasi: {size: small}
  magep-nfn: {size: small}
  dng: {size: small}
  sne: {size: small}
train: {loss: standardised-mse}
seeds: [0, 1, 2]
sweep:
  epochs: 5
  space: {lr: [0.0005, 0.002, 0.008]}
  spaces:
    xgboost: {rate: [0.03, 0.1, 0.3]}
    lightgbm: {rate: [0.03, 0.1, 0.3]}
    random-forest: {column_share: [0.1, 0.3, 0.8]}
