description: The paper's Fashion-MNIST INR benchmark.
zoo: {name: fmnist-inr}
methods:
  hiddenprobe-perprobe:
    defaults: {plateau_factor: 0.2, eval_every: 500}
  probegen: {}
seeds: [0, 1, 2, 3, 4]
