# The interface of release 0.1.0 (commit 130f586), recorded from that commit. Never edit it.
names:
  check:
    calls:
      check:
        positional: [runcard]
        defaults: {runcard: None, subject: '''stacked''', replicas: None, overrides: None, checks: None, fault: None,
          device: None, backend: None, out: None, xfail: None, conditions: None, reference: None, n3fit_python: None,
          n3fit_checkout: None, baseline: None, regenerate: 'False', jobs: None, cluster: None}
    attributes: []
    bases: []
  assert_agrees:
    calls:
      assert_agrees:
        positional: []
        defaults: {'*': optional, '**': optional}
    attributes: []
    bases: []
  Ensemble:
    calls:
      Ensemble:
        positional: [build, seeds]
        defaults: {build: required, seeds: required}
      fit:
        positional: [self, x, y]
        defaults: {self: required, x: required, y: required, epochs: required, batch_size: None, validation_data: None,
          patience: None, min_delta: '0.0', shuffle: 'True'}
      replica:
        positional: [self, index]
        defaults: {self: required, index: required}
    attributes: []
    bases: [object]
  KerasFit:
    calls:
      KerasFit:
        positional: [train]
        defaults: {train: None, seed: '0', build: None, x: None, y: None, batch_size: '32', accumulate: None, window: None}
    attributes: [accumulate, batch_size, build, functions, seed, train, window, x, y]
    bases: [object]
  Models:
    calls:
      Models:
        positional: [build, x, y]
        defaults: {build: required, x: required, y: required, epochs: required, batch_size: None, validation_data: None,
          patience: None, min_delta: '0.0', seeds: '(1, 2, 3, 4)', stacked: None, callbacks: None, step: None, replica_weights: None}
    attributes: [batch_size, build, callbacks, epochs, functions, min_delta, patience, replica_weights, seeds, stacked,
      step, validation_data, x, y]
    bases: [object]
  MultiDense:
    calls:
      MultiDense:
        positional: [units, seeds]
        defaults: {units: required, seeds: required, activation: None, use_bias: 'True', kernel_initializer: '''glorot_uniform''',
          bias_initializer: '''zeros''', shared_input: None, features_first: 'False', '**': optional}
      build:
        positional: [self, input_shape]
        defaults: {self: required, input_shape: required}
      call:
        positional: [self, inputs]
        defaults: {self: required, inputs: required}
      compute_output_shape:
        positional: [self, input_shape]
        defaults: {self: required, input_shape: required}
      get_config:
        positional: [self]
        defaults: {self: required}
      get_replica_weights:
        positional: [self, index]
        defaults: {self: required, index: required}
      set_replica_weights:
        positional: [self, index, weights]
        defaults: {self: required, index: required, weights: required}
    attributes: [replicas]
    bases: [object]
  Report:
    calls:
      Report:
        positional: [checks, about]
        defaults: {checks: required, about: <factory>}
    attributes: [about, checks, exit_status, verdict]
    bases: [object]
  CheckResult:
    calls:
      CheckResult:
        positional: [name, status, summary, divergence, details]
        defaults: {name: required, status: required, summary: required, divergence: None, details: <factory>}
      failed:
        positional: [name, divergence]
        defaults: {name: required, divergence: required, '**': optional}
    attributes: [details, divergence, name, status, summary]
    bases: [object]
  Divergence:
    calls:
      Divergence:
        positional: [replica, epoch, quantity, subject, reference, advice, difference, tolerance, element, stage,
          cause, meaning, experiments, ruled_out]
        defaults: {replica: required, epoch: required, quantity: required, subject: required, reference: required,
          advice: required, difference: None, tolerance: '0.0', element: None, stage: None, cause: None, meaning: None,
          experiments: (), ruled_out: ()}
    attributes: [advice, cause, difference, element, epoch, experiments, headline, meaning, quantity, reference,
      replica, ruled_out, stage, subject, tolerance]
    bases: [object]
  BadInput:
    calls:
      BadInput:
        positional: []
        defaults: {}
    attributes: []
    bases: [ValueError, Exception, BaseException, object]
