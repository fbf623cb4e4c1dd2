"""What each cause means, and how it is usually fixed."""

#: These cannot show in a stack of one replica.
COUPLING = (
    "shared-clip-norm", "mean-over-replicas", "shared-early-stopping",
    "state-left-by-earlier-replica",
)  # fmt: skip

MEANINGS = {
    "shared-clip-norm": (
        "All replicas of a stacked variable are clipped by one norm, as Keras's own `clipnorm` "
        "does. Take the norm of each replica's slice."
    ),
    "global-clip-norm": (
        "One norm over all of a replica's variables clips them together, as `global_clipnorm` "
        "does. Clip each variable by its own norm."
    ),
    "mean-over-replicas": (
        "The replicas' losses are averaged, so each gradient shrinks with the size of the stack. "
        "Sum them."
    ),
    "one-seed-for-stack": (
        "A replica's initial weights follow its place in the stack, not its own seed. Draw each "
        "replica's slice on its own."
    ),
    "replica-axis-in-fan": (
        "The initializer counts the replica axis in its fan, so a larger stack starts narrower. "
        "Give it one replica's shape."
    ),
    "constant-from-global-stream": (
        "A random initial value ignores the replicas' seeds. Draw it with a generator that this "
        "replica's seed starts."
    ),
    "shared-mask": (
        "Every replica has the first one's training and validation split. Stack one mask for each "
        "replica."
    ),
    "shared-pseudodata": (
        "Every replica fits the first one's pseudodata. Stack one draw for each replica."
    ),
    "one-point-set-always-trained": (
        "A dataset of one point never validates. Keep it on both sides, with zero weight where it "
        "was not drawn."
    ),
    "loaded-into-first-slot": (
        "Weights that are set for any replica land in the first. Pass the replica's slot to the "
        "setter."
    ),
    "state-left-by-earlier-replica": (
        "In the one-at-a-time fit, setting one replica up changes how later ones in that process "
        "start. Look for a shared initializer or default that is changed in place."
    ),
    "first-replica-point-count": (
        "χ² per point is divided by the first replica's number of points. Keep a count for each "
        "replica."
    ),
    "swapped-x-axes": (
        "A hadronic table's two x axes are exchanged without its flavour axes. Pair each x axis "
        "with its own parton in the contraction."
    ),
    "running-mean-losses": (
        "Each loss is recovered from a float32 running mean, which loses digits when the loss "
        "falls steeply. Record the step's own loss."
    ),
    "late-multiplier": (
        "A penalty's multiplier grows one epoch late. Derive it from the number of updates "
        "already made."
    ),
    "tf32": (
        "Matrix products keep only 10 mantissa bits of their inputs, as with TF32 on recent GPUs. "
        "Turn TF32 off, and any float16 policy."
    ),
    "float32-leak": (
        "A constant of this float64 fit has passed through float32. Convert it with an explicit "
        "float64 dtype, not with a cast."
    ),
    "nan-stops-all": (
        "One replica's NaN stops the healthy ones. Test each replica's own loss, not their sum."
    ),
    "nan-hidden": (
        "A NaN does not stop its replica: it is counted as zero, or never tested. Test the losses "
        "and weights with isfinite."
    ),
    "nan-spreads": (
        "One replica's NaN reaches the others through a reduction over replicas. Select with "
        "`where`, since zero times NaN is NaN."
    ),
    "nan-at-first-epoch": (
        "A NaN is handled, but not at the first epoch, when the history is still empty. Take the "
        "stop epoch from the epoch counter."
    ),
    "stopped-replica-revives": (
        "A replica that has stopped can still improve its best state while others train. Let only "
        "active replicas improve."
    ),
    "threshold-on-ensemble": (
        "A threshold is tested on all replicas together, so one decides for another. Test each "
        "replica's own χ² and positivity."
    ),
    "best-weights-not-copied": (
        "The fit returns the last weights, since its best state refers to the live ones. Copy "
        "them at each improvement."
    ),
    "shared-early-stopping": (
        "One stopping rule watches the loss of the whole ensemble, as Keras's own `EarlyStopping` "
        "does. Keep the best loss, the best weights and the patience for each replica."
    ),
    "ensemble-stop-epoch": (
        "Every replica reports the epoch at which the last one stopped. Record each replica's own."
    ),
    "patience-off-by-one": (
        "Replicas stop one epoch off. With its best at epoch b, a replica stops at epoch b + "
        "patience + 1."
    ),
    "epochs-rounded-down": (
        "The number of epochs is rounded down to a multiple of 100. Run the last, incomplete "
        "block too."
    ),
    "seed-zero-ignored": (
        "The seed 0 is taken for no seed. Test `seed is None`, not whether the seed is true."
    ),
    "unordered-sum": (
        "A sum is taken in an order that varies, so its rounding does. Turn on deterministic "
        "operations, or replace the atomic, scattered or threaded sum."
    ),
    "unseeded-data-order": (
        "The order of the data ignores the seed. Give the loader, and each of its workers, a "
        "seeded generator."
    ),
    "weights-not-restored": (
        "A resumed fit goes on with new weights. Load them into the very model that is trained."
    ),
    "optimizer-not-restored": (
        "A resumed fit has a new optimizer. Save its variables, and build it before loading them."
    ),
    "epoch-not-restored": (
        "A resumed fit counts from epoch 0, so its schedules and logs go back. Save the epoch, and "
        "pass it as `initial_epoch`."
    ),
    "patience-not-restored": (
        "A resumed fit forgets its best loss and how long it has waited. Save the stopper's state, "
        "and set it after `on_train_begin`, which resets it."
    ),
    "random-state-not-restored": (
        "Dropout's generator starts anew after loading. Save all of `model.variables`, since "
        "`model.weights` and Keras's own files leave it out."
    ),
    "shuffle-not-restored": (
        "The shuffler starts anew after loading. Save its state, or derive each epoch's order from "
        "the seed and the epoch."
    ),
    "partial-validation-after-resume": (
        "The first validation after loading sees only some batches. Start the validation loop and "
        "its counters anew."
    ),
    "checkpoint-overwritten-in-place": (
        "A kill during the write ruins the only checkpoint. Write another file, then rename it."
    ),
    "mean-of-means": (
        "Each micro-batch's loss is divided by its own count, so small ones weigh too much. Divide "
        "by the count of the whole window."
    ),
    "short-window-mishandled": (
        "A short last window is dropped, or divided as if it were full. Use its own count."
    ),
    "per-micro-batch-update-rule": (
        "Clipping, weight decay or the step count acts on each micro-batch. Sum the raw gradients, "
        "and apply the optimizer once for each window."
    ),
}
