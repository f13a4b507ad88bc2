description: The paper's Small Transformer Zoo benchmark on AG News, at five accuracy thresholds.
zoo: {name: agnews-transformer}
methods:
  hiddenprobe-transformer:
    defaults: {probe_lr: 1.0e-3, eval_every: 1000}
  probegen-transformer:
    defaults: {inner: 1656, eval_every: 1000}
study:
  setting: zoo.threshold
  values: [0.0, 0.2, 0.4, 0.6, 0.8]
  also:
    0.0: {methods.hiddenprobe-transformer.defaults.lr: 5.0e-4}
seeds: [0, 1, 2, 3, 4]
