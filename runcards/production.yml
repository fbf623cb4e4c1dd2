description: >
  The size of a production fit: 100 replicas and up to 17,000 epochs, with NNPDF4.0's network and
  optimizer, on all the built-in data. It is meant for a GPU, and its steps are audited.

n3check:
  data: toy-lo  # built in: real measurements with toy tables, for testing and not for physics
  replicas: 1-100

dataset_inputs:
  - {dataset: NMC_NC_NOTFIXED_EM-F2, variant: legacy}
  - {dataset: NMC_NC_NOTFIXED_P_EM-SIGMARED, variant: legacy}
  - {dataset: SLAC_NC_NOTFIXED_P_EM-F2, variant: legacy}
  - {dataset: SLAC_NC_NOTFIXED_D_EM-F2, variant: legacy}
  - {dataset: HERA_NC_300GEV_EP-SIGMARED}
  - {dataset: HERA_CC_318GEV_EP-SIGMARED}
  - {dataset: DYE605_Z0_38P8GEV_DW_PXSEC, variant: legacy}
  - {dataset: DYE866_Z0_800GEV_DW_RATIO_PDXSECRATIO}
  - {dataset: ATLAS_TTBAR_8TEV_TOT_X-SEC, variant: legacy}

trvlseed: 1001
nnseed: 2002
mcseed: 3003
genrep: true

parameters:
  nodes_per_layer: [25, 20, 8]
  activation_per_layer: [tanh, tanh, linear]
  initializer: glorot_normal
  optimizer: {optimizer_name: Nadam, learning_rate: 2.621e-3, clipnorm: 6.073e-6}
  epochs: 17000
  stopping_patience: 0.1
  threshold_chi2: 3.5
  positivity: {initial: 184.8}
  integrability: {initial: 10}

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
    - {dataset: NNPDF_POS_2P24GEV_XGL, maxlambda: 1.0e+6}

integrability:
  integdatasets:
    - {dataset: NNPDF_INTEG_3GEV_XT3, maxlambda: 1.0e+2}
    - {dataset: NNPDF_INTEG_3GEV_XT8, maxlambda: 1.0e+2}
