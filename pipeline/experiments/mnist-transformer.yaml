description: The paper's Small Transformer Zoo benchmark on MNIST, at five accuracy thresholds.
zoo: {name: mnist-transformer}
methods:
  hiddenprobe-transformer:
    defaults: {eval_every: 1000}
  probegen-transformer:
    defaults: {eval_every: 1000}
study:
  setting: zoo.threshold
  values: [0.0, 0.2, 0.4, 0.6, 0.8]
  also:
    0.8: {methods.hiddenprobe-transformer.defaults.dropout: 0.2}
seeds: [0, 1, 2, 3, 4]
