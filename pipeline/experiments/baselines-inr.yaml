description: Every weight-space baseline on SIRENs fitted to handwritten digits. No download.
zoo: {name: build-inr, runs: 1400}
methods:
  mlp: {size: small}
  statnn: {size: small}
  xgboost: {size: small, features: statistics}
  lightgbm: {size: small, features: statistics}
  random-forest: {size: small, features: statistics}
  probex: {size: small}
  mvprobe: {size: small}
  dws: {size: small, epochs: 14}
  nfn-np: {size: small, epochs: 50}
  nfn-hnp: {size: small, epochs: 50}
  nft: {size: small, epochs: 30}
  ng-gnn: {size: small}
  ng-t: {size: small, epochs: 10}
  scalegmn: {size: small}
  scalegmn-b: {size: small, epochs: 16}
  monomial-nfn: {size: small, epochs: 40}
  magep-nfn: {size: small, epochs: 30}
  dng: {size: small, epochs: 40}
