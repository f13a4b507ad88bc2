description: Every weight-space baseline that reads the quickstart's mixed CNNs. No download.
zoo: {name: build-wild-park, runs: 220}
methods:
  mlp: {size: small}
  statnn: {size: small}
  xgboost: {size: small}
  lightgbm: {size: small}
  random-forest: {size: small}
  probex: {size: small}
  mvprobe: {size: small}
  ng-gnn: {size: small}
  ng-t: {size: small}
  dng: {size: small}
train: {loss: standardised-mse}
