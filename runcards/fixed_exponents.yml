description: >
  Exponents that are drawn for each replica and then stay fixed, as in NNPDF4.0.

n3check:
  data: toy-lo  # built in: real measurements with toy tables, for testing and not for physics
  replicas: 1-4

dataset_inputs:
  - {dataset: NMC_NC_NOTFIXED_EM-F2, variant: legacy, frac: 0.75}
  - {dataset: NMC_NC_NOTFIXED_P_EM-SIGMARED, variant: legacy, frac: 0.75}
  - {dataset: SLAC_NC_NOTFIXED_D_EM-F2, variant: legacy, frac: 0.5}

trvlseed: 101
nnseed: 202
mcseed: 303
genrep: true
diagonal_basis: false

parameters:
  nodes_per_layer: [25, 20, 8]
  activation_per_layer: [tanh, tanh, linear]
  initializer: glorot_normal
  optimizer: {optimizer_name: Nadam, learning_rate: 2.621e-3, clipnorm: 6.073e-6}
  epochs: 250
  stopping_patience: 0.1
  threshold_chi2: 20
  positivity: {initial: 184.8}

fitting:
  fitbasis: EVOL
  basis:
    - {fl: sng, trainable: false, smallx: [1.05, 1.19], largex: [1.5, 3.1]}
    - {fl: g, trainable: false, smallx: [0.8, 1.2], largex: [2.8, 5.7]}
    - {fl: v, trainable: false, smallx: [0.45, 0.75], largex: [1.5, 3.5]}
    - {fl: v3, trainable: false, smallx: [0.1, 0.45], largex: [1.7, 3.5]}
    - {fl: v8, trainable: false, smallx: [0.5, 0.8], largex: [1.5, 3.4]}
    - {fl: t3, trainable: false, smallx: [-0.4, 0.9], largex: [1.7, 3.4]}
    - {fl: t8, trainable: false, smallx: [0.55, 0.85], largex: [1.5, 3.5]}
    - {fl: t15, trainable: false, smallx: [1.05, 1.15], largex: [1.5, 3.2]}

positivity:
  posdatasets:
    - {dataset: NNPDF_POS_2P24GEV_F2U, maxlambda: 1.0e+6}