commands:
  n3check:
    --version: {values: 0, repeatable: false, required: false, default: null, choices: ''}
    -h: {values: 0, repeatable: false, required: false, default: null, choices: ''}
    --help: {values: 0, repeatable: false, required: false, default: null, choices: ''}
  run:
    argument 0: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --replicas: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --set: {values: 1, repeatable: true, required: false, default: null, choices: ''}
    --device: {values: 1, repeatable: false, required: false, default: null, choices: auto cpu gpu}
    --backend: {values: 1, repeatable: false, required: false, default: null, choices: tensorflow jax}
    --checks: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --subject: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --conditions: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --xfail: {values: 1, repeatable: true, required: false, default: null, choices: ''}
    --reference: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --n3fit-python: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --baseline: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --fault: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --n3fit-checkout: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --checkout: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --regenerate: {values: 0, repeatable: false, required: false, default: null, choices: ''}
    --jobs: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --cluster: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --out: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    -h: {values: 0, repeatable: false, required: false, default: null, choices: ''}
    --help: {values: 0, repeatable: false, required: false, default: null, choices: ''}
  fit:
    argument 0: {values: 1, repeatable: false, required: true, default: null, choices: ''}
    --replicas: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --set: {values: 1, repeatable: true, required: false, default: null, choices: ''}
    --device: {values: 1, repeatable: false, required: false, default: null, choices: auto cpu gpu}
    --backend: {values: 1, repeatable: false, required: false, default: null, choices: tensorflow jax}
    --fault: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --jobs: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --cluster: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --mode: {values: 1, repeatable: false, required: true, default: null, choices: parallel sequential}
    --out: {values: 1, repeatable: false, required: true, default: null, choices: ''}
    --checkpoint: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    -h: {values: 0, repeatable: false, required: false, default: null, choices: ''}
    --help: {values: 0, repeatable: false, required: false, default: null, choices: ''}
  compare:
    argument 0: {values: 1, repeatable: false, required: true, default: null, choices: ''}
    argument 1: {values: 1, repeatable: false, required: true, default: null, choices: ''}
    --pattern: {values: 1, repeatable: true, required: false, default: null, choices: ''}
    --step: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --metric: {values: 1, repeatable: true, required: false, default: null, choices: ''}
    --ignore: {values: 1, repeatable: true, required: false, default: null, choices: ''}
    --rtol: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --until: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --out: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    -h: {values: 0, repeatable: false, required: false, default: null, choices: ''}
    --help: {values: 0, repeatable: false, required: false, default: null, choices: ''}
  bundle:
    argument 0: {values: 1, repeatable: false, required: true, default: null, choices: ''}
    --set: {values: 1, repeatable: true, required: false, default: null, choices: ''}
    --out: {values: 1, repeatable: false, required: true, default: null, choices: ''}
    -h: {values: 0, repeatable: false, required: false, default: null, choices: ''}
    --help: {values: 0, repeatable: false, required: false, default: null, choices: ''}
  faults:
    --json: {values: 0, repeatable: false, required: false, default: null, choices: ''}
    -h: {values: 0, repeatable: false, required: false, default: null, choices: ''}
    --help: {values: 0, repeatable: false, required: false, default: null, choices: ''}
  inspect:
    argument 0: {values: 1, repeatable: false, required: true, default: null, choices: ''}
    --pattern: {values: 1, repeatable: true, required: false, default: null, choices: ''}
    --step: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --metric: {values: 1, repeatable: true, required: false, default: null, choices: ''}
    --ignore: {values: 1, repeatable: true, required: false, default: null, choices: ''}
    --out: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    -h: {values: 0, repeatable: false, required: false, default: null, choices: ''}
    --help: {values: 0, repeatable: false, required: false, default: null, choices: ''}
  repeat:
    argument 0: {values: -1, repeatable: false, required: true, default: null, choices: ''}
    --pattern: {values: 1, repeatable: true, required: false, default: null, choices: ''}
    --step: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --metric: {values: 1, repeatable: true, required: false, default: null, choices: ''}
    --ignore: {values: 1, repeatable: true, required: false, default: null, choices: ''}
    --rtol: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --link: {values: 1, repeatable: true, required: false, default: null, choices: ''}
    --keep: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --timeout: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --out: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    -h: {values: 0, repeatable: false, required: false, default: null, choices: ''}
    --help: {values: 0, repeatable: false, required: false, default: null, choices: ''}
  resume:
    argument 0: {values: -1, repeatable: false, required: true, default: null, choices: ''}
    --pattern: {values: 1, repeatable: true, required: false, default: null, choices: ''}
    --step: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --metric: {values: 1, repeatable: true, required: false, default: null, choices: ''}
    --ignore: {values: 1, repeatable: true, required: false, default: null, choices: ''}
    --rtol: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --link: {values: 1, repeatable: true, required: false, default: null, choices: ''}
    --keep: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --timeout: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --out: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --at: {values: 1, repeatable: false, required: false, default: 0.5, choices: ''}
    --resume-with: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    -h: {values: 0, repeatable: false, required: false, default: null, choices: ''}
    --help: {values: 0, repeatable: false, required: false, default: null, choices: ''}
  spread:
    argument 0: {values: -1, repeatable: false, required: true, default: null, choices: ''}
    --metric: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --effect: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --vary: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --set: {values: 1, repeatable: true, required: false, default: null, choices: ''}
    --replicas: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --device: {values: 1, repeatable: false, required: false, default: null, choices: auto cpu gpu}
    --backend: {values: 1, repeatable: false, required: false, default: null, choices: tensorflow jax}
    --take: {values: 1, repeatable: false, required: false, default: null, choices: last min max}
    --paired: {values: 0, repeatable: false, required: false, default: null, choices: ''}
    --pattern: {values: 1, repeatable: true, required: false, default: null, choices: ''}
    --step: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --out: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    -h: {values: 0, repeatable: false, required: false, default: null, choices: ''}
    --help: {values: 0, repeatable: false, required: false, default: null, choices: ''}
  nightly:
    argument 0: {values: -1, repeatable: false, required: true, default: null, choices: ''}
    --replicas: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --set: {values: 1, repeatable: true, required: false, default: null, choices: ''}
    --device: {values: 1, repeatable: false, required: false, default: null, choices: auto cpu gpu}
    --backend: {values: 1, repeatable: false, required: false, default: null, choices: tensorflow jax}
    --checks: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --subject: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --conditions: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --xfail: {values: 1, repeatable: true, required: false, default: null, choices: ''}
    --reference: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --n3fit-python: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --baseline: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --fault: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --n3fit-checkout: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --checkout: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --regenerate: {values: 0, repeatable: false, required: false, default: null, choices: ''}
    --jobs: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --cluster: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --out: {values: 1, repeatable: false, required: true, default: null, choices: ''}
    --history: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    -h: {values: 0, repeatable: false, required: false, default: null, choices: ''}
    --help: {values: 0, repeatable: false, required: false, default: null, choices: ''}
  bisect:
    argument 0: {values: 1, repeatable: false, required: true, default: null, choices: ''}
    argument 1: {values: 1, repeatable: false, required: true, default: null, choices: ''}
    argument 2: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --repo: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --package: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --replicas: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --set: {values: 1, repeatable: true, required: false, default: null, choices: ''}
    --device: {values: 1, repeatable: false, required: false, default: null, choices: auto cpu gpu}
    --backend: {values: 1, repeatable: false, required: false, default: null, choices: tensorflow jax}
    --checks: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --subject: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --conditions: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --xfail: {values: 1, repeatable: true, required: false, default: null, choices: ''}
    --reference: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --n3fit-python: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --baseline: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --out: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    -h: {values: 0, repeatable: false, required: false, default: null, choices: ''}
    --help: {values: 0, repeatable: false, required: false, default: null, choices: ''}
  blame:
    argument 0: {values: 1, repeatable: false, required: true, default: null, choices: ''}
    argument 1: {values: 1, repeatable: false, required: true, default: null, choices: ''}
    argument 2: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --old-env: {values: 1, repeatable: false, required: true, default: null, choices: ''}
    --new-env: {values: 1, repeatable: false, required: false, default: current, choices: ''}
    --repo: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --replicas: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --set: {values: 1, repeatable: true, required: false, default: null, choices: ''}
    --device: {values: 1, repeatable: false, required: false, default: null, choices: auto cpu gpu}
    --backend: {values: 1, repeatable: false, required: false, default: null, choices: tensorflow jax}
    --checks: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --subject: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --conditions: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --xfail: {values: 1, repeatable: true, required: false, default: null, choices: ''}
    --reference: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --n3fit-python: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --baseline: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    --out: {values: 1, repeatable: false, required: false, default: null, choices: ''}
    -h: {values: 0, repeatable: false, required: false, default: null, choices: ''}
    --help: {values: 0, repeatable: false, required: false, default: null, choices: ''}
