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
}
