description: Every weight-space baseline on the zoo of fashion-transformer.
zoo:
  name: build-transformer
  data: /usr/share/datasets/fashion-mnist
  runs: 1600
  steps: 200
  patch: 7
  test_share: 0.25
methods:
  mlp: {size: small}
  statnn: {size: small}
  xgboost: {size: small, features: statistics}
  lightgbm: {size: small, features: statistics}
  random-forest: {size: small, features: statistics}
  probex: {size: small}
  mvprobe: {size: small}
  transformer-nfn: {size: small}
train: {loss: standardised-mse}
