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
  magep-nfn: {size: small}
  dng: {size: small}
train: {loss: standardised-mse}
