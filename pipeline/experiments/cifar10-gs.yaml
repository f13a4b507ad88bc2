description: The paper's Small CNN Zoo benchmark on greyscale CIFAR-10.
zoo: {name: cifar10-gs}
methods:
  hiddenprobe-cnn:
    defaults: {rank: 32, plateau_factor: 0.5, eval_every: 500}
  probegen:
    defaults: {epochs: 150}
  statnn: {}
seeds: [0, 1, 2, 3, 4]
