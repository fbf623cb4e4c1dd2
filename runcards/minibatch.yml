description: >
  A small Keras regression on made-up data, with shuffled minibatches, dropout, a schedule, early
  stopping, checkpoints and accumulated gradients.

n3check:
  fit: minibatch
  checks: [repeat, resume, accumulate]

trvlseed: 1  # the order of the rows
nnseed: 2  # the initial weights
mcseed: 3  # the data

parameters:
  epochs: 8
  batch_size: 16
  dropout: 0.2
  dropout_seed: 0
