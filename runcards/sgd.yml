description: >
  Plain SGD without clipping. Clipping and Adam's kin hide an error in a gradient's scale, and
  this fit does not. Sum rules are off, since their gradients are too steep for unclipped steps.

n3check:
  data: toy-lo  # built in: real measurements with toy tables, for testing and not for physics
  replicas: 2-4

dataset_inputs:
  - {dataset: SLAC_NC_NOTFIXED_P_EM-F2, variant: legacy, frac: 0.75}
  - {dataset: SLAC_NC_NOTFIXED_D_EM-F2, variant: legacy, frac: 0.6}

trvlseed: 5
nnseed: 6
mcseed: 7
genrep: true
diagonal_basis: false

parameters:
  nodes_per_layer: [10, 8]
  activation_per_layer: [tanh, linear]
  initializer: random_uniform
  # n3fit always clips, by default at 1. No gradient reaches this norm.
  optimizer: {optimizer_name: SGD, learning_rate: 2.0e-6, clipnorm: 1.0e+12}
  epochs: 120
  stopping_patience: 0.2
  threshold_chi2: 100

fitting:
  fitbasis: FLAVOUR
  sum_rules: false
  basis:
    - {fl: u, smallx: [0.4, 0.8], largex: [2.0, 3.5]}
    - {fl: ubar, smallx: [0.8, 1.1], largex: [5.0, 8.0]}
    - {fl: d, smallx: [0.4, 0.8], largex: [3.0, 4.5]}
    - {fl: dbar, smallx: [0.8, 1.1], largex: [5.0, 8.0]}
    - {fl: s, smallx: [0.8, 1.1], largex: [5.0, 8.0]}
    - {fl: sbar, smallx: [0.8, 1.1], largex: [5.0, 8.0]}
    - {fl: c, smallx: [0.5, 1.0], largex: [6.0, 9.0]}
    - {fl: g, smallx: [0.8, 1.2], largex: [3.0, 5.5]}
