description: The paper's MNIST INR benchmark.
zoo: {name: mnist-inr}
methods:
  hiddenprobe-perprobe:
    defaults: {eval_every: 500}
  # The paper's ProbeGen figure for this zoo appears to be quoted, so this is ProbeGen as first published.
  probegen: {}
seeds: [0, 1, 2, 3, 4]