plugin: [--runcard=, --fault=, --n3check-replicas=, --n3check-checks=, --n3check-device=, --n3check-backend=, --n3check-xfail=,
  --n3check-conditions=, --n3check-subject=, --n3check-reference=, --n3check-n3fit-python=, --n3check-n3fit-checkout=,
  --n3check-baseline=, --n3check-jobs=, --n3check-cluster=, --n3check-set=, --n3check-out=, --n3check-regenerate]
runcards: [basic.yml, fixed_exponents.yml, float64.yml, many.yml, minibatch.yml, one_point.yml, production.yml,
  quick.yml, resume.yml, schedule.yml, sgd.yml]
settings:
  accepted:
    basic.yml: ['dataset_inputs[0].dataset="NMC_NC_NOTFIXED_EM-F2"', 'dataset_inputs[0].variant="legacy"', 'dataset_inputs[0].cfac=[]',
      'dataset_inputs[0].frac=0.75', 'dataset_inputs[0].weight=1.0', datacuts.t0pdfset="toy", datacuts.q2min=3.49,
      datacuts.w2min=12.5, theory.theoryid="toy-lo", 'added_filter_rules=[]', 'drop_internal_rules=[]', trvlseed=11,
      nnseed=4, mcseed=33, genrep=true, diagonal_basis=false, diagonal_frac=0.75, threshold=0.0, same_trvl_per_replica=false,
      separate_multiplicative=false, resample_negative_pseudodata=false, use_t0_sampling=true, double_precision=false,
      parameters.optimizer.optimizer_name="Nadam", parameters.optimizer.learning_rate=0.01, parameters.optimizer.clipnorm=6.073e-06,
      parameters.epochs=450, parameters.stopping_patience=0.1, parameters.threshold_chi2=100.0, parameters.stopping_delta=20.0,
      parameters.positivity.initial=100.0, parameters.positivity.multiplier=null, parameters.positivity.threshold=1e-06,
      'parameters.nodes_per_layer=[15, 10, 8]', 'parameters.activation_per_layer=["tanh", "tanh", "linear"]', parameters.initializer="glorot_normal",
      parameters.layer_type="dense", parameters.dropout=0.0, parameters.integrability.initial=10.0, parameters.integrability.multiplier=null,
      fitting.fitbasis="EVOL", 'fitting.basis[0].fl="sng"', 'fitting.basis[0].smallx=[1.05, 1.19]', 'fitting.basis[0].largex=[1.5,
        3.1]', 'fitting.basis[0].trainable=true', fitting.sum_rules="ALL", 'positivity.posdatasets[0].dataset="NNPDF_POS_2P24GEV_F2U"',
      'positivity.posdatasets[0].maxlambda=10000.0', 'integrability.integdatasets[0].dataset="NNPDF_INTEG_3GEV_XT8"',
      'integrability.integdatasets[0].maxlambda=100.0', n3check.data="toy-lo", 'n3check.replicas=[1, 2, 3, 4]',
      'n3check.checks=["inputs", "losses", "stopping", "nan", "trajectory"]', n3check.device="auto", n3check.backend=null,
      n3check.audit_steps=null, n3check.diagnose=true, 'n3check.xfail=[]', n3check.fit="pdf", 'n3check.conditions=[]',
      n3check.tolerances.rtol=0.1, n3check.tolerances.atol=0.1, parameters.optimizer.optimizer_name="RMSprop", parameters.optimizer.optimizer_name="Adam",
      parameters.optimizer.optimizer_name="Amsgrad", parameters.optimizer.optimizer_name="SGD", parameters.optimizer.optimizer_name="Adadelta",
      'parameters.optimizer={"optimizer_name": "Adagrad"}', 'parameters.optimizer={"optimizer_name": "Adamax"}',
      'parameters.activation_per_layer[0]="linear"', 'parameters.activation_per_layer[0]="tanh"', 'parameters.activation_per_layer[0]="sigmoid"',
      'parameters.activation_per_layer[0]="relu"', 'parameters.activation_per_layer[0]="leaky_relu"', 'parameters.activation_per_layer[0]="elu"',
      'parameters.activation_per_layer[0]="selu"', 'parameters.activation_per_layer[0]="gelu"', 'parameters.activation_per_layer[0]="silu"',
      'parameters.activation_per_layer[0]="swish"', 'parameters.activation_per_layer[0]="softplus"', 'parameters.activation_per_layer[0]="softsign"',
      'parameters.activation_per_layer[0]="exponential"', 'parameters.activation_per_layer[0]="square"', 'parameters.activation_per_layer[0]="square_singlet"',
      'parameters.activation_per_layer[0]="modified_tanh"', parameters.initializer="glorot_uniform", parameters.initializer="random_uniform",
      fitting.sum_rules=true, fitting.sum_rules=false, fitting.sum_rules="MSR", fitting.sum_rules="VSR", fitting.fitbasis="evolution",
      n3check.checks="inputs", n3check.checks="losses", n3check.checks="stopping", n3check.checks="nan", n3check.checks="trajectory",
      n3check.checks="ensemble", n3check.checks="repeat", n3check.checks="resume", n3check.checks="accumulate",
      n3check.conditions="all", n3check.conditions="threads", n3check.conditions="onednn", n3check.conditions="xla",
      n3check.conditions="determinism", n3check.conditions="tf32", n3check.conditions="device", n3check.conditions="backend",
      n3check.device="cpu", n3check.device="gpu", n3check.backend="tensorflow", n3check.backend="jax", custom_group=1,
      debug=1, description=1, hyperscan=1, hyperscan_config=1, kfold=1, lhagrid=1, maxcores=1, meta=1, momentum=1,
      mutprob=1, mutsize=1, nesterov=1, parallel_models=1, pos=1, regularizer=1, regularizer_args=1, sampling=1,
      save=1, savepseudodata=1, tensorboard=1, threshold_positivity=1, theorycovmatconfig=false, fiatlux=false,
      closuretest=false, positivity_bound=false, trial_specs=false, hyperopt=false, load=false, load_weights_from_fit=false,
      feature_scaling_points=false, interpolation_points=false, allow_legacy_names=false, sys=false, metadata_group=false,
      data_grouping=false, use_cuts=false, use_cuts="internal", maxTau=false, filter_rules=false, default_filter_rules=false,
      filter_defaults=false, default_filter_settings=false]
    minibatch.yml: [description="", trvlseed=1, nnseed=2, mcseed=3, parameters.epochs=8, parameters.batch_size=16,
      parameters.dropout=0.2, parameters.dropout_seed=0]
  refused:
    basic.yml: ['dataset_inputs[0].dataset=[[]]', 'dataset_inputs[0].variant=[[]]', 'dataset_inputs[0].cfac=[[]]',
      'dataset_inputs[0].frac=[[]]', 'dataset_inputs[0].weight=[[]]', 'datacuts.t0pdfset=[[]]', 'datacuts.q2min=[[]]',
      'datacuts.w2min=[[]]', 'theory.theoryid=[[]]', 'added_filter_rules=[[]]', 'drop_internal_rules=[[]]', 'trvlseed=[[]]',
      'nnseed=[[]]', 'mcseed=[[]]', 'genrep=[[]]', 'diagonal_basis=[[]]', 'diagonal_frac=[[]]', 'threshold=[[]]',
      'same_trvl_per_replica=[[]]', 'separate_multiplicative=[[]]', 'resample_negative_pseudodata=[[]]', 'use_t0_sampling=[[]]',
      'double_precision=[[]]', 'parameters.optimizer.optimizer_name=[[]]', 'parameters.optimizer.learning_rate=[[]]',
      'parameters.optimizer.clipnorm=[[]]', 'parameters.epochs=[[]]', 'parameters.stopping_patience=[[]]', 'parameters.threshold_chi2=[[]]',
      'parameters.stopping_delta=[[]]', 'parameters.positivity.initial=[[]]', 'parameters.positivity.multiplier=[[]]',
      'parameters.positivity.threshold=[[]]', 'parameters.nodes_per_layer=[[]]', 'parameters.activation_per_layer=[[]]',
      'parameters.initializer=[[]]', 'parameters.layer_type=[[]]', 'parameters.dropout=[[]]', 'parameters.integrability.initial=[[]]',
      'parameters.integrability.multiplier=[[]]', 'fitting.fitbasis=[[]]', 'fitting.basis[0].fl=[[]]', 'fitting.basis[0].smallx=[[]]',
      'fitting.basis[0].largex=[[]]', 'fitting.basis[0].trainable=[[]]', 'fitting.sum_rules=[[]]', 'positivity.posdatasets[0].dataset=[[]]',
      'positivity.posdatasets[0].maxlambda=[[]]', 'integrability.integdatasets[0].dataset=[[]]', 'integrability.integdatasets[0].maxlambda=[[]]',
      'n3check.data=[[]]', 'n3check.replicas=[[]]', 'n3check.checks=[[]]', 'n3check.device=[[]]', 'n3check.backend=[[]]',
      'n3check.audit_steps=[[]]', 'n3check.diagnose=[[]]', n3check.xfail="", 'n3check.fit=[[]]', 'n3check.conditions=[[]]',
      'n3check.tolerances.rtol=[[]]', 'n3check.tolerances.atol=[[]]']
    minibatch.yml: ['description=[[]]', 'trvlseed=[[]]', 'nnseed=[[]]', 'mcseed=[[]]', 'parameters.epochs=[[]]',
      'parameters.batch_size=[[]]', 'parameters.dropout=[[]]', 'parameters.dropout_seed=[[]]']
