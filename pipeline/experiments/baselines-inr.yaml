description: Every weight-space baseline on SIRENs fitted to handwritten digits. No download.
zoo: {name: build-inr, runs: 1400}
methods:
  mlp: {size: small}
  statnn: {size: small}
  xgboost: {size: small}
  lightgbm: {size: small}
  random-forest: {size: small}
  probex: {size: small}
  mvprobe: {size: small}
  dws: {size: small}
  nfn-np: {size: small}
  nfn-hnp: {size: small}
  nft: {size: small}
  ng-gnn: {size: small}
  ng-t: {size: small}
  scalegmn: {size: small}
  scalegmn-b: {size: small}
  monomial-nfn: {size: small}
  magep-nfn: {size: small}
  dng: {size: small}
