description: Every weight-space baseline on the zoo of fashion-inr.
zoo:
  name: build-inr
  data: /usr/share/datasets/fashion-mnist
  runs: 70000
  steps: 108
  psnr: 35
  val_share: 0.07143
  test_share: 0.14286
methods:
  mlp: {size: small, epochs: 6}
  statnn: {size: small, epochs: 6, batch_size: 64, lr: 0.002, schedule: cosine}
  xgboost: {size: small, features: statistics}
  lightgbm: {size: small, features: statistics}
  random-forest: {size: small, features: statistics}
  probex: {size: small, epochs: 2}
  mvprobe: {size: small, epochs: 2}
  dws: {size: small, steps: 1000}
  nfn-np: {size: small, steps: 1700}
  nfn-hnp: {size: small, steps: 1700}
  nft: {size: small, steps: 1500, pretraining: 0}
  ng-gnn: {size: small, steps: 1500}
  ng-t: {size: small, steps: 1000}
  scalegmn: {size: small, steps: 1500}
  scalegmn-b: {size: small, steps: 600}
  monomial-nfn: {size: small, steps: 1700}
  magep-nfn: {size: small, steps: 1000}
  dng: {size: small, steps: 1000}
