description: >
  NNPDF4.1's model: feature scaling, a charm asymmetry whose V15 is left free, dropout, fixed
  exponents, the diagonal split, and replicas that take their settings from two trials of a scan.

n3check:
  data: toy-lo  # built in: real measurements with toy tables, for testing and not for physics
  replicas: 2-4

dataset_inputs:
  - {dataset: SLAC_NC_NOTFIXED_P_EM-F2, variant: legacy}
  - {dataset: HERA_CC_318GEV_EP-SIGMARED}  # this and the next depend on V15
  - {dataset: DYE605_Z0_38P8GEV_DW_PXSEC, variant: legacy}

trvlseed: 41
nnseed: 42
mcseed: 43
genrep: true
diagonal_frac: 0.75

trial_specs:
  hyperscan: toy-scan  # beside this file; its trials are made up
  thermalization: 1
  number_of_trials: 2  # even replicas get Nadam and dropout, odd ones Adam and one hidden layer

parameters:
  feature_scaling_points: 5
  threshold_chi2: 1.0e+3
  positivity: {threshold: 1.0}
  integrability: {initial: 10}

fitting:
  fitbasis: CCBAR_ASYMM
  sum_rules: ALLBUTCSR
  basis:
    - {fl: sng, trainable: false, smallx: [1.05, 1.19]}
    - {fl: g, trainable: false, smallx: [0.8, 1.2]}
    - {fl: v, trainable: false, smallx: [0.45, 0.75]}
    - {fl: v3, trainable: false, smallx: [0.1, 0.45]}
    - {fl: v8, trainable: false, smallx: [0.5, 0.8]}
    - {fl: t3, trainable: false, smallx: [-0.4, 0.9]}
    - {fl: t8, trainable: false, smallx: [0.55, 0.85]}
    - {fl: t15, trainable: false, smallx: [1.05, 1.15]}
    - {fl: v15, trainable: false, smallx: [0.45, 0.75]}

positivity:
  posdatasets:
    - {dataset: NNPDF_POS_2P24GEV_F2U, maxlambda: 1.0e+4}

integrability:
  integdatasets:
    - {dataset: NNPDF_INTEG_3GEV_XT8, maxlambda: 1.0e+2}
