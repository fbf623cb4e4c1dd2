description: >
  Double precision, where the tolerances are tightest. It also uses the diagonal split, Adam,
  the NN31IC basis, seed 0, and replicas that do not start at 1.

n3check:
  data: toy-lo  # built in: real measurements with toy tables, for testing and not for physics
  replicas: 4-6

dataset_inputs:
  - {dataset: NMC_NC_NOTFIXED_P_EM-SIGMARED, variant: legacy}
  - {dataset: HERA_NC_300GEV_EP-SIGMARED}
  - {dataset: DYE866_Z0_800GEV_DW_RATIO_PDXSECRATIO}

trvlseed: 0
nnseed: 0
mcseed: 0
genrep: true
diagonal_basis: true
diagonal_frac: 0.75
double_precision: true

parameters:
  nodes_per_layer: [12, 3, 8]  # one width equals the number of replicas
  activation_per_layer: [tanh, sigmoid, linear]
  initializer: glorot_uniform
  optimizer: {optimizer_name: Adam, learning_rate: 5.0e-3, clipnorm: 1.0}
  epochs: 250
  stopping_patience: 0.1
  threshold_chi2: 100
  positivity: {initial: 10}

fitting:
  fitbasis: NN31IC
  basis:
    - {fl: sng, smallx: [1.05, 1.19], largex: [1.5, 3.1]}
    - {fl: g, smallx: [0.8, 1.2], largex: [2.8, 5.7]}
    - {fl: v, smallx: [0.45, 0.75], largex: [1.5, 3.5]}
    - {fl: v3, smallx: [0.1, 0.45], largex: [1.7, 3.5]}
    - {fl: v8, smallx: [0.5, 0.8], largex: [1.5, 3.4]}
    - {fl: t3, smallx: [-0.4, 0.9], largex: [1.7, 3.4]}
    - {fl: t8, smallx: [0.55, 0.85], largex: [1.5, 3.5]}
    - {fl: cp, smallx: [-0.1, 1.1], largex: [1.8, 7.3]}

positivity:
  posdatasets:
    - {dataset: NNPDF_POS_2P24GEV_XGL, maxlambda: 1.0e+3}