faults:
  one-seed-for-stack: {cause: one-seed-for-stack, runcard: quick.yml}
  replica-axis-in-fan: {cause: replica-axis-in-fan, runcard: quick.yml}
  shared-mask: {cause: shared-mask, runcard: quick.yml}
  shared-pseudodata: {cause: shared-pseudodata, runcard: quick.yml}
  one-point-set-always-trained: {cause: one-point-set-always-trained, runcard: many.yml}
  loaded-into-first-slot: {cause: loaded-into-first-slot, runcard: quick.yml}
  constant-from-global-stream: {cause: constant-from-global-stream, runcard: quick.yml}
  shared-clip-norm: {cause: shared-clip-norm, runcard: quick.yml}
  global-clip-norm: {cause: global-clip-norm, runcard: quick.yml}
  mean-over-replicas: {cause: mean-over-replicas, runcard: quick.yml}
  first-replica-point-count: {cause: first-replica-point-count, runcard: many.yml}
  swapped-x-axes: {cause: swapped-x-axes, runcard: quick.yml}
  running-mean-losses: {cause: running-mean-losses, runcard: schedule.yml}
  late-multiplier: {cause: late-multiplier, runcard: schedule.yml}
  tf32: {cause: tf32, runcard: quick.yml}
  float32-leak: {cause: float32-leak, runcard: schedule.yml}
  nan-stops-all: {cause: nan-stops-all, runcard: quick.yml}
  nan-hidden: {cause: nan-hidden, runcard: quick.yml}
  nan-spreads: {cause: nan-spreads, runcard: quick.yml}
  nan-at-first-epoch: {cause: nan-at-first-epoch, runcard: quick.yml}
  stopped-replica-revives: {cause: stopped-replica-revives, runcard: quick.yml}
  threshold-on-ensemble: {cause: threshold-on-ensemble, runcard: quick.yml}
  best-weights-not-copied: {cause: best-weights-not-copied, runcard: quick.yml}
  ensemble-stop-epoch: {cause: ensemble-stop-epoch, runcard: quick.yml}
  patience-off-by-one: {cause: patience-off-by-one, runcard: quick.yml}
  epochs-rounded-down: {cause: epochs-rounded-down, runcard: schedule.yml}
  unordered-sum: {cause: unordered-sum, runcard: resume.yml}
  optimizer-not-restored: {cause: optimizer-not-restored, runcard: resume.yml}
  epoch-not-restored: {cause: epoch-not-restored, runcard: resume.yml}
  patience-not-restored: {cause: patience-not-restored, runcard: resume.yml}
  seed-zero-ignored: {cause: seed-zero-ignored, runcard: minibatch.yml}
  unseeded-data-order: {cause: unseeded-data-order, runcard: minibatch.yml}
  random-state-not-restored: {cause: random-state-not-restored, runcard: minibatch.yml}
  shuffle-not-restored: {cause: shuffle-not-restored, runcard: minibatch.yml}
  partial-validation-after-resume: {cause: partial-validation-after-resume, runcard: minibatch.yml}
  mean-of-means: {cause: mean-of-means, runcard: minibatch.yml}
  per-micro-batch-update-rule: {cause: per-micro-batch-update-rule, runcard: minibatch.yml}
