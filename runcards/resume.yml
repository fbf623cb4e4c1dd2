description: A small stacked fit that is repeated, and killed and resumed.

n3check:
  data: toy-lo  # built in: real measurements with toy tables, for testing and not for physics
  replicas: 4-6
  checks: [repeat, resume]

dataset_inputs:
  - {dataset: SLAC_NC_NOTFIXED_P_EM-F2, variant: legacy, frac: 0.75}
  - {dataset: DYE605_Z0_38P8GEV_DW_PXSEC, variant: legacy, frac: 0.6}

trvlseed: 1
nnseed: 0
mcseed: 3
genrep: true
diagonal_basis: false

parameters:
  nodes_per_layer: [3, 8]  # one width equals the number of replicas
  activation_per_layer: [tanh, linear]
  initializer: glorot_normal
  optimizer: {optimizer_name: Adam, learning_rate: 2.0e-2, clipnorm: 1.0e-4}
  epochs: 25
  stopping_patience: 0.12
  threshold_chi2: .inf  # so that the stopper has a best to lose under any seed
  positivity: {initial: 10, threshold: .inf}

fitting:
  fitbasis: EVOL
  basis:
    - {fl: sng, smallx: [1.05, 1.19], largex: [1.5, 3.1]}
    - {fl: g, smallx: [0.8, 1.2], largex: [2.8, 5.7]}
    - {fl: v, smallx: [0.45, 0.75], largex: [1.5, 3.5]}
    - {fl: v3, trainable: false, smallx: [0.1, 0.45], largex: [1.7, 3.5]}
    - {fl: v8, trainable: false, smallx: [0.5, 0.8], largex: [1.5, 3.4]}
    - {fl: t3, trainable: false, smallx: [-0.4, 0.9], largex: [1.7, 3.4]}
    - {fl: t8, trainable: false, smallx: [0.55, 0.85], largex: [1.5, 3.5]}
    - {fl: t15, trainable: false, smallx: [1.05, 1.15], largex: [1.5, 3.2]}

positivity:
  posdatasets:
    - {dataset: NNPDF_POS_2P24GEV_F2U, maxlambda: 1.0e+3}
