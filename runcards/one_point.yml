description: >
  Only the one-point dataset may validate. So some replicas have one validation point, and the
  others have none and validate on their training loss.

n3check:
  data: toy-lo  # built in: real measurements with toy tables, for testing and not for physics
  replicas: 1-6

dataset_inputs:
  - {dataset: SLAC_NC_NOTFIXED_P_EM-F2, variant: legacy, frac: 1.0}
  - {dataset: ATLAS_TTBAR_8TEV_TOT_X-SEC, variant: legacy, frac: 0.5}

trvlseed: 1
nnseed: 2
mcseed: 3
genrep: true
diagonal_basis: false

parameters:
  nodes_per_layer: [5, 8]
  activation_per_layer: [tanh, linear]
  initializer: glorot_uniform
  optimizer: {optimizer_name: RMSprop, learning_rate: 1.0e-3}
  epochs: 3
  stopping_patience: 1.0
  threshold_chi2: 1.0e+4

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

integrability:
  integdatasets:
    - {dataset: NNPDF_INTEG_3GEV_XT8, maxlambda: 10}
