"""Start the workers of the subject and the reference."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from n3check.checks.audit import default_steps
from n3check.checks.numerics.tolerance import Fixed
from n3check.checks.sides import AnyReference, AnySubject, Sides
from n3check.core.check_names import RUN_CHECKS
from n3check.core.fit import Reference, ahead
from n3check.core.job import Problem
from n3check.driver.subjects.case import Case
from n3check.launch.card import worker_for
from n3check.launch.conditions import Change
from n3check.launch.pool import Pool
from n3check.launch.sharing import LOCAL, Sharing


@contextmanager
def open_sides(
    pool: Pool,
    case: Case,
    problem: Problem,
    sharing: Sharing = LOCAL,
    *,
    checks: Collection[str] = (),
    eager: bool = True,
) -> Iterator[Sides]:
    """`checks` run beside the case's. `eager`: the reference starts while the subject does."""
    jobs, options = case.jobs(problem), case.options

    @contextmanager
    def fresh_subject(change: Change | None = None) -> Iterator[AnySubject]:
        job = change(jobs.subject) if change else jobs.subject
        with worker_for(job, pool.progress, pool.limit) as worker:
            yield worker.fit(job, AnySubject)

    needs_reference = problem.abilities.stacks and not {*options.checks, *checks} <= set(RUN_CHECKS)
    same_code = jobs.stock.path == jobs.subject.path
    beside = None if needs_reference else jobs.subject
    with (
        pool.fit(jobs.subject, AnySubject) as subject,
        pool.fit(jobs.reference, AnyReference, beside) as reference,
        pool.fit(jobs.stock, Reference, jobs.subject if same_code else None, lazy=True) as stock,
    ):
        if eager and needs_reference:
            ahead(reference.start, options.replicas)
        yield Sides(
            subject=subject,
            reference=sharing.around(reference, jobs.reference, pool.progress),
            stock=stock,
            fresh_subject=fresh_subject,
            vary=lambda other: open_sides(pool, case, other, sharing, checks=checks, eager=False),
            problem=problem,
            replicas=tuple(options.replicas),
            audit_steps=options.audit_steps or default_steps(problem, options.replicas),
            fixed=Fixed(**options.tolerances.model_dump()) if options.tolerances else None,
            progress=pool.progress,
            # An older commit's fit may have no stages, and one worker cannot train and audit.
            in_stages=jobs.subject.fit is None and same_code and needs_reference,
            conditions=tuple(options.conditions),
        )
