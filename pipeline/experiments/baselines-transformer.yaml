description: Every weight-space baseline on transformers. No download.
zoo: {name: build-transformer, runs: 480, steps: 80}
methods:
  mlp: {size: small}
  statnn: {size: small}
  xgboost: {size: small}
  lightgbm: {size: small}
  random-forest: {size: small}
  probex: {size: small}
  mvprobe: {size: small}
  transformer-nfn: {size: small}
train: {loss: standardised-mse}