causes: [shared-clip-norm, global-clip-norm, mean-over-replicas, one-seed-for-stack, replica-axis-in-fan, constant-from-global-stream,
  shared-mask, shared-pseudodata, one-point-set-always-trained, loaded-into-first-slot, state-left-by-earlier-replica,
  first-replica-point-count, swapped-x-axes, running-mean-losses, late-multiplier, tf32, float32-leak, nan-stops-all,
  nan-hidden, nan-spreads, nan-at-first-epoch, stopped-replica-revives, threshold-on-ensemble, best-weights-not-copied,
  shared-early-stopping, ensemble-stop-epoch, patience-off-by-one, epochs-rounded-down, seed-zero-ignored, unordered-sum,
  unseeded-data-order, weights-not-restored, optimizer-not-restored, epoch-not-restored, patience-not-restored,
  random-state-not-restored, shuffle-not-restored, partial-validation-after-resume, checkpoint-overwritten-in-place,
  mean-of-means, short-window-mishandled, per-micro-batch-update-rule]
reports:
  compare DATA/parallel-1.h5 DATA/trace-1.h5:
    status: 0
    keys: [checks, 'checks[].details', 'checks[].details.horizons', 'checks[].details.horizons.2', 'checks[].details.horizons.3',
      'checks[].details.seconds', 'checks[].divergence', 'checks[].name', 'checks[].status', 'checks[].summary',
      environment, environment.commit, environment.cores, environment.cpu, environment.dirty, environment.driver,
      environment.gpus, environment.packages, environment.python, environment.settings, environment.system, environment.working_commit,
      environment.working_dirty, format, notes, reference, reference.backend, reference.commit, reference.cores,
      reference.cpu, reference.device, reference.device_name, reference.dirty, reference.driver, reference.gpus,
      reference.packages, reference.python, reference.settings, reference.system, reference.trace, reference.versions,
      reference.working_commit, reference.working_dirty, replicas, 'replicas[].best_epoch', 'replicas[].replica',
      'replicas[].results', 'replicas[].results.experimental chi2', 'replicas[].results.training chi2', 'replicas[].results.validation
        chi2', 'replicas[].status', 'replicas[].stop_epoch', subject, subject.backend, subject.device, subject.device_name,
      subject.trace, subject.versions, verdict]
  compare DATA/logs/keras/lost-optimizer.csv DATA/logs/keras/straight.csv:
    status: 1
    keys: [checks, 'checks[].details', 'checks[].details.first_difference', 'checks[].details.kind', 'checks[].details.largest_difference',
      'checks[].divergence', 'checks[].divergence.advice', 'checks[].divergence.cause', 'checks[].divergence.difference',
      'checks[].divergence.element', 'checks[].divergence.epoch', 'checks[].divergence.experiments', 'checks[].divergence.meaning',
      'checks[].divergence.quantity', 'checks[].divergence.reference', 'checks[].divergence.replica', 'checks[].divergence.ruled_out',
      'checks[].divergence.stage', 'checks[].divergence.subject', 'checks[].divergence.tolerance', 'checks[].name',
      'checks[].status', 'checks[].summary', environment, environment.commit, environment.cores, environment.cpu,
      environment.dirty, environment.driver, environment.gpus, environment.packages, environment.python, environment.settings,
      environment.system, environment.working_commit, environment.working_dirty, format, meanings, meanings.disagree,
      notes, reference, reference.format, reference.ignored, reference.log, reference.metrics, reference.steps,
      subject, subject.format, subject.ignored, subject.log, subject.metrics, subject.steps, verdict]
  inspect DATA/logs/keras/diverged.csv:
    status: 1
    keys: [checks, 'checks[].details', 'checks[].details.findings', 'checks[].details.findings[].metric', 'checks[].details.findings[].step',
      'checks[].details.findings[].usual', 'checks[].details.findings[].value', 'checks[].details.findings[].words',
      'checks[].divergence', 'checks[].divergence.advice', 'checks[].divergence.cause', 'checks[].divergence.difference',
      'checks[].divergence.element', 'checks[].divergence.epoch', 'checks[].divergence.experiments', 'checks[].divergence.meaning',
      'checks[].divergence.quantity', 'checks[].divergence.reference', 'checks[].divergence.replica', 'checks[].divergence.ruled_out',
      'checks[].divergence.stage', 'checks[].divergence.subject', 'checks[].divergence.tolerance', 'checks[].name',
      'checks[].status', 'checks[].summary', environment, environment.commit, environment.cores, environment.cpu,
      environment.dirty, environment.driver, environment.gpus, environment.packages, environment.python, environment.settings,
      environment.system, environment.working_commit, environment.working_dirty, format, meanings, meanings.agree,
      meanings.disagree, notes, subject, subject.format, subject.ignored, subject.log, subject.metrics, subject.steps,
      verdict]
  repeat -- cp DATA/logs/keras/straight.csv log.csv:
    status: 0
    keys: [checks, 'checks[].details', 'checks[].details.logs', 'checks[].details.logs[].file', 'checks[].details.logs[].first_difference',
      'checks[].details.logs[].metrics', 'checks[].details.logs[].steps', 'checks[].divergence', 'checks[].name',
      'checks[].status', 'checks[].summary', command, environment, environment.commit, environment.cores, environment.cpu,
      environment.dirty, environment.driver, environment.gpus, environment.packages, environment.python, environment.settings,
      environment.system, environment.working_commit, environment.working_dirty, format, meanings, meanings.disagree,
      notes, verdict]
  spread DATA/logs/keras/[als][got][ars]*.csv:
    status: 125
    keys: [checks, 'checks[].details', 'checks[].divergence', 'checks[].name', 'checks[].status', 'checks[].summary',
      environment, environment.commit, environment.cores, environment.cpu, environment.dirty, environment.driver,
      environment.gpus, environment.packages, environment.python, environment.settings, environment.system, environment.working_commit,
      environment.working_dirty, format, meanings, meanings.agree, meanings.disagree, metric, notes, paired, settings,
      verdict]
  nightly missing.yml:
    status: 2
    keys: [checks, 'checks[].details', 'checks[].details.log', 'checks[].divergence', 'checks[].name', 'checks[].status',
      'checks[].summary', environment, environment.commit, environment.cores, environment.cpu, environment.dirty,
      environment.driver, environment.gpus, environment.packages, environment.python, environment.settings, environment.system,
      environment.working_commit, environment.working_dirty, format, meanings, meanings.disagree, meanings.untested,
      runcards, 'runcards[].folder', 'runcards[].median_margin', 'runcards[].milliseconds_per_epoch', 'runcards[].runcard',
      'runcards[].subject', 'runcards[].verdict', 'runcards[].why', started, verdict]
