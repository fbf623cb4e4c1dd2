description: >
  A quick fit that exercises every part of the training: trainable exponents, active clipping,
  DIS and hadronic tables, a one-point dataset, growing penalties, and replicas that stop early.

n3check:
  data: toy-lo  # built in: real measurements with toy tables, for testing and not for physics
  replicas: 1-4

dataset_inputs:
  - {dataset: NMC_NC_NOTFIXED_EM-F2, variant: legacy, frac: 0.75}
  - {dataset: SLAC_NC_NOTFIXED_P_EM-F2, variant: legacy, frac: 0.75}
  - {dataset: SLAC_NC_NOTFIXED_D_EM-F2, variant: legacy, frac: 0.75}
  - {dataset: HERA_CC_318GEV_EP-SIGMARED, frac: 0.75}
  - {dataset: DYE605_Z0_38P8GEV_DW_PXSEC, variant: legacy, frac: 0.75}
  - {dataset: ATLAS_TTBAR_8TEV_TOT_X-SEC, variant: legacy, frac: 0.5}

datacuts: {t0pdfset: toy, q2min: 3.49, w2min: 12.5}
theory: {theoryid: toy-lo}

trvlseed: 11
nnseed: 4
mcseed: 33
genrep: true
diagonal_basis: false
double_precision: false

parameters:
  nodes_per_layer: [15, 10, 8]
  activation_per_layer: [tanh, tanh, linear]
  initializer: glorot_normal
  layer_type: dense
  optimizer: {optimizer_name: Nadam, learning_rate: 1.0e-2, clipnorm: 6.073e-6}
  epochs: 450
  stopping_patience: 0.1
  stopping_delta: 20
  threshold_chi2: 100
  positivity: {initial: 100}
  integrability: {initial: 10}

fitting:
  fitbasis: EVOL
  basis:
    - {fl: sng, smallx: [1.05, 1.19], largex: [1.5, 3.1]}
    - {fl: g, smallx: [0.8, 1.2], largex: [2.8, 5.7]}
    - {fl: v, smallx: [0.45, 0.75], largex: [1.5, 3.5]}
    - {fl: v3, smallx: [0.1, 0.45], largex: [1.7, 3.5]}
    - {fl: v8, smallx: [0.5, 0.8], largex: [1.5, 3.4]}
    - {fl: t3, smallx: [-0.4, 0.9], largex: [1.7, 3.4]}
    - {fl: t8, smallx: [0.55, 0.85], largex: [1.5, 3.5]}
    - {fl: t15, smallx: [1.05, 1.15], largex: [1.5, 3.2]}

positivity:
  posdatasets:
    - {dataset: NNPDF_POS_2P24GEV_F2U, maxlambda: 1.0e+4}

integrability:
  integdatasets:
    - {dataset: NNPDF_INTEG_3GEV_XT8, maxlambda: 1.0e+2}
